// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
#include "core/signature.h"
namespace segops {
struct GroupEdges {
  enum : size_t { kIndex, kNumSegments, kSource, kNumSources };
  static constexpr InputSpec kInputs[] = {{"index", 0xc0, 0, false, false, 1, 1, false, false}, {"num_segments", 0x80, 1, true, false, 0, 0, false, true}, {"source", 0xc0, 2, true, false, 1, 2, false, false}, {"num_sources", 0x80, 1, true, false, 0, 1, false, true}};
  static constexpr OutputSpec kOutputs[] = {{"segments", 0x80, -1, false, false}, {"order", 0x40, -1, true, false}, {"sources", 0x40, -1, true, false}};
  static constexpr Signature kSignature{"GroupEdges", 2, kInputs, 4, kOutputs, 3};
  bool wrap_negative = false;
  bool drop_negative = false;
  bool remove_loops = false;
  bool add_loops = false;
  bool wrap_sources = false;
  template <class Reader> void read([[maybe_unused]] Reader& reader) { reader.flag("wrap_negative", wrap_negative); reader.flag("drop_negative", drop_negative); reader.flag("remove_loops", remove_loops); reader.flag("add_loops", add_loops); reader.flag("wrap_sources", wrap_sources); }
};
}
