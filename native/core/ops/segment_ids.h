// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
#include "core/signature.h"
#include "core/choices/encoding.h"
namespace segops {
struct SegmentIds {
  enum : size_t { kSegments };
  static constexpr InputSpec kInputs[] = {{"segments", 0xc0, 0, false, false, 1, 1, false, false}};
  static constexpr OutputSpec kOutputs[] = {{"ids", 0x80, -1, false, false}};
  static constexpr Signature kSignature{"SegmentIds", 1, kInputs, 1, kOutputs, 1};
  Encoding encoding = Encoding::kLengths;
  template <class Reader> void read([[maybe_unused]] Reader& reader) { reader.template choice<Encoding>("encoding", encoding, kEncodingNames, {Encoding::kLengths, Encoding::kOffsets}); }
};
}
