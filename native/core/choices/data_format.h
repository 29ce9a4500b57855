// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
namespace segops {
enum class DataFormat { kNcw, kNwc, kNchw, kNhwc, kNcdhw, kNdhwc };
inline constexpr const char* kDataFormatNames[] = {"NCW", "NWC", "NCHW", "NHWC", "NCDHW", "NDHWC"};
}
