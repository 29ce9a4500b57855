#include "core/plans/gather_scatter_reduce.h"
#include "cpu/engine/reduce.h"

namespace segops::cpu::SEGOPS_ISA {

void run(const GatherScatterReduce& op, Context& context) {
  const GatherScatterPlan plan(op, context.call);
  const Ids source = read_ids(context, plan.source);
  scatter(context, plan.scatter, &source);
}

}  // namespace segops::cpu::SEGOPS_ISA
