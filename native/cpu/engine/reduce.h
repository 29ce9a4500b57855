// The reduction behind every reducing operator.
#pragma once

#include "core/reduction.h"
#include "cpu/common/runs.h"
#include "cpu/engine/scan.h"

namespace segops::cpu::SEGOPS_ISA {

// Position p of a run stands for row `rows[p]` of the data, weighted by row `entries[p]` of the weights.
struct Selection {
  Runs runs;
  Indices rows;
  Indices entries;
};

// Writes a row per run. Each row's number is checked as it is read, so a caller need not make a pass of
// its own. Returns whether it read them all; if not, the output is unfinished.
bool reduce(Context& context, const ReducePlan& plan, const Selection& selection, void* output);

// For a max or a min without weights, whose rows ascend within each run. Also writes each result's first row.
void reduce_with_arg(Context& context, const ReducePlan& plan, const Selection& selection, void* output,
                     int64_t* arg);

// The first rows for a finished `output` of `count` single elements. `ids` may be negative, for no segment.
void find_first_elements(const Tensor& data, Indices ids, const void* output, int64_t count, int64_t* arg);

// Checks the index, allocates the outputs, and reduces into them. Without `source`, entry i reads row i.
void scatter(Context& context, const ScatterPlan& plan, const Ids* source = nullptr);

}  // namespace segops::cpu::SEGOPS_ISA

// Reduces rows of one element. Returns false, with the output unwritten, if an id is not in [0, count).
// With `drops_first`, id 0 gets no result, and the output starts at that of id 1.
namespace segops::cpu::SEGOPS_UP_TO_AVX2 {
bool scatter_elements(Context& context, const ReducePlan& plan, Indices ids, int64_t size, Indices rows,
                      int64_t count, bool drops_first, void* output);
}
