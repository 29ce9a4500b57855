// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
namespace segops {
enum class OnOverflow { kTruncate, kError };
inline constexpr const char* kOnOverflowNames[] = {"truncate", "error"};
}
