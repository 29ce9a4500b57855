// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
#include "core/signature.h"
namespace segops {
struct SearchSorted {
  enum : size_t { kSorted, kValues };
  static constexpr InputSpec kInputs[] = {{"sorted", 0x10cc2, 0, false, false, 1, kAnyRank, true, false}, {"values", 0x10cc2, 0, false, false, 0, kAnyRank, true, false}};
  static constexpr OutputSpec kOutputs[] = {{"positions", 0x80, -1, false, false}};
  static constexpr Signature kSignature{"SearchSorted", 2, kInputs, 2, kOutputs, 1};
  bool right = false;
  template <class Reader> void read([[maybe_unused]] Reader& reader) { reader.flag("right", right); }
};
}
