#include "cpu/common/runs.h"

namespace segops::cpu {
namespace {

// Fills `offsets` from the sum of each length, clipped to `most`.
void accumulate_lengths(const SegmentsPlan& plan, int64_t most, int64_t* offsets) {
  const bool has_lengths = plan.encoding == Encoding::kLengths;
  bool overflowed = false;
  int64_t sum = 0, previous = 0;
  offsets[0] = 0;
  for (int64_t i = 0; i < plan.size; ++i) {
    const int64_t value = plan.values[i];
    if (!plan.accepts(value, previous)) plan.refuse(i, value, previous);
    const int64_t length = has_lengths ? value : i ? value - previous : 0;
    overflowed |= __builtin_add_overflow(sum, lesser(length, most), &sum);
    offsets[i + has_lengths] = sum;
    previous = value;
  }
  plan.check_sum(sum, overflowed);
}

}  // namespace

Runs read_runs(Context& context, const SegmentsPlan& plan) {
  int64_t* offsets = context.scratch<int64_t>(plan.count() + 1);
  if (plan.encoding == Encoding::kLengths) {
    accumulate_lengths(plan, INT64_MAX, offsets);
    return {offsets, plan.count()};
  }
  offsets[plan.count()] = plan.rows;
  for (int64_t i = 0, previous = 0; i < plan.size; previous = offsets[i++]) {
    offsets[i] = plan.values[i];
    if (!plan.accepts(offsets[i], previous)) plan.refuse(i, offsets[i], previous);
  }
  return {offsets, plan.count()};
}

int64_t longest_run(const Runs& runs, const LengthLimit& limit) {
  int64_t longest = 0;
  for (int64_t i = 0; i < runs.count; ++i) {
    if (limit.why && runs.length(i) > limit.most) limit.refuse(i, runs.length(i));
    longest = greater(longest, runs.length(i));
  }
  return longest;
}

Runs read_limited_runs(Context& context, const SegmentsPlan& plan, const LengthLimit& limit) {
  int64_t* offsets = context.scratch<int64_t>(plan.count() + 1);
  accumulate_lengths(plan, limit.why ? INT64_MAX : limit.most, offsets);
  const Runs runs{offsets, plan.count()};
  if (limit.why) longest_run(runs, limit);
  return runs;
}

}  // namespace segops::cpu
