// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
namespace segops {
enum class Reduction { kSum, kMean, kMax, kMin, kProd };
inline constexpr const char* kReductionNames[] = {"sum", "mean", "max", "min", "prod"};
}
