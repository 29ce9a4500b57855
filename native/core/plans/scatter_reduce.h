#pragma once

#include "core/ops/scatter_reduce.h"
#include "core/reduction.h"

namespace segops {

inline ScatterPlan plan_scatter(const ScatterReduce& op, const Call& call) {
  ReducePlan reduce(call.input(op.kData), op.reduction, call.input(op.kEmptyValue));
  reduce.has_arg = wants_arg(call, op.reduction);
  require_shape("index", call.input(op.kIndex), {reduce.data.rows()}, "one per row of data");
  return ScatterPlan(op, call, reduce);
}

}  // namespace segops
