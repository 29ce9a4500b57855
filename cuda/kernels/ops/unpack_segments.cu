#include "core/plans/unpack_segments.h"
#include "kernels/packs.h"
#include "kernels/survey.h"

namespace segops::cuda {
namespace {

// Threads go over the padded batch, where a position gives its segment without a search. The padding
// costs them no memory traffic.
template <class U>
struct Unpadded {
  const U* packed;
  const int64_t* offsets;
  int64_t row, slot;

  SEGOPS_DEVICE Move<U> operator()(int64_t i) const {
    const int64_t segment = i / slot, to = offsets[segment] * row + (i - segment * slot);
    return to < offsets[segment + 1] * row ? Move<U>{packed[i], to} : Move<U>{U{}, -1};
  }
};

}  // namespace

void run(const UnpackSegments& op, Context& context) {
  const UnpackPlan plan(op, context.call);
  Survey survey(context);
  const Runs runs = survey.check_segments(plan.segments, plan.limit, true);
  void* output = context.call.output(0, plan.shape(static_cast<int64_t>(survey.finish().end)));
  if (plan.packed.elements() == 0) return;
  const int64_t width = plan.packed.elements_from(2);
  with_unsigned_of_size(size_of(plan.packed.type), [&](auto element) {
    with_pack_size<decltype(element)>(width, {plan.packed.data, output}, [&](auto pack) {
      using U = Pack<decltype(element), decltype(pack)::value>;
      const Unpadded<U> source{plan.packed.as<U>(), runs.offsets, width / pack,
                               plan.packed.shape[1] * (width / pack)};
      move_each(context, static_cast<U*>(output), runs.count * source.slot, source);
    });
  });
}

}  // namespace segops::cuda
