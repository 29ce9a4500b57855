#include "core/plans/search_sorted.h"
#include "cpu/common/context.h"
#include "cpu/simd.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

// Searches go side by side, so that their loads overlap, and without a branch on what they find.
constexpr int kSideBySide = 8;

template <class T>
int64_t search_one(const T* sorted, int64_t left, Acc<T> value, bool right) {
  int64_t position = 0;
  for (int64_t step; left > 0; left -= step) {
    step = search_step(left);
    position += step & -int64_t{goes_before(load_one(sorted + position + step - 1), value, right)};
  }
  return position;
}

template <class T, bool kRight>
void search_row(const T* sorted, int64_t size, const T* values, int64_t count, int64_t* positions) {
  int64_t i = 0;
  for (; i + kSideBySide <= count; i += kSideBySide) {
    Acc<T> sought[kSideBySide];
    int64_t found[kSideBySide] = {};
    SEGOPS_UNROLL for (int j = 0; j < kSideBySide; ++j) sought[j] = load_one(values + i + j);
    for (int64_t left = size, step; left > 0; left -= step) {
      step = search_step(left);
      SEGOPS_UNROLL for (int j = 0; j < kSideBySide; ++j) {
        const Acc<T> element = load_one(sorted + (step - 1) + found[j]);
        found[j] += step & -int64_t{kRight ? element <= sought[j] : element < sought[j]};
      }
    }
    SEGOPS_UNROLL for (int j = 0; j < kSideBySide; ++j) positions[i + j] = found[j];
    for (int j = 0; j < kSideBySide; ++j) {
      if (sought[j] != sought[j]) positions[i + j] = search_one(sorted, size, sought[j], kRight);
    }
  }
  for (; i < count; ++i) positions[i] = search_one(sorted, size, load_one(values + i), kRight);
}

}  // namespace

void run(const SearchSorted& op, Context& context) {
  const SearchPlan plan(op, context.call);
  auto* positions = static_cast<int64_t*>(context.call.output(0, plan.values.shape));
  const auto search = [&](auto element) {
    using T = decltype(element);
    context.parallel_ranges(plan.values.elements(), 64, [&](int64_t begin, int64_t end) {
      for (int64_t row = begin / plan.per_row, stop; begin < end; ++row, begin = stop) {
        stop = lesser((row + 1) * plan.per_row, end);
        (op.right ? search_row<T, true> : search_row<T, false>)(plan.sorted.as<T>() + row * plan.size,
                                                                plan.size, plan.values.as<T>() + begin,
                                                                stop - begin, positions + begin);
      }
    });
  };
  is_float(plan.sorted.type) ? with_float_type(plan.sorted.type, search)
                             : with_index_type(plan.sorted.type, search);
}

}  // namespace segops::cpu::SEGOPS_ISA
