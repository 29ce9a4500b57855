#include "core/plans/scatter_reduce.h"
#include "cpu/engine/reduce.h"

namespace segops::cpu::SEGOPS_ISA {

void run(const ScatterReduce& op, Context& context) { scatter(context, plan_scatter(op, context.call)); }

}  // namespace segops::cpu::SEGOPS_ISA
