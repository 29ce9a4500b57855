#include "core/plans/interpolate.h"
#include "cpu/resize/resize.h"
#include "cpu/writer.h"

namespace segops::cpu::SEGOPS_ISA {

void run(const Interpolate& op, Context& context) {
  const InterpolatePlan plan(op, context.call);
  void* y = context.call.output(0, plan.shape);
  if (plan.x.elements() == 0) return;
  if (plan.shape == plan.x.shape) return copy_bytes(context, y, plan.x.data, plan.x.bytes());
  if (op.mode == Mode::kNearest) return resize_nearest(context, plan, y);
  if (op.mode == Mode::kArea) return SEGOPS_UP_TO_AVX2::resize_area(context, plan, y);
  resize_blend(context, plan, op.mode, y);
}

}  // namespace segops::cpu::SEGOPS_ISA
