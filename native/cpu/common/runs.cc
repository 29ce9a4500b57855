#include "cpu/common/runs.h"

#include <utility>

namespace segops::cpu {
namespace {

// Calls `f(i, value, previous)` for each value, having checked it.
template <Encoding kEncoding, class F>
SEGOPS_SHARED void each_value(const SegmentsPlan& plan, F f) {
  SegmentsPlan rules = plan;  // A copy, which the compiler sees to be constant.
  rules.encoding = kEncoding;
  with_pointer(plan.values, [&](const auto* values) __attribute__((always_inline)) {
    for (int64_t i = 0, previous = 0; i < rules.size; ++i) {
      const int64_t value = values[i];
      if (!rules.accepts(value, previous)) plan.refuse(i, value, previous);
      f(i, value, std::exchange(previous, value));
    }
  });
}

// Fills `offsets` from the sum of each length, clipped to `most`.
void accumulate_lengths(const SegmentsPlan& plan, int64_t most, int64_t* offsets) {
  bool overflowed = false;
  int64_t sum = offsets[0] = 0;
  const auto add = [&](int64_t length) {
    overflowed |= __builtin_add_overflow(sum, lesser(length, most), &sum);
    return sum;
  };
  if (plan.encoding == Encoding::kLengths) {
    each_value<Encoding::kLengths>(plan,
                                   [&](int64_t i, int64_t length, int64_t) { offsets[i + 1] = add(length); });
  } else {
    each_value<Encoding::kOffsets>(plan, [&](int64_t i, int64_t value, int64_t previous) {
      offsets[i] = add(i ? value - previous : 0);
    });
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
  each_value<Encoding::kOffsets>(plan, [=](int64_t i, int64_t value, int64_t) { offsets[i] = value; });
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
