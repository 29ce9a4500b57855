#include "core/plans/fetch.h"
#include "cpu/writer.h"

namespace segops::cpu::SEGOPS_ISA {

void run(const Fetch& op, Context& context) {
  fetch(op, context.call,
        [&](void* to, const void* from, int64_t bytes) { copy_bytes(context, to, from, bytes); });
}

}  // namespace segops::cpu::SEGOPS_ISA
