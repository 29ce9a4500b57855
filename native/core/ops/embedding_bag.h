// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
#include "core/signature.h"
#include "core/choices/reduction.h"
#include "core/choices/encoding.h"
namespace segops {
struct EmbeddingBag {
  enum : size_t { kTable, kIndices, kSegments, kWeights, kEmptyValue };
  static constexpr InputSpec kInputs[] = {{"table", 0x10c02, 0, false, false, 1, kAnyRank, true, false}, {"indices", 0xc0, 1, false, false, 1, 2, false, false}, {"segments", 0xc0, 2, true, false, 1, 1, false, false}, {"weights", 0x10c02, 0, true, false, 1, 2, true, false}, {"empty_value", 0x10c02, 0, true, false, 0, 0, true, false}};
  static constexpr OutputSpec kOutputs[] = {{"bags", 0x10c02, 0, false, false}};
  static constexpr Signature kSignature{"EmbeddingBag", 1, kInputs, 5, kOutputs, 1};
  Reduction reduction = Reduction::kSum;
  Encoding encoding = Encoding::kLengths;
  bool wrap_negative = false;
  std::optional<int64_t> padding_idx;
  template <class Reader> void read([[maybe_unused]] Reader& reader) { reader.template choice<Reduction>("reduction", reduction, kReductionNames, {Reduction::kSum, Reduction::kMean, Reduction::kMax, Reduction::kMin, Reduction::kProd}); reader.template choice<Encoding>("encoding", encoding, kEncodingNames, {Encoding::kLengths, Encoding::kOffsets, Encoding::kStarts}); reader.flag("wrap_negative", wrap_negative); reader.template number<int64_t>("padding_idx", padding_idx, INT64_MIN, INT64_MAX); }
};
}
