#include "core/plans/embedding_bag.h"
#include "kernels/launch.h"
#include "kernels/reduce.h"

namespace segops::cuda {
namespace {

struct Multiples {
  int64_t length;

  SEGOPS_DEVICE Move<int64_t> operator()(int64_t bag) const { return {bag * length, bag}; }
};

}  // namespace

void run(const EmbeddingBag& op, Context& context) {
  const BagPlan plan(op, context.call);
  const Ids ids(plan.indices);
  Selection selection{{}, 0, ids.size};
  if (plan.segments) {
    selection = select_runs(context, *plan.segments, &ids);
  } else {
    Survey survey(context);
    survey.check_ids(ids);
    survey.finish();
  }
  void* output = context.call.output(0, plan.shape());
  if (plan.reduce.data.width() == 0) return;
  if (!plan.segments) {
    int64_t* offsets = context.scratch<int64_t>(plan.count() + 1);
    move_each(context, offsets, plan.count() + 1, Multiples{plan.indices.tensor->shape[1]});
    selection.groups.runs = {offsets, plan.count()};
  }
  selection.source = ids.values;
  selection.padding_row = plan.padding_row;
  reduce(context, plan.reduce, selection, output);
}

}  // namespace segops::cuda
