#include "kernels/reduce.h"

namespace segops::cuda {

void run(const SegmentReduce& op, Context& context) {
  Call& call = context.call;
  const ReducePlan plan(call.input(op.kData), op.reduction, call.input(op.kEmptyValue));
  const Selection selection = select_runs(context, {call.input(op.kSegments), op.encoding, plan.data.rows()});
  reduce(context, plan, selection, call.output(0, plan.data.with_leading({selection.groups.runs.count})));
}

}  // namespace segops::cuda
