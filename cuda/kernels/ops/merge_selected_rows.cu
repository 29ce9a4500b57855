#include "core/plans/merge_selected_rows.h"
#include "kernels/launch.h"
#include "kernels/reduce.h"

namespace segops::cuda {
namespace {

template <class I>
struct RowOfGroup {
  const I* rows;
  Groups groups;

  SEGOPS_DEVICE Move<I> operator()(int64_t g) const {
    return {rows[groups.members[groups.runs.offsets[g]]], g};
  }
};

}  // namespace

void run(const MergeSelectedRows& op, Context& context) {
  const MergePlan plan(op, context.call);
  const Ids ids(plan.rows);
  Survey survey(context);
  if (op.height >= 0) survey.check_ids(ids);
  Groups groups = group_sparse(context, ids, survey.groups());
  const int64_t count = groups.runs.count = static_cast<int64_t>(survey.finish().groups);
  void* rows = context.call.output(0, {count});
  void* values = context.call.output(1, plan.reduce.data.with_leading({count}));
  with_index_type(plan.rows.tensor->type, [&](auto index) {
    using I = decltype(index);
    move_each(context, static_cast<I*>(rows), count, RowOfGroup<I>{plan.rows.tensor->as<I>(), groups});
  });
  reduce(context, plan.reduce, {groups, 0, ids.size}, values);
}

}  // namespace segops::cuda
