#include "kernels/checking.h"

namespace segops::cuda {
namespace {

SEGOPS_KERNEL check_kernel(Checker checker) { run_checks(checker); }

void add(Context& context, ValueCheck rule, std::function<void(const Fault&)> refuse) {
  if (rule.size == 0) return;
  if (context.checker.second.blocks) launch_remaining_checks(context);
  rule.record = context.add_check(std::move(refuse));
  rule.blocks = checking_blocks(rule.size);
  (context.checker.first.blocks ? context.checker.second : context.checker.first) = rule;
}

}  // namespace

void check_indices(Context& context, const IndexRule& rule) {
  // The tensor is gone by the time of the refusal, which needs only its shape.
  add(context, {rule.tensor->indices(), rule.tensor->elements(), rule.least, rule.most},
      [rule = rule, tensor = *rule.tensor](const Fault& fault) mutable {
        rule.tensor = &tensor;
        rule.refuse(fault.position, fault.value);
      });
}

void check_segments(Context& context, const SegmentsPlan& plan) {
  const bool are_offsets = plan.encoding != Encoding::kLengths;
  const int64_t most = are_offsets && plan.rows != plan.kAnyRows ? plan.rows : INT64_MAX;
  add(context, {plan.values, plan.size, 0, most, are_offsets},
      [plan](const Fault& fault) { plan.refuse(fault.position, fault.value, fault.previous); });
}

void check_longest(Context& context, const SegmentsPlan& plan, const LengthLimit& limit) {
  if (!limit.why) return;
  if (plan.encoding == Encoding::kLengths) {
    return add(context, {plan.values, plan.size, INT64_MIN, limit.most},
               [limit](const Fault& fault) { limit.refuse(fault.position, fault.value); });
  }
  const int64_t last_end = plan.encoding == Encoding::kStarts ? plan.rows : -1;
  add(context,
      {plan.values, plan.size, INT64_MIN, INT64_MAX, true, static_cast<uint64_t>(limit.most), last_end},
      [limit](const Fault& fault) { limit.refuse(fault.position - 1, fault.value - fault.previous); });
}

void launch_remaining_checks(Context& context) {
  const Checker checker = context.take_checker();
  launch_blocks(context.stream, check_kernel, checker.blocks(), checker);
}

}  // namespace segops::cuda
