#include "core/plans/unpack_segments.h"
#include "kernels/padding.h"

namespace segops::cuda {

void run(const UnpackSegments& op, Context& context) {
  const UnpackPlan plan(op, context.call);
  const Runs runs = measure_runs(context, plan.segments, plan.limit).runs;
  void* output = context.call.output(0, plan.shape(runs.rows));
  if (plan.packed.elements() == 0) return;
  const int64_t row_bytes = plan.packed.elements_from(2) * size_of(plan.packed.type);
  unpad(context, {runs, plan.packed.shape[1], row_bytes}, plan.packed.data, output);
}

}  // namespace segops::cuda
