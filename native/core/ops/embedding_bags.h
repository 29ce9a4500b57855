// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
#include "core/signature.h"
#include "core/choices/reduction.h"
#include "core/choices/encoding.h"
namespace segops {
struct EmbeddingBags {
  enum : size_t { kIndices, kSegments, kWeights, kEmptyValues, kTensors };
  static constexpr InputSpec kInputs[] = {{"indices", 0xc0, 0, true, false, 1, 1, false, false}, {"segments", 0xc0, 1, true, false, 1, 1, false, false}, {"weights", 0x10402, 2, true, false, 1, 1, true, false}, {"empty_values", 0x10402, 2, true, false, 1, 1, true, false}, {"tensors", 0x104c6, -1, false, true, 1, 2, true, false}};
  static constexpr OutputSpec kOutputs[] = {{"bags", 0x10402, 2, false, true}};
  static constexpr Signature kSignature{"EmbeddingBags", 2, kInputs, 5, kOutputs, 1};
  Reduction reduction = Reduction::kSum;
  Encoding encoding = Encoding::kLengths;
  bool wrap_negative = false;
  std::optional<std::vector<int64_t>> reductions;
  std::optional<std::vector<int64_t>> encodings;
  std::optional<std::vector<int64_t>> wraps;
  std::optional<std::vector<int64_t>> bits;
  std::optional<std::vector<int64_t>> padding_rows;
  std::optional<std::vector<int64_t>> segmented;
  std::optional<std::vector<int64_t>> weighted;
  std::optional<std::vector<int64_t>> sections;
  template <class Reader> void read([[maybe_unused]] Reader& reader) { reader.template choice<Reduction>("reduction", reduction, kReductionNames, {Reduction::kSum, Reduction::kMean, Reduction::kMax, Reduction::kMin, Reduction::kProd}); reader.template choice<Encoding>("encoding", encoding, kEncodingNames, {Encoding::kLengths, Encoding::kOffsets, Encoding::kStarts}); reader.flag("wrap_negative", wrap_negative); reader.template numbers<int64_t>("reductions", reductions, 0, 4); reader.template numbers<int64_t>("encodings", encodings, 0, 2); reader.template numbers<int64_t>("wraps", wraps, 0, 1); reader.template numbers<int64_t>("bits", bits, 0, 8); reader.template numbers<int64_t>("padding_rows", padding_rows, -1, INT64_MAX); reader.template numbers<int64_t>("segmented", segmented, 0, 1); reader.template numbers<int64_t>("weighted", weighted, 0, 1); reader.template numbers<int64_t>("sections", sections, 1, 2147483647); }
};
}
