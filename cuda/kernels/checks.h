// Checks of an operator's segments and indices. They take no launch of their own: the first blocks of the
// operator's next kernel make them, beside the blocks that compute.
#pragma once

#include "core/indices.h"
#include "core/segments.h"
#include "kernels/faults.h"

namespace segops::cuda {

class Context;

// The values of an input lie in [least, most], and as offsets, rise by 0 to `longest_step`.
struct ValueCheck {
  Indices values;
  int64_t size = 0;
  int64_t least = INT64_MIN, most = INT64_MAX;
  bool are_offsets = false;
  uint64_t longest_step = UINT64_MAX;
  int64_t last_end = -1;  // If there is one, a further offset that is not stored.
  FaultRecord* record = nullptr;
  int blocks = 0;
};

// The checks that one launch carries.
struct Checker {
  ValueCheck first, second;

  SEGOPS_SHARED int blocks() const { return first.blocks + second.blocks; }
};

// Errors are raised in the order of these calls.
void check_indices(Context& context, const IndexRule& rule);
void check_segments(Context& context, const SegmentsPlan& plan);
void check_longest(Context& context, const SegmentsPlan& plan, const LengthLimit& limit);

// For checks that no kernel has carried, as when an output is empty.
void launch_remaining_checks(Context& context);

}  // namespace segops::cuda
