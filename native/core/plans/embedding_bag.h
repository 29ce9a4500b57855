#pragma once

#include <optional>

#include "core/ops/embedding_bag.h"
#include "core/reduction.h"
#include "core/segments.h"

namespace segops {

struct BagPlan {
  ReducePlan reduce;
  IndexRule indices;
  std::optional<SegmentsPlan> segments;  // Otherwise each row of the indices is a bag.
  int64_t padding_row = -1;

  BagPlan(const EmbeddingBag& op, const Call& call)
      : reduce(call.input(op.kTable), op.reduction, call.input(op.kEmptyValue)),
        indices(IndexRule::into("indices", call.input(op.kIndices), reduce.data.rows(), op.wrap_negative)) {
    const Tensor& ids = *indices.tensor;
    const Tensor& bags = call.input(op.kSegments);
    if (ids.rank() != (bags ? 1 : 2)) {
      fail({"indices has shape ", ids.shape, ", expected ",
            bags ? "rank 1 with segments" : "rank 2 without segments"});
    }
    if (const Tensor& weights = call.input(op.kWeights)) {
      require_shape("weights", weights, ids.shape, "the shape of indices");
      reduce.weights.tensor = &weights;
    }
    if (op.padding_idx) {
      const int64_t rows = reduce.data.rows(), padding = *op.padding_idx;
      if (padding < -rows || padding >= rows) {
        fail({"attribute padding_idx is ", padding, ", expected an index in [", -rows, ", ", rows, ")"});
      }
      padding_row = padding < 0 ? padding + rows : padding;
    }
    if (bags) segments.emplace(bags, op.encoding, ids.rows(), "indices");
  }

  int64_t count() const { return segments ? segments->count() : indices.tensor->rows(); }
  Shape shape() const { return reduce.data.with_leading({count()}); }
};

}  // namespace segops
