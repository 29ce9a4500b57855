#include "kernels/scan.h"
#include "kernels/segments.h"

namespace segops::cuda {
namespace {

struct SumLengths {
  SegmentsPlan plan;
  int64_t clip;
  int64_t* offsets;
  FaultRecord* wrong_sum;  // Null where any sum will do.
  Totals* totals;          // Null unless the host reads them.

  // Bad input counts as 0.
  SEGOPS_DEVICE uint64_t value(int64_t i) const {
    int64_t length = plan.values[i];
    if (plan.encoding != Encoding::kLengths) {
      const int64_t end = i + 1 < plan.size ? plan.values[i + 1] : plan.rows;
      length = length >= 0 && end >= length ? end - length : 0;
    }
    return greater<int64_t>(0, lesser(length, clip));
  }

  SEGOPS_DEVICE void place(int64_t i, uint64_t, uint64_t before) const {
    offsets[i] = static_cast<int64_t>(before);
  }

  SEGOPS_DEVICE void finish(Totals all) const {
    const auto sum = static_cast<int64_t>(all.sum);
    offsets[plan.count()] = sum;
    if (totals) *totals = all;
    if (wrong_sum && (sum < 0 || (plan.rows != plan.kAnyRows && sum != plan.rows)))
      report(wrong_sum, 0, {0, sum, 0});
  }
};

const int64_t* sum_lengths(Context& context, const SegmentsPlan& plan, const LengthLimit& limit, int64_t clip,
                           Totals* totals) {
  check_segments(context, plan);
  FaultRecord* wrong_sum = nullptr;
  if (plan.encoding == Encoding::kLengths) {
    wrong_sum =
        context.add_check([plan](const Fault& fault) { plan.check_sum(fault.value, fault.value < 0); });
  }
  check_longest(context, plan, limit);
  int64_t* offsets = context.scratch<int64_t>(plan.count() + 1);
  scan(context, plan.count(), SumLengths{plan, clip, offsets, wrong_sum, totals});
  return offsets;
}

}  // namespace

Runs read_runs(Context& context, const SegmentsPlan& plan, const LengthLimit& limit) {
  if (plan.encoding == Encoding::kLengths) {
    return {sum_lengths(context, plan, limit, INT64_MAX, nullptr), plan.count() + 1, plan.count(), plan.rows};
  }
  check_segments(context, plan);
  check_longest(context, plan, limit);
  return given_runs(plan);
}

MeasuredRuns measure_runs(Context& context, const SegmentsPlan& plan, const LengthLimit& limit) {
  context.prepare_to_wait();
  Totals* totals = context.scratch<Totals>(1);
  const int64_t* offsets = sum_lengths(context, plan, limit, limit.why ? INT64_MAX : limit.most, totals);
  const Totals found = context.download(totals);
  return {{offsets, plan.count() + 1, plan.count(), static_cast<int64_t>(found.sum)},
          static_cast<int64_t>(found.greatest)};
}

}  // namespace segops::cuda
