#include "core/plans/split_by_ref.h"
#include "kernels/context.h"

namespace segops::cuda {

void run(const SplitByRef& op, Context& context) {
  split(op, context.call, [&](void* to, const void* from, int64_t bytes) { context.copy(to, from, bytes); });
}

}  // namespace segops::cuda
