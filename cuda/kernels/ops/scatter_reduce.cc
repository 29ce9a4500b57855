#include "core/plans/scatter_reduce.h"
#include "kernels/reduce.h"

namespace segops::cuda {

void run(const ScatterReduce& op, Context& context) { scatter(context, plan_scatter(op, context.call)); }

}  // namespace segops::cuda
