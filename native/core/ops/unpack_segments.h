// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
#include "core/signature.h"
#include "core/choices/encoding.h"
namespace segops {
struct UnpackSegments {
  enum : size_t { kSegments, kPacked };
  static constexpr InputSpec kInputs[] = {{"segments", 0xc0, 0, false, false, 1, 1, false, false}, {"packed", 0x13efe, 1, false, false, 2, kAnyRank, true, false}};
  static constexpr OutputSpec kOutputs[] = {{"data", 0x13efe, 1, false, false}};
  static constexpr Signature kSignature{"UnpackSegments", 1, kInputs, 2, kOutputs, 1};
  int64_t max_length = -1;
  Encoding encoding = Encoding::kLengths;
  template <class Reader> void read([[maybe_unused]] Reader& reader) { reader.template number<int64_t>("max_length", max_length, -1, INT64_MAX); reader.template choice<Encoding>("encoding", encoding, kEncodingNames, {Encoding::kLengths, Encoding::kOffsets}); }
};
}
