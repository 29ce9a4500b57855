#include "kernels/reduce.h"

namespace segops::cuda {

void scatter(Context& context, const ScatterPlan& plan, const IndexRule* source) {
  if (!plan.count) context.prepare_to_wait();
  if (source) check_indices(context, *source);
  check_indices(context, plan.index);
  const auto [count, is_sorted] =
      plan.count ? IndexStatistics{*plan.count, false} : measure_ids(context, plan.index);
  const Shape shape = plan.reduce.data.with_leading({count});
  void* output = context.call.output(0, shape);
  void* arg = plan.reduce.has_arg ? context.call.output(1, shape) : nullptr;
  if (count == 0 || plan.reduce.data.width() == 0) return;

  // Without weights, only an entry's row matters. Sorted in its place, it saves a random read per entry.
  const bool sorts_rows = source && !plan.reduce.weights.tensor && !is_sorted;
  const Groups groups = is_sorted ? group_sorted(context, plan.index, count)
                                  : group_dense(context, plan.index, count, sorts_rows ? source : nullptr);
  reduce(context, plan.reduce, {groups, source && !sorts_rows ? source->tensor->indices() : Indices()},
         output);
  if (arg)
    find_first_rows(context, plan.reduce.data, groups.runs, &plan.index, output, static_cast<int64_t*>(arg));
}

}  // namespace segops::cuda
