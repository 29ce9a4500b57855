// Checks an operator's segments and indices on the device, and brings back the sizes that follow from them.
//
// The checks are enqueued, and `finish` waits once for them all. They read only their own inputs, so bad
// values cannot fault. Kernels that follow the values are launched after it has passed them.
#pragma once

#include <optional>

#include "core/indices.h"
#include "core/segments.h"
#include "kernels/context.h"

namespace segops::cuda {

// Segment i covers [offsets[i], offsets[i + 1]), on the device.
struct Runs {
  const int64_t* offsets;
  int64_t count;
};

// An index input, with negative values counted from the end.
struct Ids {
  Indices values;
  int64_t size;
  IndexRule rule;

  explicit Ids(const IndexRule& rule)
      : values(rule.tensor->indices()), size(rule.tensor->elements()), rule(rule) {}
  SEGOPS_SHARED int64_t operator[](int64_t i) const { return rule.wrap(values[i]); }
};

// Everything starts as 0. So a first position p is kept as ~p, under an atomic maximum.
struct Report {
  using Word = unsigned long long;
  struct OfIds {
    Word first_bad, count, is_unsorted;  // `count` is the greatest id, plus 1.
  };
  Word first_bad_segment, first_too_long, longest;
  Word begin, end;  // Of all segments together.
  Word groups;
  OfIds ids[2];
};

class Survey {
 public:
  explicit Survey(Context& context);

  // With `end_to_end`, the segments are laid from 0 on, and clipped to a limit that does not refuse.
  Runs check_segments(const SegmentsPlan& plan, const LengthLimit& limit = {}, bool end_to_end = false);

  // Up to two; their findings come in this order.
  void check_ids(const Ids& ids);

  // For a kernel to fill in.
  Report::Word* groups() const { return &report_->groups; }

  // Refuses the first fault, as the CPU kernels would.
  Report finish() const;

 private:
  int64_t value_at(Indices values, int64_t position) const;

  Context& context_;
  Report* report_;
  std::optional<SegmentsPlan> segments_;
  LengthLimit limit_;
  Runs runs_{};
  std::vector<Ids> ids_;
};

}  // namespace segops::cuda
