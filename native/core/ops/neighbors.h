// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
#include "core/signature.h"
#include "core/choices/encoding.h"
namespace segops {
struct Neighbors {
  enum : size_t { kPoints, kQueries, kPointSegments, kQuerySegments };
  static constexpr InputSpec kInputs[] = {{"points", 0x10c02, 0, false, false, 2, 2, true, false}, {"queries", 0x10c02, 0, false, false, 2, 2, true, false}, {"point_segments", 0xc0, 2, true, false, 1, 1, false, false}, {"query_segments", 0xc0, 3, true, false, 1, 1, false, false}};
  static constexpr OutputSpec kOutputs[] = {{"query_index", 0x80, -1, false, false}, {"point_index", 0x80, -1, false, false}};
  static constexpr Signature kSignature{"Neighbors", 2, kInputs, 4, kOutputs, 2};
  std::optional<int64_t> k;
  std::optional<float> radius;
  bool skip_self = false;
  Encoding encoding = Encoding::kLengths;
  template <class Reader> void read([[maybe_unused]] Reader& reader) { reader.template number<int64_t>("k", k, 0, INT64_MAX); reader.template number<float>("radius", radius, 0, HUGE_VALF); reader.flag("skip_self", skip_self); reader.template choice<Encoding>("encoding", encoding, kEncodingNames, {Encoding::kLengths, Encoding::kOffsets, Encoding::kStarts}); }
};
}
