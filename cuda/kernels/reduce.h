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

// Writes the first row of `data` that holds each element of `output`, a finished max or min of `runs.count`
// rows. A row's segment is its value of `index`, if that is given, and else the run that it lies in.
void find_first_rows(Context& context, const Tensor& data, const Runs& runs, const IndexRule* index,
                     const void* output, int64_t* arg);

// Checks the indices, allocates the outputs, and reduces into them. Without `source`, entry i reads row i.
void scatter(Context& context, const ScatterPlan& plan, const IndexRule* source = nullptr);

// Writes the softmax over each group's rows of `data` to the same rows of `output`, and no others.
void softmax(Context& context, const Tensor& data, const Groups& groups, void* output);

}  // namespace segops::cuda
