// The inner loops of the reduction: a tile of columns is accumulated in registers over a segment's rows.
#pragma once

#include "cpu/engine/finish.h"
#include "cpu/engine/reduce.h"
#include "cpu/simd.h"

namespace segops::cpu::SEGOPS_ISA {

inline constexpr int kMostVectors = 8;

// The three ways to hold a tile. Each has kCount registers of kStride columns.

// Whole vectors. Those past the end of the row step back to overlap, and repeat the same results.
template <class T, int kVectors>
struct Whole {
  using V = Vec<T>;
  static constexpr int kCount = kVectors, kStride = kLanes<T>;
  static SEGOPS_INLINE V get(const T* from, const T*) { return load(from); }
  static SEGOPS_INLINE void put(T* to, V values, int64_t) { store(to, values); }
};

// A row narrower than a vector. The spare lanes compute on what follows it, and are dropped.
template <class T>
struct Partial {
  using V = Vec<T>;
  static constexpr int kCount = 1, kStride = kLanes<T>;
  static SEGOPS_INLINE V get(const T* from, const T* end) { return load_within(from, end); }
  static SEGOPS_INLINE void put(T* to, V values, int64_t width) { store_first(to, values, width); }
};

// A row of one element.
template <class T>
struct Single {
  using V = Acc<T>;
  static constexpr int kCount = 1, kStride = 1;
  static SEGOPS_INLINE V get(const T* from, const T*) { return load_one(from); }
  static SEGOPS_INLINE void put(T* to, V value, int64_t) { store_one(to, value); }
};

enum class Weighting { kNone, kPerVector, kPerLane };

template <class T, class Reducer>
struct Job {
  const T *data, *data_end;
  int64_t width;
  Selection selection;
  const T *weights, *weights_end;
  int64_t weight_stride;
  const int64_t* weight_of_column;  // Null if each entry has one weight.
  Finisher<T, Reducer> finisher;
  int64_t piece_rows;
};

// Segments [first, last) of `offsets`. With `partial`, they are one piece, and the result goes there.
template <class T>
struct Span {
  const int64_t* offsets;
  int64_t first, last;
  Wide<T>* partial;
};

template <class T, class Reducer, class Layout, Weighting kWeighting>
class Tile {
 public:
  // Covers the columns from `column`, but none from `end_column` on.
  static void run(const Job<T, Reducer>& job, const Span<T>& span, int64_t column, int64_t end_column) {
    const Tile tile(job, column, end_column);
    for (int64_t segment = span.first; segment < span.last; ++segment) tile.reduce(span, segment);
  }

 private:
  using V = typename Layout::V;
  static constexpr int kCount = Layout::kCount, kStride = Layout::kStride;
  static constexpr int kBytes = kCount * kStride * sizeof(T);
  // Rows ahead to prefetch: enough to keep some 64 cache lines in flight.
  static constexpr int kAhead = kBytes > 128 ? 16 : 32;

  SEGOPS_INLINE Tile(const Job<T, Reducer>& job, int64_t column, int64_t end_column)
      : job_(job), column_(greater<int64_t>(0, lesser(column, end_column - kStride))) {
    SEGOPS_UNROLL for (int k = 0; k < kCount; ++k) {
      // A tile is chosen only if its first half is needed.
      at_[k] =
          k <= (kCount - 1) / 2 ? k * kStride : lesser<int64_t>(k * kStride, end_column - kStride - column_);
      weight_at_[k] =
          kWeighting != Weighting::kNone && job.weight_of_column ? job.weight_of_column[column_ + at_[k]] : 0;
    }
  }

  SEGOPS_INLINE void reduce(const Span<T>& span, int64_t segment) const {
    const Finisher<T, Reducer>& finisher = job_.finisher;
    const int64_t begin = span.offsets[segment], end = span.offsets[segment + 1], count = end - begin;
    if (count > job_.piece_rows) return;
    const int64_t first = segment * job_.width + column_;
    const bool is_long = count > kBlockRows || span.partial;
    Wide<T> totals[kCount * kStride];
    V sums[kCount];
    for (int64_t block = begin;; block += kBlockRows) {
      SEGOPS_UNROLL for (V& sum : sums) sum = splat<V>(Reducer::template start<Acc<T>>());
      accumulate(sums, block, lesser(block + kBlockRows, end));
      if (__builtin_expect(!is_long, 1)) break;
      Acc<T> lanes[kCount * kStride];
      SEGOPS_UNROLL for (int k = 0; k < kCount; ++k) write(lanes + k * kStride, sums[k]);
      fold(totals, lanes, block == begin);
      if (block + kBlockRows >= end) return finish_long(span, first, totals, count);
    }

    if (finisher.initial && (finisher.include_initial || count == 0)) {
      const T* initial_end = finisher.initial + job_.selection.runs.count * job_.width;
      SEGOPS_UNROLL for (int k = 0; k < kCount; ++k) {
        const V start = Layout::get(finisher.initial + first + at_[k], initial_end);
        sums[k] = count ? Reducer::combine(start, sums[k]) : start;
      }
    } else if (count == 0) {
      SEGOPS_UNROLL for (V& sum : sums) sum = splat<V>(finisher.empty_value);
    }
    if constexpr (std::is_same_v<Reducer, Sum> && std::is_floating_point_v<Acc<T>>) {
      if (finisher.is_mean && count) {
        SEGOPS_UNROLL for (V& sum : sums) sum /= static_cast<Acc<T>>(count + finisher.include_initial);
      }
    }
    SEGOPS_UNROLL for (int k = 0; k < kCount; ++k)
        Layout::put(finisher.output + first + at_[k], sums[k], job_.width);
  }

