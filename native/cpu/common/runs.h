// Segments as checked boundaries.
#pragma once

#include <algorithm>

#include "core/segments.h"
#include "cpu/common/context.h"

namespace segops::cpu {

// Segment i covers [offsets[i], offsets[i + 1]).
struct Runs {
  const int64_t* offsets;
  int64_t count;

  int64_t length(int64_t segment) const { return offsets[segment + 1] - offsets[segment]; }
  int64_t begin() const { return offsets[0]; }
  int64_t end() const { return offsets[count]; }

  // The segment that holds a position in [begin, end).
  int64_t find(int64_t position) const {
    return std::upper_bound(offsets, offsets + count, position) - offsets - 1;
  }
};

Runs read_runs(Context& context, const SegmentsPlan& plan);

// The longest segment's length. Applies the limit's refusal, if it has one.
int64_t longest_run(const Runs& runs, const LengthLimit& limit);

// The segments laid end to end from 0, each within the limit.
Runs read_limited_runs(Context& context, const SegmentsPlan& plan, const LengthLimit& limit);

}  // namespace segops::cpu
