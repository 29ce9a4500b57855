// Each operator's entry point, which its file in ops/ defines.
#pragma once

#include "core/op_table.h"
#include "kernels/context.h"

namespace segops::cuda {

#define SEGOPS_DECLARE_OP(Op) void run(const Op& op, Context& context);
SEGOPS_FOR_EACH_OP(SEGOPS_DECLARE_OP)
#undef SEGOPS_DECLARE_OP

}  // namespace segops::cuda
