// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
namespace segops {
enum class Encoding { kLengths, kOffsets, kStarts };
inline constexpr const char* kEncodingNames[] = {"lengths", "offsets", "starts"};
}
