// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
#include "core/signature.h"
namespace segops {
struct MergeSelectedRows {
  enum : size_t { kRows, kValues };
  static constexpr InputSpec kInputs[] = {{"rows", 0xc0, 0, false, false, 1, 1, false, false}, {"values", 0x10cc2, 1, false, false, 1, kAnyRank, true, false}};
  static constexpr OutputSpec kOutputs[] = {{"merged_rows", 0xc0, 0, false, false}, {"merged_values", 0x10cc2, 1, false, false}};
  static constexpr Signature kSignature{"MergeSelectedRows", 1, kInputs, 2, kOutputs, 2};
  int64_t height = -1;
  template <class Reader> void read([[maybe_unused]] Reader& reader) { reader.template number<int64_t>("height", height, -1, INT64_MAX); }
};
}
