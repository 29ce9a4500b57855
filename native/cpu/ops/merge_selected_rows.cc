#include "core/plans/merge_selected_rows.h"
#include "cpu/engine/group.h"
#include "cpu/engine/reduce.h"

namespace segops::cpu::SEGOPS_ISA {

void run(const MergeSelectedRows& op, Context& context) {
  const MergePlan plan(op, context.call);
  const Ids ids = read_ids(context, plan.rows);
  const Groups groups = SEGOPS_UP_TO_AVX2::group_sparse(context, ids);
  const Runs& runs = groups.runs;
  void* rows = context.call.output(0, {runs.count});
  void* values = context.call.output(1, plan.reduce.data.with_leading({runs.count}));
  with_pointer(ids.values, [&](const auto* from) {
    auto* to = static_cast<std::decay_t<decltype(*from)>*>(rows);
    context.parallel_ranges(runs.count, 32, [&](int64_t first, int64_t last) {
      for (int64_t run = first; run < last; ++run) to[run] = from[groups.members[runs.offsets[run]]];
    });
  });
  reduce(context, plan.reduce, {runs, groups.members, {}}, values);
}

}  // namespace segops::cpu::SEGOPS_ISA