  SEGOPS_INLINE void accumulate(V (&sums)[kCount], int64_t begin, int64_t end) const {
    const Indices rows = job_.selection.rows;
    const T* const data = job_.data + column_;
    const int64_t width = job_.width;
    if constexpr (kWeighting == Weighting::kNone) {
      if (!rows.data) return accumulate_adjacent(sums, data + begin * width, end - begin);
    }
    const int64_t last = job_.selection.runs.end() - 1;
    for (int64_t p = begin; p < end; ++p) {
      const int64_t ahead = lesser(p + kAhead, last);
      prefetch<kBytes>(address(data + rows[ahead] * width));
      const T* row = data + rows[p] * width;
      if constexpr (kWeighting == Weighting::kNone) {
        add_row(sums, row);
      } else {
        const Indices entries = job_.selection.entries;
        if (entries.data)
          prefetch<1>(address(job_.weights + entries[ahead] * job_.weight_stride + weight_at_[0]));
        add_weighted_row(sums, row, job_.weights + entries[p] * job_.weight_stride);
      }
    }
  }

  SEGOPS_INLINE void accumulate_adjacent(V (&sums)[kCount], const T* row, int64_t count) const {
    if constexpr (kStride == 1) {
      // One column: the vector runs along the rows.
      const Vec<T> start = splat<Vec<T>>(Reducer::template start<Acc<T>>());
      Vec<T> lanes = start;
      for (; count > kLanes<T>; count -= kLanes<T>, row += kLanes<T>)
        lanes = Reducer::combine(lanes, load(row));
      if (count == 0) return;
      const auto is_inside = lane_numbers<T>() < static_cast<LaneInt<T>>(count);
      lanes = Reducer::combine(lanes, is_inside ? load_within(row, job_.data_end) : start);
      sums[0] = across_lanes<Reducer, T>(lanes)[0];
    } else {
      const int64_t width = job_.width, ahead = greater<int64_t>(kAhead * width * sizeof(T), 2048);
      for (; count > 0; --count, row += width) {
        prefetch<kBytes>(address(row) + ahead);
        add_row(sums, row);
      }
    }
  }

  SEGOPS_INLINE void add_row(V (&sums)[kCount], const T* row) const {
    SEGOPS_UNROLL for (int k = 0; k < kCount; ++k) {
      sums[k] = Reducer::combine(sums[k], Layout::get(row + at_[k], job_.data_end));
    }
  }

  SEGOPS_INLINE void add_weighted_row(V (&sums)[kCount], const T* row, const T* weights) const {
    SEGOPS_UNROLL for (int k = 0; k < kCount; ++k) {
      const V values = Layout::get(row + at_[k], job_.data_end), factors = factors_of(weights, k);
      sums[k] = std::is_same_v<Reducer, Sum> ? multiply_add(values, factors, sums[k])
                                             : Reducer::combine(sums[k], values * factors);
    }
  }

  SEGOPS_INLINE V factors_of(const T* weights, int k) const {
    if constexpr (kWeighting == Weighting::kPerVector) {
      return splat<V>(load_one(weights + weight_at_[k]));
    } else {
      if (job_.weight_stride == job_.width) return Layout::get(weights + column_, job_.weights_end);
      V factors{};
      SEGOPS_UNROLL for (int lane = 0; lane < kStride; ++lane) {
        factors[lane] = load_one(weights + job_.weight_of_column[lesser(column_ + lane, job_.width - 1)]);
      }
      return factors;
    }
  }

  static __attribute__((noinline)) void fold(Wide<T>* totals, const Acc<T>* lanes, bool is_first) {
    for (int i = 0; i < kCount * kStride; ++i) {
      totals[i] = is_first ? lanes[i] : Reducer::template combine<Wide<T>>(totals[i], lanes[i]);
    }
  }

  SEGOPS_INLINE void finish_long(const Span<T>& span, int64_t first, const Wide<T>* totals,
                                 int64_t count) const {
    int64_t at[kCount];
    SEGOPS_UNROLL for (int k = 0; k < kCount; ++k) at[k] = at_[k];
    finish_columns(job_.finisher, span.partial ? span.partial + column_ : nullptr, first, at,
                   lesser<int64_t>(kStride, job_.width), totals, count);
  }

  static __attribute__((noinline)) void finish_columns(Finisher<T, Reducer> finisher, Wide<T>* partial,
                                                       int64_t first, const int64_t* at, int64_t lanes,
                                                       const Wide<T>* totals, int64_t count) {
    for (int k = 0; k < kCount; ++k) {
      for (int64_t lane = 0; lane < lanes; ++lane) {
        if (partial) {
          partial[at[k] + lane] = totals[k * kStride + lane];
        } else {
          finisher.finish(first + at[k] + lane, totals[k * kStride + lane], count);
        }
      }
    }
  }

  const Job<T, Reducer> job_;  // A copy, which stores to the output cannot be taken to change.
  int64_t column_;
  int64_t at_[kCount], weight_at_[kCount];
};

}  // namespace segops::cpu::SEGOPS_ISA
