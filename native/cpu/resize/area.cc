#include <utility>
#include <vector>

#include "cpu/resize/resize.h"
#include "cpu/simd.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

// Windows may hold millions of elements, so they are summed in float64.
template <class T>
void average(const InterpolatePlan& plan, const Patch& patch, T* y) {
  const Geometry& g = plan.geometry;
  const int64_t inner = g.inner;
  std::vector<Window> windows;
  for (int64_t j = patch.first_column; j < patch.end_column; ++j) windows.push_back(g.width.window(j));
  std::vector<double> sums(patch.columns() * inner);

  const auto add_row = [&](const T* row) {
    double* sum = sums.data();
    for (const Window window : windows) {
      if (inner == 1) {
        double total = *sum;
        for (int64_t w = window.begin; w < window.end; ++w) total += load_one(row + w);
        *sum = total;
      }
      for (int64_t w = window.begin; inner > 1 && w < window.end; ++w) {
        for (int64_t c = 0; c < inner; ++c) sum[c] += load_one(row + w * inner + c);
      }
      sum += inner;
    }
  };
  patch.each_row(g, [&](int64_t row, int64_t outer, int64_t out_d, int64_t out_h) {
    const Window depth = g.depth.window(out_d), height = g.height.window(out_h);
    for (int64_t d = depth.begin; d < depth.end; ++d) {
      for (int64_t h = height.begin; h < height.end; ++h) {
        add_row(plan.x.as<T>() + input_row(g, outer, d, h) * g.width.in * inner);
      }
    }
    const int64_t rows = (depth.end - depth.begin) * (height.end - height.begin);
    T* to = y + (row * g.width.out + patch.first_column) * inner;
    double* sum = sums.data();
    for (const Window window : windows) {
      const double count = static_cast<double>(rows * (window.end - window.begin));
      for (int64_t c = 0; c < inner; ++c)
        store_one(to++, static_cast<Acc<T>>(std::exchange(*sum++, 0) / count));
    }
  });
}

}  // namespace

void resize_area(Context& context, const InterpolatePlan& plan, void* y) {
  with_float_type(plan.x.type, [&](auto element) {
    using T = decltype(element);
    for_each_patch(context, plan.geometry, sizeof(T),
                   [&](const Patch& patch) { average(plan, patch, static_cast<T*>(y)); });
  });
}

}  // namespace segops::cpu::SEGOPS_ISA
