#include "core/plans/unpack_segments.h"
#include "cpu/common/runs.h"
#include "cpu/writer.h"

namespace segops::cpu::SEGOPS_ISA {

void run(const UnpackSegments& op, Context& context) {
  const UnpackPlan plan(op, context.call);
  const Runs runs = read_limited_runs(context, plan.segments, plan.limit);
  void* output = context.call.output(0, plan.shape(runs.end()));
  if (plan.packed.elements() == 0) return;
  const int64_t row = plan.packed.elements_from(2) * size_of(plan.packed.type),
                slot = plan.packed.shape[1] * row;
  write_in_parallel(context, output, runs.end() * row, 1, [&](Writer& writer, int64_t begin, int64_t end) {
    for (int64_t segment = runs.find(begin / row); begin < end; ++segment) {
      const int64_t stop = lesser(runs.offsets[segment + 1] * row, end);
      const char* from = plan.packed.as<char>() + segment * slot;
      prefetch<256>(address(from) + slot);
      writer.copy(from + (begin - runs.offsets[segment] * row), stop - begin);
      begin = stop;
    }
  });
}

}  // namespace segops::cpu::SEGOPS_ISA
