#include "core/plans/fetch.h"
#include "kernels/context.h"

namespace segops::cuda {

void run(const Fetch& op, Context& context) {
  fetch(op, context.call, [&](void* to, const void* from, int64_t bytes) { context.copy(to, from, bytes); });
}

}  // namespace segops::cuda
