// Picks elements out of a row by a fixed table. Where a vector's picks lie close together, as they do when
// enlarging, it is one load and a permutation.
#pragma once

#include <vector>

#include "cpu/simd.h"

namespace segops::cpu::SEGOPS_ISA {

template <class T>
class RowGather {
 public:
  // Result i is element `pick(i)` of a row of `row_size`. The last pick is repeated to fill a vector.
  template <class Pick>
  RowGather(int64_t count, int64_t row_size, Pick&& pick) {
    const int64_t vectors = ceil_div<int64_t>(count, kLanes<T>);
    picks_.resize(vectors * kLanes<T>);
    lanes_.resize(vectors * kLanes<T>);
    bases_.resize(vectors);
    for (int64_t i = 0; i < vectors * kLanes<T>; ++i) picks_[i] = i < count ? pick(i) : picks_[count - 1];
    for (int64_t v = 0; v < vectors; ++v) {
      const int64_t* picks = &picks_[v * kLanes<T>];
      int64_t base = row_size - kLanes<T>, most = 0;
      for (int lane = 0; lane < kLanes<T>; ++lane) {
        base = lesser(base, picks[lane]);
        most = greater(most, picks[lane]);
      }
      is_close_ &= base >= 0 && most - base < kLanes<T>;
      bases_[v] = base;
      for (int lane = 0; is_close_ && lane < kLanes<T>; ++lane) {
        lanes_[v * kLanes<T> + lane] = static_cast<LaneInt<T>>(picks[lane] - base);
      }
    }
  }

  // The table, in a form that a loop can keep in registers.
  struct View {
    const int64_t *picks, *bases;
    const LaneInt<T>* lanes;

    // Results [v * kLanes, (v + 1) * kLanes).
    template <bool kClose>
    SEGOPS_INLINE Vec<T> get(const T* row, int64_t v) const {
      if constexpr (kClose) return permute(load(row + bases[v]), read<IntVec<T>>(lanes + v * kLanes<T>));
      Vec<T> values{};
      SEGOPS_UNROLL for (int lane = 0; lane < kLanes<T>; ++lane) values[lane] =
          load_one(row + picks[v * kLanes<T> + lane]);
      return values;
    }
  };

  View view() const { return {picks_.data(), bases_.data(), lanes_.data()}; }
  int64_t vectors() const { return static_cast<int64_t>(bases_.size()); }
  bool is_close() const { return is_close_; }

 private:
  std::vector<int64_t> picks_, bases_;
  std::vector<LaneInt<T>> lanes_;
  bool is_close_ = kVectorBytes > 16;  // Narrower instruction sets lack a variable permutation.
};

}  // namespace segops::cpu::SEGOPS_ISA
