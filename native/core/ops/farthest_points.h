// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
#include "core/signature.h"
#include "core/choices/encoding.h"
namespace segops {
struct FarthestPoints {
  enum : size_t { kPoints, kSegments, kCounts };
  static constexpr InputSpec kInputs[] = {{"points", 0x10c02, 0, false, false, 2, 2, true, false}, {"segments", 0xc0, 1, true, false, 1, 1, false, false}, {"counts", 0xc0, 2, true, false, 1, 1, false, false}};
  static constexpr OutputSpec kOutputs[] = {{"index", 0x80, -1, false, false}};
  static constexpr Signature kSignature{"FarthestPoints", 2, kInputs, 3, kOutputs, 1};
  float ratio = 0.5;
  Encoding encoding = Encoding::kLengths;
  template <class Reader> void read([[maybe_unused]] Reader& reader) { reader.template number<float>("ratio", ratio, 0, 1); reader.template choice<Encoding>("encoding", encoding, kEncodingNames, {Encoding::kLengths, Encoding::kOffsets, Encoding::kStarts}); }
};
}
