// Turns a segment's accumulated value into its result.
#pragma once

#include "core/reducers.h"
#include "core/reduction.h"
#include "cpu/simd.h"

namespace segops::cpu::SEGOPS_ISA {

// A reducer that is chosen as the code runs, where a copy of that code for each would gain little.
struct AnyReducer {
  Reduction reduction;

  template <class A>
  SEGOPS_INLINE A start() const {
    if (reduction == Reduction::kMax) return Max::start<A>();
    return reduction == Reduction::kMin ? Min::start<A>() : reduction == Reduction::kProd;
  }
  template <class V>
  SEGOPS_INLINE V combine(V a, V b) const {
    if (reduction == Reduction::kMax) return Max::combine(a, b);
    if (reduction == Reduction::kMin) return Min::combine(a, b);
    return reduction == Reduction::kProd ? a * b : a + b;
  }
};

template <class T>
struct Finisher {
  T* output;
  const T* initial;
  AnyReducer reducer;
  bool include_initial;
  bool is_mean;
  Acc<T> empty_value;

  Finisher(const ReducePlan& plan, void* output)
      : output(static_cast<T*>(output)),
        initial(static_cast<const T*>(plan.initial)),
        reducer{plan.reduction},
        include_initial(plan.include_initial),
        is_mean(plan.reduction == Reduction::kMean),
        empty_value(plan.empty_value ? load_one(static_cast<const T*>(plan.empty_value))
                                     : Acc<T>(default_empty_value(plan.reduction))) {}

  // Writes element `at` of the output, from the combination of `count` rows.
  SEGOPS_INLINE void finish(int64_t at, Wide<T> value, int64_t count) const {
    if (count == 0) return store_one(output + at, initial ? load_one(initial + at) : empty_value);
    if (include_initial) value = reducer.combine<Wide<T>>(load_one(initial + at), value);
    if (is_mean) value /= static_cast<Wide<T>>(count + include_initial);
    store_one(output + at, static_cast<Acc<T>>(value));
  }
};

// Adds one block's results to a long segment's.
template <class T>
SEGOPS_INLINE void fold(AnyReducer reducer, Wide<T>* totals, const Acc<T>* block, int64_t columns) {
  using Totals = Vec<Wide<T>>;
  constexpr int kStep = kLanes<Wide<T>>;
  int64_t c = 0;
  for (; c + kStep <= columns; c += kStep) {
    const Totals values = __builtin_convertvector(read<VectorOf<Acc<T>, kStep>>(block + c), Totals);
    write(totals + c, reducer.combine(read<Totals>(totals + c), values));
  }
  for (; c < columns; ++c) totals[c] = reducer.combine<Wide<T>>(totals[c], block[c]);
}

template <class T>
SEGOPS_NOINLINE void finish_row(Finisher<T> finisher, int64_t first, const Wide<T>* totals, int64_t columns,
                                int64_t count) {
  for (int64_t c = 0; c < columns; ++c) finisher.finish(first + c, totals[c], count);
}

}  // namespace segops::cpu::SEGOPS_ISA
