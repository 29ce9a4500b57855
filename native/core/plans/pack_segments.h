#pragma once

#include "core/call.h"
#include "core/ops/pack_segments.h"
#include "core/segments.h"

namespace segops {

struct PackPlan {
  const Tensor& data;
  SegmentsPlan segments;
  LengthLimit limit;
  uint64_t default_padding = 0;  // The bits of one element, if there is no `pad_value`.

  PackPlan(const PackSegments& op, const Call& call)
      : data(call.input(op.kData)), segments(call.input(op.kSegments), op.encoding, data.rows()) {
    if (op.max_length >= 0)
      limit = {op.max_length, op.on_overflow == OnOverflow::kError ? "max_length" : nullptr};
    if (op.pad_minf) default_padding = minus_infinity(data.type);
  }

  Shape packed_shape(int64_t length) const { return data.with_leading({segments.count(), length}); }
  Shape mask_shape(int64_t length) const { return {segments.count(), length}; }

 private:
  static uint64_t minus_infinity(DType type) {
    if (type == DType::kFloat64) return 0xfff0000000000000;
    if (type == DType::kFloat32) return 0xff800000;
    if (type == DType::kBfloat16) return 0xff80;
    return type == DType::kFloat16 ? 0xfc00 : 0;
  }
};

}  // namespace segops
