// The reduction behind every reducing operator, and the softmax.
#pragma once

#include "core/reduction.h"
#include "kernels/group.h"

namespace segops::cuda {

// Position p in [begin, end) stands for entry `groups.members[p]`, which reads row `source[entry]`.
struct Selection {
  Groups groups;
  int64_t begin, end;
  Indices source{};
  int64_t padding_row = -1;
};

// Checks the segments, and the indices if there are any, and selects the segments' positions.
Selection select_runs(Context& context, const SegmentsPlan& segments, const Ids* indices = nullptr);

// Writes a row per group. Negative rows count from the end.
void reduce(Context& context, const ReducePlan& plan, const Selection& selection, void* output);

// Checks the indices, allocates output 0, and reduces into it. Without `source`, entry i reads row i.
void scatter(Context& context, const ScatterPlan& plan, const IndexRule* source = nullptr);

// Writes the softmax over each group's rows of `data` to the same rows of `output`, and no others.
void softmax(Context& context, const Tensor& data, const Selection& selection, void* output);

}  // namespace segops::cuda
