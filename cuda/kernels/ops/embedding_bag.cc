#include "core/plans/embedding_bag.h"
#include "kernels/reduce.h"

namespace segops::cuda {

void run(const EmbeddingBag& op, Context& context) {
  const BagPlan plan(op, context.call);
  const Tensor& indices = *plan.indices.tensor;
  const Runs runs =
      plan.segments ? read_runs(context, *plan.segments) : Runs::equal(plan.count(), indices.shape[1]);
  void* output = context.call.output(0, plan.shape());
  check_indices(context, plan.indices);
  reduce(context, plan.reduce, {{runs}, indices.indices(), plan.padding_row}, output);
}

}  // namespace segops::cuda
