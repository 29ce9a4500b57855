#include "core/ops/segment_reduce.h"
#include "kernels/reduce.h"

namespace segops::cuda {

void run(const SegmentReduce& op, Context& context) {
  Call& call = context.call;
  const ReducePlan plan(call.input(op.kData), op.reduction, call.input(op.kEmptyValue));
  const Runs runs = read_runs(context, {call.input(op.kSegments), op.encoding, plan.data.rows()});
  reduce(context, plan, {{runs}}, call.output(0, plan.data.with_leading({runs.count})));
}

}  // namespace segops::cuda
