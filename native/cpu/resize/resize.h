// The three kinds of interpolation, and how they divide their output into tasks.
#pragma once

#include "core/plans/interpolate.h"
#include "cpu/common/context.h"

// It converts elements to float64, which is slower in wider vectors.
namespace segops::cpu::SEGOPS_UP_TO_AVX2 {
void resize_area(Context& context, const InterpolatePlan& plan, void* y);
}

namespace segops::cpu::SEGOPS_ISA {

void resize_nearest(Context& context, const InterpolatePlan& plan, void* y);
void resize_blend(Context& context, const InterpolatePlan& plan, Mode mode, void* y);

// Some columns of some output rows.
struct Patch {
  int64_t first_row, end_row;
  int64_t first_column, end_column;

  int64_t columns() const { return end_column - first_column; }

  // Calls `f(row, outer, depth, height)` for each row.
  template <class F>
  void each_row(const Geometry& g, F&& f) const {
    auto [outer, d, h] = g.output_row(first_row);
    for (int64_t row = first_row; row < end_row; ++row) {
      f(row, outer, d, h);
      if (++h < g.height.out) continue;
      h = 0;
      if (++d < g.depth.out) continue;
      d = 0;
      ++outer;
    }
  }
};

// Runs `f(patch)` over the output. Patches are narrow enough that their tables and rows stay in the cache.
inline void for_each_patch(Context& context, const Geometry& g, int64_t element_bytes,
                           Callback<const Patch&> f) {
  constexpr int64_t kPatchElements = 4096;
  const int64_t rows = g.output_rows(), pixel = g.inner * element_bytes;
  const int64_t strips = ceil_div(g.width.out, greater<int64_t>(1, kPatchElements / g.inner));
  const int64_t tasks =
      task_count((rows * g.width.out + g.outer * g.depth.in * g.height.in * g.width.in) * pixel);
  const int64_t bands = lesser(rows, ceil_div(tasks, strips));
  const auto task = [&](int64_t i) {
    const int64_t band = i / strips, strip = i % strips;
    f(Patch{part_start(rows, bands, band), part_start(rows, bands, band + 1),
            part_start(g.width.out, strips, strip), part_start(g.width.out, strips, strip + 1)});
  };
  if (tasks > 1) return context.parallel(bands * strips, task);
  for (int64_t i = 0; i < bands * strips; ++i) task(i);
}

}  // namespace segops::cpu::SEGOPS_ISA
