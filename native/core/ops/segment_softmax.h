// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
#include "core/signature.h"
#include "core/choices/encoding.h"
namespace segops {
struct SegmentSoftmax {
  enum : size_t { kData, kSegments };
  static constexpr InputSpec kInputs[] = {{"data", 0x10c02, 0, false, false, 1, kAnyRank, true, false}, {"segments", 0xc0, 1, false, false, 1, 1, false, false}};
  static constexpr OutputSpec kOutputs[] = {{"softmax", 0x10c02, 0, false, false}};
  static constexpr Signature kSignature{"SegmentSoftmax", 1, kInputs, 2, kOutputs, 1};
  Encoding encoding = Encoding::kLengths;
  template <class Reader> void read([[maybe_unused]] Reader& reader) { reader.template choice<Encoding>("encoding", encoding, kEncodingNames, {Encoding::kLengths, Encoding::kOffsets, Encoding::kStarts}); }
};
}
