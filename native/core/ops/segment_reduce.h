// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
#include "core/signature.h"
#include "core/choices/reduction.h"
#include "core/choices/encoding.h"
namespace segops {
struct SegmentReduce {
  enum : size_t { kData, kSegments, kEmptyValue };
  static constexpr InputSpec kInputs[] = {{"data", 0x10cc2, 0, false, false, 1, kAnyRank, true, false}, {"segments", 0xc0, 1, false, false, 1, 1, false, false}, {"empty_value", 0x10cc2, 0, true, false, 0, 0, true, false}};
  static constexpr OutputSpec kOutputs[] = {{"reduced", 0x10cc2, 0, false, false}, {"arg", 0x80, -1, true, false}};
  static constexpr Signature kSignature{"SegmentReduce", 1, kInputs, 3, kOutputs, 2};
  Reduction reduction = Reduction::kSum;
  Encoding encoding = Encoding::kLengths;
  template <class Reader> void read([[maybe_unused]] Reader& reader) { reader.template choice<Reduction>("reduction", reduction, kReductionNames, {Reduction::kSum, Reduction::kMean, Reduction::kMax, Reduction::kMin, Reduction::kProd}); reader.template choice<Encoding>("encoding", encoding, kEncodingNames, {Encoding::kLengths, Encoding::kOffsets, Encoding::kStarts}); }
};
}
