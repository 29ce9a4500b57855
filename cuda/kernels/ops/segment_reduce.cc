#include "core/ops/segment_reduce.h"
#include "kernels/reduce.h"

namespace segops::cuda {

void run(const SegmentReduce& op, Context& context) {
  Call& call = context.call;
  const ReducePlan plan(call.input(op.kData), op.reduction, call.input(op.kEmptyValue));
  const bool has_arg = wants_arg(call, op.reduction);
  const Runs runs = read_runs(context, {call.input(op.kSegments), op.encoding, plan.data.rows()});
  const Shape shape = plan.data.with_leading({runs.count});
  void* output = call.output(0, shape);
  void* arg = has_arg ? call.output(1, shape) : nullptr;
  reduce(context, plan, {{runs}}, output);
  if (arg) find_first_rows(context, plan.data, runs, nullptr, output, static_cast<int64_t*>(arg));
}

}  // namespace segops::cuda
