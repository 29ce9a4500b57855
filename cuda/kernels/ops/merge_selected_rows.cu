#include "core/plans/merge_selected_rows.h"
#include "kernels/launch.h"
#include "kernels/reduce.h"

namespace segops::cuda {
namespace {

template <class I>
struct RowOfGroup {
  const I* rows;
  Groups groups;
  I* distinct;

  SEGOPS_DEVICE void operator()(int64_t g) const { distinct[g] = rows[groups.members[groups.runs[g]]]; }
};

}  // namespace

void run(const MergeSelectedRows& op, Context& context) {
  const MergePlan plan(op, context.call);
  context.prepare_to_wait();
  if (op.height >= 0) check_indices(context, plan.rows);
  const Groups groups = group_sparse(context, plan.rows, true);
  const int64_t count = groups.runs.count;
  void* rows = context.call.output(0, {count});
  void* values = context.call.output(1, plan.reduce.data.with_leading({count}));
  with_index_type(plan.rows.tensor->type, [&](auto index) {
    using I = decltype(index);
    for_each(context, count, RowOfGroup<I>{plan.rows.tensor->as<I>(), groups, static_cast<I*>(rows)});
  });
  reduce(context, plan.reduce, {groups}, values);
}

}  // namespace segops::cuda
