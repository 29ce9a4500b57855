// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
#include "core/signature.h"
namespace segops {
struct ScatterSoftmax {
  enum : size_t { kData, kIndex, kNumSegments };
  static constexpr InputSpec kInputs[] = {{"data", 0x10c02, 0, false, false, 1, kAnyRank, true, false}, {"index", 0xc0, 1, false, false, 1, 1, false, false}, {"num_segments", 0x80, 2, true, false, 0, 0, false, true}};
  static constexpr OutputSpec kOutputs[] = {{"softmax", 0x10c02, 0, false, false}};
  static constexpr Signature kSignature{"ScatterSoftmax", 1, kInputs, 3, kOutputs, 1};
  bool wrap_negative = false;
  bool drop_negative = false;
  template <class Reader> void read([[maybe_unused]] Reader& reader) { reader.flag("wrap_negative", wrap_negative); reader.flag("drop_negative", drop_negative); }
};
}
