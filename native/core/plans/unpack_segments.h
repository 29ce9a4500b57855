#pragma once

#include "core/call.h"
#include "core/ops/unpack_segments.h"
#include "core/segments.h"

namespace segops {

struct UnpackPlan {
  const Tensor& packed;
  SegmentsPlan segments;
  LengthLimit limit;

  UnpackPlan(const UnpackSegments& op, const Call& call)
      : packed(call.input(op.kPacked)),
        segments(call.input(op.kSegments), op.encoding),
        limit{packed.shape[1], op.max_length < 0 ? "axis 1 of packed" : nullptr} {
    if (packed.rows() != segments.count()) {
      fail({"packed has shape ", packed.shape, ", expected ", segments.count(),
            " on axis 0 (the number of segments)"});
    }
    if (op.max_length >= 0 && op.max_length != packed.shape[1]) {
      fail({"packed has shape ", packed.shape, ", expected ", op.max_length, " on axis 1 (max_length)"});
    }
  }

  Shape shape(int64_t rows) const { return packed.with_leading({rows}, 2); }
};

}  // namespace segops
