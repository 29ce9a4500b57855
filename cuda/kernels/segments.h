// An operator's segments, as its kernels read them.
#pragma once

#include "kernels/context.h"

namespace segops::cuda {

// Run i covers [runs[i], runs[i + 1]). Offsets may not have passed their check yet, so they are clamped to
// the rows as they are read, and a run may end before it begins.
struct Runs {
  Indices offsets;
  int64_t stored;  // Later offsets are `rows`.
  int64_t count, rows;
  int64_t equal_length = -1;  // If it is not negative, there are no offsets.

  static Runs equal(int64_t count, int64_t length) { return {{}, 0, count, count * length, length}; }

  SEGOPS_SHARED int64_t operator[](int64_t i) const {
    if (equal_length >= 0) return i * equal_length;
    return i < stored ? greater<int64_t>(0, lesser(offsets[i], rows)) : rows;
  }
};

// Offsets or starts, as they are.
inline Runs given_runs(const SegmentsPlan& plan) { return {plan.values, plan.size, plan.count(), plan.rows}; }

// Adds the segments' checks. Offsets are read where they are, and lengths are summed. It does not wait.
Runs read_runs(Context& context, const SegmentsPlan& plan, const LengthLimit& limit = {});

struct MeasuredRuns {
  Runs runs;
  int64_t longest;
};

// Lays the segments end to end from 0, clipped to a limit that does not refuse. It waits for their checks.
MeasuredRuns measure_runs(Context& context, const SegmentsPlan& plan, const LengthLimit& limit = {});

}  // namespace segops::cuda
