// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
#include "core/signature.h"
#include "core/program.h"
namespace segops {
struct MessagePassing {
  enum : size_t { kSegments, kOrder, kSources, kTensors };
  static constexpr InputSpec kInputs[] = {{"segments", 0x80, 0, true, false, 1, 1, false, false}, {"order", 0x40, 1, true, false, 1, 1, false, false}, {"sources", 0x40, 1, true, false, 1, 2, false, false}, {"tensors", 0x10402, 3, false, true, 0, kAnyRank, true, false}};
  static constexpr OutputSpec kOutputs[] = {{"results", 0x10402, 3, false, true}};
  static constexpr Signature kSignature{"MessagePassing", 2, kInputs, 4, kOutputs, 1};
  Program program{};
  template <class Reader> void read([[maybe_unused]] Reader& reader) { reader.require("program"); reader.string("program", program); }
};
}
