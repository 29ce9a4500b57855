#include "core/plans/pack_segments.h"
#include "kernels/launch.h"
#include "kernels/padding.h"

namespace segops::cuda {
namespace {

struct Presence {
  Runs runs;
  int64_t length;
  bool* mask;

  SEGOPS_DEVICE void operator()(int64_t i) const {
    const int64_t segment = i / length;
    mask[i] = i - segment * length < runs[segment + 1] - runs[segment];
  }
};

// The runs where they lie in the data, and the length of a slot.
MeasuredRuns lay_out(const PackSegments& op, const PackPlan& plan, Context& context) {
  if (op.max_length >= 0) return {read_runs(context, plan.segments, plan.limit), op.max_length};
  MeasuredRuns measured = measure_runs(context, plan.segments);
  if (op.encoding != Encoding::kLengths) measured.runs = given_runs(plan.segments);
  return measured;
}

}  // namespace

void run(const PackSegments& op, Context& context) {
  Call& call = context.call;
  const PackPlan plan(op, call);
  const auto [runs, length] = lay_out(op, plan, context);
  const int bytes = static_cast<int>(size_of(plan.data.type));
  void* packed = call.output(0, plan.packed_shape(length));
  pad(context, {runs, length, plan.data.width() * bytes}, plan.data.data,
      {call.input(op.kPadValue).data, plan.default_padding, bytes}, packed);
  if (!call.has_output(1)) return;
  bool* mask = static_cast<bool*>(call.output(1, plan.mask_shape(length)));
  for_each(context, runs.count * length, Presence{runs, length, mask});
}

}  // namespace segops::cuda
