#include "kernels/survey.h"

#include "kernels/launch.h"
#include "kernels/primitives.h"

namespace segops::cuda {
namespace {

using Word = Report::Word;

// Raises `target` to the greatest `value` of the warp, with one atomic.
SEGOPS_DEVICE void raise(Word* target, Word value) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = greater(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  if (threadIdx.x % kWarp == 0 && value > 0) atomicMax(target, value);
}

SEGOPS_DEVICE Word as_first(int64_t position) { return ~static_cast<Word>(position); }

// Writes the offsets, or if they are to be `summed`, 0 and then the lengths.
SEGOPS_KERNEL
segments_kernel(SegmentsPlan plan, LengthLimit limit, bool summed, int64_t* offsets, Report* report) {
  const bool has_lengths = plan.encoding == Encoding::kLengths;
  Word first_bad = 0, first_too_long = 0, longest = 0;
  for (int64_t i = thread_number(); i <= plan.count(); i += thread_count()) {
    // Offset i ends segment i - 1. Lengths are read one place later, to the same effect.
    const int64_t position = i - has_lengths;
    const int64_t value = position < 0 ? 0 : position < plan.size ? plan.values[position] : plan.rows;
    const int64_t previous = position > 0 ? plan.values[position - 1] : 0;
    const bool is_valid = plan.accepts(value, previous);
    if (!is_valid && position < plan.size) first_bad = greater(first_bad, as_first(position));
    const int64_t length = !is_valid || i == 0 ? 0
                           : has_lengths       ? value
                                               : value - greater<int64_t>(previous, 0);
    if (limit.why && length > limit.most) first_too_long = greater(first_too_long, as_first(i - 1));
    longest = greater<Word>(longest, greater<int64_t>(length, 0));
    offsets[i] = summed ? greater<int64_t>(length, 0) : value;
    if (summed && !limit.why) offsets[i] = lesser(offsets[i], limit.most);
  }
  raise(&report->first_bad_segment, first_bad);
  raise(&report->first_too_long, first_too_long);
  raise(&report->longest, longest);
}

struct NoteBounds {
  Runs runs;
  Report* report;

  SEGOPS_DEVICE void operator()(int64_t) const {
    report->begin = runs.offsets[0];
    report->end = runs.offsets[runs.count];
  }
};

SEGOPS_KERNEL ids_kernel(Ids ids, Report::OfIds* report) {
  Word first_bad = 0, count = 0, is_unsorted = 0;
  for (int64_t i = thread_number(); i < ids.size; i += thread_count()) {
    const int64_t id = ids[i];
    if (!ids.rule.accepts(ids.values[i])) first_bad = greater(first_bad, as_first(i));
    if (id >= 0) count = greater(count, static_cast<Word>(id) + 1);
    is_unsorted |= i > 0 && ids[i - 1] > id;
  }
  raise(&report->first_bad, first_bad);
  raise(&report->count, count);
  raise(&report->is_unsorted, is_unsorted);
}

}  // namespace

Survey::Survey(Context& context) : context_(context), report_(context.scratch<Report>(1)) {
  context.clear(report_, sizeof(Report));
}

Runs Survey::check_segments(const SegmentsPlan& plan, const LengthLimit& limit, bool end_to_end) {
  segments_ = plan;
  limit_ = end_to_end || limit.why ? limit : LengthLimit{};
  const bool summed = end_to_end || plan.encoding == Encoding::kLengths;
  int64_t* offsets = context_.scratch<int64_t>(plan.count() + 1);
  launch(context_, segments_kernel, plan.count() + 1, plan, limit_, summed, offsets, report_);
  if (summed) running_sum(context_, reinterpret_cast<uint64_t*>(offsets), plan.count() + 1);
  runs_ = {offsets, plan.count()};
  for_each(context_, 1, NoteBounds{runs_, report_});
  return runs_;
}

void Survey::check_ids(const Ids& ids) {
  // Several values per thread, or the atomics would outnumber the loads.
  launch(context_, ids_kernel, ceil_div<int64_t>(ids.size, 16), ids, &report_->ids[ids_.size()]);
  ids_.push_back(ids);
}

Report Survey::finish() const {
  const Report report = context_.download(report_);
  if (const Word first = report.first_bad_segment) {
    const auto i = static_cast<int64_t>(~first);
    segments_->refuse(i, value_at(segments_->values, i), i ? value_at(segments_->values, i - 1) : 0);
  }
  if (segments_ && segments_->encoding == Encoding::kLengths) {
    segments_->check_sum(static_cast<int64_t>(report.end), report.end == kOverflowed);
  }
  if (const Word first = report.first_too_long) {
    const auto i = static_cast<int64_t>(~first);
    limit_.refuse(i, value_at(runs_.offsets, i + 1) - value_at(runs_.offsets, i));
  }
  for (size_t k = 0; k < ids_.size(); ++k) {
    const auto i = static_cast<int64_t>(~report.ids[k].first_bad);
    if (report.ids[k].first_bad) ids_[k].rule.refuse(i, value_at(ids_[k].values, i));
  }
  return report;
}

int64_t Survey::value_at(Indices values, int64_t position) const {
  return values.wide ? context_.download(static_cast<const int64_t*>(values.data) + position)
                     : context_.download(static_cast<const int32_t*>(values.data) + position);
}

}  // namespace segops::cuda
