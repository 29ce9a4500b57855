#pragma once

#include "core/call.h"
#include "core/ops/segment_mat_mul.h"
#include "core/segments.h"

namespace segops {

struct SegmentMatMulPlan {
  const Tensor &data, &weights, &bias;
  SegmentsPlan segments;
  bool is_transposed;
  int64_t inner, columns;

  SegmentMatMulPlan(const SegmentMatMul& op, const Call& call)
      : data(call.input(op.kData)),
        weights(call.input(op.kWeights)),
        bias(call.input(op.kBias)),
        segments(call.input(op.kSegments), op.encoding, data.rows()),
        is_transposed(op.transposed_weights),
        inner(data.shape[1]),
        columns(weights.shape[is_transposed ? 1 : 2]) {}

  // Comes after the checks of the segments' values.
  void* allocate_output(Call& call) const {
    const Shape expected{segments.count(), is_transposed ? columns : inner, is_transposed ? inner : columns};
    require_shape("weights", weights, expected, "a matrix per segment that fits the rows of data");
    if (bias) require_shape("bias", bias, {segments.count(), columns}, "a row of the product per segment");
    return call.output(0, {data.rows(), columns});
  }
};

}  // namespace segops
