#pragma once

#include "core/ops/gather_scatter_reduce.h"
#include "core/reduction.h"

namespace segops {

struct GatherScatterPlan {
  ScatterPlan scatter;
  IndexRule source;

  GatherScatterPlan(const GatherScatterReduce& op, const Call& call)
      : scatter(op, call, plan_rows(op, call)),
        source(IndexRule::into("source", call.input(op.kSource), call.input(op.kData).rows(),
                               op.wrap_negative)) {}

 private:
  static ReducePlan plan_rows(const GatherScatterReduce& op, const Call& call) {
    const Tensor &source = call.input(op.kSource), &weights = call.input(op.kWeights);
    ReducePlan reduce(call.input(op.kData), op.reduction, call.input(op.kEmptyValue), bool{weights});
    require_shape("index", call.input(op.kIndex), source.shape, "the shape of source");
    if (!weights) return reduce;

    const Shape full = reduce.data.with_leading({source.rows()});
    bool fits = weights.rank() <= full.size() && weights.rows() == source.rows();
    for (size_t axis = 1; fits && axis < weights.rank(); ++axis) {
      fits = weights.shape[axis] == 1 || weights.shape[axis] == full[axis];
    }
    if (!fits) {
      fail({"weights has shape ", weights.shape, ", expected the leading axes of ", full,
            ", or 1 on any but the first"});
    }
    reduce.weights = {&weights, weights.width()};
    return reduce;
  }
};

}  // namespace segops
