#include "core/ops/segment_reduce.h"
#include "cpu/engine/reduce.h"

namespace segops::cpu::SEGOPS_ISA {

void run(const SegmentReduce& op, Context& context) {
  Call& call = context.call;
  const ReducePlan plan(call.input(op.kData), op.reduction, call.input(op.kEmptyValue));
  const bool has_arg = wants_arg(call, op.reduction);
  const Runs runs = read_runs(context, {call.input(op.kSegments), op.encoding, plan.data.rows()});
  const Shape shape = plan.data.with_leading({runs.count});
  void* output = call.output(0, shape);
  if (!has_arg) return void(reduce(context, plan, {runs, {}, {}}, output));
  reduce_with_arg(context, plan, {runs, {}, {}}, output, static_cast<int64_t*>(call.output(1, shape)));
}

}  // namespace segops::cpu::SEGOPS_ISA
