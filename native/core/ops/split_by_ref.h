// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
#include "core/signature.h"
namespace segops {
struct SplitByRef {
  enum : size_t { kX };
  static constexpr InputSpec kInputs[] = {{"X", 0x13efe, 0, false, false, 1, kAnyRank, true, false}};
  static constexpr OutputSpec kOutputs[] = {{"parts", 0x13efe, 0, false, true}};
  static constexpr Signature kSignature{"SplitByRef", 1, kInputs, 1, kOutputs, 1};
  int64_t num = 0;
  std::optional<std::vector<int64_t>> sections;
  template <class Reader> void read([[maybe_unused]] Reader& reader) { reader.template number<int64_t>("num", num, 0, INT64_MAX); reader.template numbers<int64_t>("sections", sections, INT64_MIN, INT64_MAX); }
};
}
