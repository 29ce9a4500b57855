#include "core/plans/message_passing.h"
#include "cpu/engine/scan.h"
#include "cpu/program/machine.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

void check_positions(Context& context, const IndexRule& rule, const int32_t* values, int64_t first,
                     int64_t size) {
  const Ids ids = scan_ids(context, values + first, size);
  if (size == 0 || (rule.accepts(ids.least) && rule.accepts(ids.most))) return;
  for (int64_t p = first;; ++p) {
    if (!rule.accepts(values[p])) rule.refuse(p, values[p]);
  }
}

void check_cover(Context& context, const MessagePlan& plan, const Runs& runs) {
  bool* is_taken = context.scratch<bool>(plan.edges);
  std::fill_n(is_taken, plan.edges, false);
  for (int64_t p = runs.begin(); p < runs.end(); ++p) is_taken[plan.order[p]] = true;
  if (plan.edges > 0 && std::memchr(is_taken, 0, plan.edges)) plan.refuse_cover();
}

}  // namespace

void run(const MessagePassing& op, Context& context) {
  const MessagePlan plan(op, context.call);
  const Runs runs = plan.segments ? read_runs(context, *plan.segments) : Runs{nullptr, plan.count};
  for (size_t row = 0; row < plan.source_rules.size(); ++row) {
    if (const auto& rule = plan.source_rules[row])
      check_positions(context, *rule, plan.sources, row * plan.edges, plan.edges);
  }
  if (plan.order_rule) check_positions(context, *plan.order_rule, plan.order, 0, plan.edges);
  if (plan.must_cover_edges) check_cover(context, plan, runs);

  const program::Steps steps(context, plan);
  program::Job job{plan, steps, runs};
  for (const Program::Result& result : op.program.results) {
    job.outputs.push_back(context.call.output(job.outputs.size(), plan.shape_of(result)));
  }
  if (runs.count == 0) return;
  program::run_long_segments(context, job);

  // The long segments are done, but for their rows of the outputs.
  std::vector<int64_t> done{0};
  for (int64_t segment : job.long_segments) done.push_back(done.back() + runs.length(segment));
  const auto cost_before = [&](int64_t segment) {
    const auto longs = std::lower_bound(job.long_segments.begin(), job.long_segments.end(), segment);
    const int64_t edges =
        steps.edge_cost ? runs.offsets[segment] - runs.begin() - done[longs - job.long_segments.begin()] : 0;
    return edges * steps.edge_cost + segment * steps.segment_cost;
  };
  const int64_t cost = cost_before(runs.count), tasks = lesser(runs.count, task_count(cost));
  const auto first_segment = [&](int64_t task) {
    int64_t low = task == tasks ? runs.count : 0;
    for (int64_t high = runs.count; low < high;) {
      const int64_t middle = (low + high) / 2;
      cost_before(middle) < part_start(cost, tasks, task) ? low = middle + 1 : high = middle;
    }
    return low;
  };
  context.parallel(tasks, [&](int64_t task) {
    program::Machine(job).run_segments(first_segment(task), first_segment(task + 1));
  });
}

}  // namespace segops::cpu::SEGOPS_ISA
