#pragma once

#include "core/call.h"
#include "core/error.h"
#include "core/ops/search_sorted.h"

namespace segops {

struct SearchPlan {
  const Tensor& sorted;
  const Tensor& values;
  int64_t size;     // of each sequence
  int64_t per_row;  // The values that share a sequence.

  SearchPlan(const SearchSorted& op, const Call& call)
      : sorted(call.input(op.kSorted)),
        values(call.input(op.kValues)),
        size(sorted.shape.back()),
        per_row(values.elements()) {
    if (sorted.rank() == 1) return;
    Shape expected = sorted.shape;
    expected.back() = -1;
    require_shape("values", values, expected, "a row for each row of sorted");
    per_row = values.shape.back();
  }
};

// Every search takes the same steps, whatever it finds: it looks at the last of the next `step` elements, and
// passes them all if that goes before the value. Then `step` fewer are `left`.
SEGOPS_SHARED int64_t search_step(int64_t left) { return greater<int64_t>(left / 2, 1); }

template <class A>
SEGOPS_SHARED bool goes_before(A element, A value, bool right) {
  if (value != value) return right || element == element;
  return right ? element <= value : element < value;
}

}  // namespace segops
