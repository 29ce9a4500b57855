// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
#include "core/signature.h"
namespace segops {
struct Fetch {
  enum : size_t { kX };
  static constexpr InputSpec kInputs[] = {{"X", 0x13efe, 0, false, false, 0, kAnyRank, true, false}};
  static constexpr OutputSpec kOutputs[] = {{"Y", 0x13efe, 0, false, false}};
  static constexpr Signature kSignature{"Fetch", 1, kInputs, 1, kOutputs, 1};
  int64_t col = 0;
  std::optional<int64_t> data_type;
  std::optional<std::vector<int64_t>> dims;
  template <class Reader> void read([[maybe_unused]] Reader& reader) { reader.template number<int64_t>("col", col, 0, 65535); reader.template number<int64_t>("data_type", data_type, INT64_MIN, INT64_MAX); reader.template numbers<int64_t>("dims", dims, -1, INT64_MAX); }
};
}
