// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
#include "core/signature.h"
#include "core/choices/reduction.h"
namespace segops {
struct ScatterReduce {
  enum : size_t { kData, kIndex, kNumSegments, kInitial, kEmptyValue };
  static constexpr InputSpec kInputs[] = {{"data", 0x10cc2, 0, false, false, 1, kAnyRank, true, false}, {"index", 0xc0, 1, false, false, 1, 1, false, false}, {"num_segments", 0x80, 2, true, false, 0, 0, false, true}, {"initial", 0x10cc2, 0, true, false, 1, kAnyRank, true, false}, {"empty_value", 0x10cc2, 0, true, false, 0, 0, true, false}};
  static constexpr OutputSpec kOutputs[] = {{"reduced", 0x10cc2, 0, false, false}, {"arg", 0x80, -1, true, false}};
  static constexpr Signature kSignature{"ScatterReduce", 1, kInputs, 5, kOutputs, 2};
  Reduction reduction = Reduction::kSum;
  bool wrap_negative = false;
  bool include_initial = true;
  bool drop_negative = false;
  template <class Reader> void read([[maybe_unused]] Reader& reader) { reader.template choice<Reduction>("reduction", reduction, kReductionNames, {Reduction::kSum, Reduction::kMean, Reduction::kMax, Reduction::kMin, Reduction::kProd}); reader.flag("wrap_negative", wrap_negative); reader.flag("include_initial", include_initial); reader.flag("drop_negative", drop_negative); }
};
}
