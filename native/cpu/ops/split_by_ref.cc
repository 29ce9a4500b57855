#include "core/plans/split_by_ref.h"
#include "cpu/writer.h"

namespace segops::cpu::SEGOPS_ISA {

void run(const SplitByRef& op, Context& context) {
  split(op, context.call,
        [&](void* to, const void* from, int64_t bytes) { copy_bytes(context, to, from, bytes); });
}

}  // namespace segops::cpu::SEGOPS_ISA
