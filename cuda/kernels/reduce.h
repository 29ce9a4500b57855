// The reduction behind every reducing operator, and the softmax. Each carries the checks that are due.
#pragma once

#include "core/reduction.h"
#include "kernels/group.h"

namespace segops::cuda {

// Position p stands for entry `groups.members[p]`, which reads row `source[entry]`.
struct Selection {
  Groups groups;
  Indices source{};
  int64_t padding_row = -1;
};

// Writes a row per group. Negative rows count from the end, and those out of range are skipped.
void reduce(Context& context, const ReducePlan& plan, const Selection& selection, void* output);

// Checks the indices, allocates output 0, and reduces into it. Without `source`, entry i reads row i.
void scatter(Context& context, const ScatterPlan& plan, const IndexRule* source = nullptr);

// Writes the softmax over each group's rows of `data` to the same rows of `output`, and no others.
void softmax(Context& context, const Tensor& data, const Groups& groups, void* output);

}  // namespace segops::cuda
