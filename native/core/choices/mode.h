// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
namespace segops {
enum class Mode { kNearest, kLinear, kBilinear, kBicubic, kTrilinear, kArea };
inline constexpr const char* kModeNames[] = {"nearest", "linear", "bilinear", "bicubic", "trilinear", "area"};
}
