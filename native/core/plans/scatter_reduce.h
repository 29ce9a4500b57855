#pragma once

#include "core/ops/scatter_reduce.h"
#include "core/reduction.h"

namespace segops {

inline ScatterPlan plan_scatter(const ScatterReduce& op, const Call& call) {
  const ReducePlan reduce(call.input(op.kData), op.reduction, call.input(op.kEmptyValue));
  require_shape("index", call.input(op.kIndex), {reduce.data.rows()}, "one per row of data");
  return ScatterPlan(op, call, reduce);
}

}  // namespace segops
