#include "core/plans/gather_scatter_reduce.h"
#include "kernels/reduce.h"

namespace segops::cuda {

void run(const GatherScatterReduce& op, Context& context) {
  const GatherScatterPlan plan(op, context.call);
  scatter(context, plan.scatter, &plan.source);
}

}  // namespace segops::cuda
