// Brings single values into grouped order.
#pragma once

#include "cpu/common/context.h"
#include "cpu/simd.h"

namespace segops::cpu::SEGOPS_ISA {

// Calls `f(p, order[p])` for each p in [0, size), with `scattered[order[p]]` prefetched.
template <class T, class F>
void each_in_order(Context& context, const T* scattered, Indices order, int64_t size, F f) {
  context.parallel_ranges(size, 16, [=](int64_t begin, int64_t end) {
    with_pointer(order, [=](const auto* places) {
      for (int64_t p = begin; p < end; ++p) {
        prefetch<1>(address(scattered + places[lesser(p + 32, size - 1)]));
        f(p, places[p]);
      }
    });
  });
}

// `values[order[p]]` for each p in [0, size).
template <class T>
const T* reorder(Context& context, const T* values, Indices order, int64_t size) {
  if (!order.data) return values;
  T* const result = context.scratch<T>(size);
  each_in_order(context, values, order, size, [=](int64_t p, int64_t place) { result[p] = values[place]; });
  return result;
}

}  // namespace segops::cpu::SEGOPS_ISA
