#include "core/plans/embedding_bag.h"
#include "cpu/engine/reduce.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

Runs equal_runs(Context& context, int64_t count, int64_t length) {
  int64_t* offsets = context.scratch<int64_t>(count + 1);
  for (int64_t bag = 0; bag <= count; ++bag) offsets[bag] = bag * length;
  return {offsets, count};
}

Selection without_padding(Context& context, const Selection& all, int64_t padding_row, bool is_weighted) {
  const Runs& runs = all.runs;
  int64_t* offsets = context.scratch<int64_t>(runs.count + 1);
  int64_t* rows = context.scratch<int64_t>(runs.end() - runs.begin());
  int64_t* entries = is_weighted ? context.scratch<int64_t>(runs.end() - runs.begin()) : nullptr;
  offsets[0] = 0;
  for (int64_t bag = 0, kept = 0; bag < runs.count; offsets[++bag] = kept) {
    for (int64_t p = runs.offsets[bag], end = runs.offsets[bag + 1]; p < end; ++p) {
      const int64_t row = rows[kept] = all.rows[p];
      if (entries) entries[kept] = p;
      kept += row != padding_row;
    }
  }
  return {{offsets, runs.count}, rows, entries};
}

}  // namespace

void run(const EmbeddingBag& op, Context& context) {
  const BagPlan plan(op, context.call);
  const Tensor& indices = *plan.indices.tensor;
  Selection selection{{}, indices.indices(), {}};
  if (plan.segments) selection.runs = read_runs(context, *plan.segments);
  void* output = context.call.output(0, plan.shape());
  if (plan.reduce.data.width() == 0) return void(read_ids(context, plan.indices));
  if (!plan.segments) selection.runs = equal_runs(context, plan.count(), indices.shape[1]);

  // The usual case needs no pass of its own over the indices.
  const bool reads_all = selection.runs.end() - selection.runs.begin() == indices.elements();
  if (reads_all && !op.padding_idx && reduce(context, plan.reduce, selection, output)) return;
  selection = {selection.runs, read_ids(context, plan.indices).values, {}};
  if (op.padding_idx)
    selection = without_padding(context, selection, plan.padding_row, plan.reduce.weights.tensor);
  reduce(context, plan.reduce, selection, output);
}

}  // namespace segops::cpu::SEGOPS_ISA
