// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
#include "core/signature.h"
#include "core/choices/on_overflow.h"
#include "core/choices/encoding.h"
namespace segops {
struct PackSegments {
  enum : size_t { kSegments, kData, kPadValue };
  static constexpr InputSpec kInputs[] = {{"segments", 0xc0, 0, false, false, 1, 1, false, false}, {"data", 0x13efe, 1, false, false, 1, kAnyRank, true, false}, {"pad_value", 0x13efe, 1, true, false, 0, 0, true, false}};
  static constexpr OutputSpec kOutputs[] = {{"packed", 0x13efe, 1, false, false}, {"presence_mask", 0x200, -1, true, false}};
  static constexpr Signature kSignature{"PackSegments", 1, kInputs, 3, kOutputs, 2};
  int64_t max_length = -1;
  bool pad_minf = false;
  OnOverflow on_overflow = OnOverflow::kTruncate;
  Encoding encoding = Encoding::kLengths;
  template <class Reader> void read([[maybe_unused]] Reader& reader) { reader.template number<int64_t>("max_length", max_length, -1, INT64_MAX); reader.flag("pad_minf", pad_minf); reader.template choice<OnOverflow>("on_overflow", on_overflow, kOnOverflowNames, {OnOverflow::kTruncate, OnOverflow::kError}); reader.template choice<Encoding>("encoding", encoding, kEncodingNames, {Encoding::kLengths, Encoding::kOffsets, Encoding::kStarts}); }
};
}
