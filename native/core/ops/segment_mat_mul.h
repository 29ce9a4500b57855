// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
#include "core/signature.h"
#include "core/choices/encoding.h"
namespace segops {
struct SegmentMatMul {
  enum : size_t { kData, kSegments, kWeights, kBias };
  static constexpr InputSpec kInputs[] = {{"data", 0x10c02, 0, false, false, 2, 2, true, false}, {"segments", 0xc0, 1, false, false, 1, 1, false, false}, {"weights", 0x10c02, 0, false, false, 3, 3, true, false}, {"bias", 0x10c02, 0, true, false, 2, 2, true, false}};
  static constexpr OutputSpec kOutputs[] = {{"product", 0x10c02, 0, false, false}};
  static constexpr Signature kSignature{"SegmentMatMul", 2, kInputs, 4, kOutputs, 1};
  Encoding encoding = Encoding::kLengths;
  bool transposed_weights = false;
  template <class Reader> void read([[maybe_unused]] Reader& reader) { reader.template choice<Encoding>("encoding", encoding, kEncodingNames, {Encoding::kLengths, Encoding::kOffsets, Encoding::kStarts}); reader.flag("transposed_weights", transposed_weights); }
};
}
