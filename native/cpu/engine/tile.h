// The inner loops of the reduction: a tile of columns is accumulated over each segment's rows.
#pragma once

#include <algorithm>

#include "cpu/engine/finish.h"
#include "cpu/engine/reduce.h"
#include "cpu/simd.h"
#include "cpu/writer.h"

namespace segops::cpu::SEGOPS_ISA {

inline constexpr int64_t kTileColumns = 1024;

// The ways to hold a tile, each as up to kCount values of kStride columns.

// Whole vectors, in registers, for a row that fills more than half of them. The front half counts from
// the row's start and the back half from its end; where they overlap, they repeat the same results.
template <class T, int kVectors>
struct Whole {
  using V = Vec<T>;
  static constexpr int kCount = kVectors, kStride = kLanes<T>;
  static SEGOPS_INLINE V get(const T* from, const T*) { return load(from); }
  static SEGOPS_INLINE void put(T* to, V values, int64_t) { store(to, values); }
};

// As many vectors as the row needs, in the cache. Wide rows are still read front to back, which memory
// serves much faster than a pass per set of registers.
template <class T>
using Buffered = Whole<T, kTileColumns / kLanes<T>>;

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
  Finisher<T, Reducer> finisher;
  Selection selection;
  const T *data, *data_end;
  int64_t width;
  int64_t piece_rows;
  bool streaming = false;  // Only if rows are whole cache lines.
  const T *weights = nullptr, *weights_end = nullptr;
  int64_t weight_stride = 0;
  const int64_t* weight_of_column = nullptr;  // Null if each entry has one weight.
};

// Columns [column, end_column) of segments [first, last) of `offsets`. With `partial`, the segments are
// one piece of a long one, and the result goes there.
template <class T>
struct Span {
  const int64_t* offsets;
  int64_t first, last;
  int64_t column, end_column;
  Wide<T>* partial;
};

template <class T, class Reducer, class Layout, Weighting kWeighting>
class Tile {
 public:
  static void run(const Job<T, Reducer>& job, const Span<T>& span) {
    const Tile tile(job, span);
    for (int64_t segment = span.first; segment < span.last; ++segment) tile.reduce(segment);
  }

 private:
  using V = typename Layout::V;
  static constexpr int kCount = Layout::kCount, kStride = Layout::kStride;
  static constexpr bool kInRegisters = kCount * kStride < kTileColumns;
  static constexpr int kFront = (kCount + 1) / 2;

  SEGOPS_INLINE Tile(const Job<T, Reducer>& job, const Span<T>& span)
      : job_(job),
        span_(span),
        last_at_(greater<int64_t>(span.end_column - span.column - kStride, 0)),
        vectors_(ceil_div<int64_t>(last_at_, kStride) + 1),
        // Enough rows to keep several dozen cache lines in flight.
        ahead_(std::clamp<int64_t>(4096 / (vectors_ * kStride * sizeof(T)), 2, 32)) {
    if constexpr (kWeighting == Weighting::kPerVector) {
      each([&](int64_t k, int64_t at) SEGOPS_INLINE_LAMBDA {
        weight_at_[k] = job.weight_of_column ? job.weight_of_column[span.column + at] : 0;
      });
    }
  }

  // Calls `f(k, column within the tile)` for each value.
  template <class F>
  SEGOPS_INLINE void each(F&& f) const {
    if constexpr (kInRegisters) {
      SEGOPS_UNROLL for (int k = 0; k < kCount; ++k) {
        f(k, k < kFront ? k * kStride : last_at_ - (kCount - 1 - k) * kStride);
      }
    } else {
      int64_t k = 0;
      for (; k + 2 < vectors_; k += 2) {
        f(k, k * kStride);
        f(k + 1, (k + 1) * kStride);
      }
      if (k + 1 < vectors_) f(k, k * kStride);
      f(vectors_ - 1, last_at_);
    }
  }

  SEGOPS_INLINE void reduce(int64_t segment) const {
    const int64_t begin = span_.offsets[segment], end = span_.offsets[segment + 1], count = end - begin;
    if (count > job_.piece_rows) return;
    const int64_t first = segment * job_.width + span_.column;
    const bool is_long = count > kBlockRows || span_.partial;
    Wide<T> totals[kCount * kStride];
    V sums[kCount];
    for (int64_t block = begin;; block += kBlockRows) {
      each([&](int64_t k, int64_t)
               SEGOPS_INLINE_LAMBDA { sums[k] = splat<V>(Reducer::template start<Acc<T>>()); });
      accumulate(sums, block, lesser(block + kBlockRows, end));
      if (__builtin_expect(!is_long, 1)) return finish_short(sums, first, count);
      Acc<T> lanes[kCount * kStride];
      each([&](int64_t k, int64_t at) SEGOPS_INLINE_LAMBDA { write(lanes + at, sums[k]); });
      const int64_t columns = span_.end_column - span_.column;
      fold<T, Reducer>(totals, lanes, columns, block == begin);
      if (block + kBlockRows < end) continue;
      if (span_.partial)
        return void(std::memcpy(span_.partial + span_.column, totals, columns * sizeof(*totals)));
      return finish_row(job_.finisher, first, totals, columns, count);
    }
  }

  SEGOPS_INLINE void finish_short(V (&sums)[kCount], int64_t first, int64_t count) const {
    const Finisher<T, Reducer>& finisher = job_.finisher;
    if (finisher.initial && (finisher.include_initial || count == 0)) {
      const T* initial_end = finisher.initial + job_.selection.runs.count * job_.width;
      each([&](int64_t k, int64_t at) SEGOPS_INLINE_LAMBDA {
        const V start = Layout::get(finisher.initial + first + at, initial_end);
        sums[k] = count ? Reducer::combine(start, sums[k]) : start;
      });
    } else if (count == 0) {
      each([&](int64_t k, int64_t) SEGOPS_INLINE_LAMBDA { sums[k] = splat<V>(finisher.empty_value); });
    }
    if constexpr (std::is_same_v<Reducer, Sum> && std::is_floating_point_v<Acc<T>>) {
      const auto divisor = static_cast<Acc<T>>(count + finisher.include_initial);
      if (finisher.is_mean && count)
        each([&](int64_t k, int64_t) SEGOPS_INLINE_LAMBDA { sums[k] /= divisor; });
    }
    T* const output = finisher.output + first;
    if constexpr (std::is_same_v<T, Acc<T>> && kCount * sizeof(V) >= kLineBytes) {
      if (job_.streaming)
        return each([&](int64_t k, int64_t at) SEGOPS_INLINE_LAMBDA {
          if (at >= (kInRegisters ? lesser<int64_t>(k, kFront) : k) * kStride)
            stream(output + at, bit_cast<Floats>(sums[k]));
        });
    }
    each([&](int64_t k, int64_t at) SEGOPS_INLINE_LAMBDA { Layout::put(output + at, sums[k], job_.width); });
  }

  // Memory drops prefetches when it is busy, and then the loads that the processor can see ahead must
  // overlap by themselves. So every instruction saved in this loop counts.
  SEGOPS_INLINE void accumulate(V (&sums)[kCount], int64_t begin, int64_t end) const {
    const T* const data = job_.data + span_.column;
    const int64_t width = job_.width;
    if constexpr (kWeighting == Weighting::kNone) {
      if (!job_.selection.rows.data) return accumulate_adjacent(sums, data + begin * width, end - begin);
    }
    const Indices entries = job_.selection.entries;
    const int64_t ahead = lesser(ahead_, job_.selection.runs.end() - end);
    with_pointer(job_.selection.rows, [&](const auto* rows) SEGOPS_INLINE_LAMBDA {
      for (int64_t p = begin; p < end; ++p) {
        // That row may not have been checked yet.
        const uintptr_t coming =
            address(data) + static_cast<uintptr_t>(rows[p + ahead]) * (width * sizeof(T));
        const T *row = data + rows[p] * width, *weights = nullptr;
        if constexpr (kWeighting != Weighting::kNone) {
          if (entries.data) prefetch<1>(address(job_.weights + entries[p + ahead] * job_.weight_stride));
          weights = job_.weights + entries[p] * job_.weight_stride;
        }
        each([&](int64_t k, int64_t at) SEGOPS_INLINE_LAMBDA {
          if (starts_line(k)) prefetch<1>(coming + at * sizeof(T));
          sums[k] = add(sums[k], get(row + at), weights, k, at);
        });
        if constexpr (kStride > 1) prefetch<1>(coming + (last_at_ + kStride) * sizeof(T) - 1);
      }
    });
  }

  // Whether value k is a cache line's length after the last such value.
  static SEGOPS_INLINE bool starts_line(int64_t k) {
    return k % greater<int>(1, kLineBytes / (kStride * sizeof(T))) == 0;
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
      for (const int64_t width = job_.width; count > 0; --count, row += width) {
        each([&](int64_t k, int64_t at) SEGOPS_INLINE_LAMBDA {
          if (starts_line(k)) prefetch<1>(address(row + at) + 1024);
          sums[k] = Reducer::combine(sums[k], get(row + at));
        });
      }
    }
  }

  SEGOPS_INLINE V get(const T* from) const { return Layout::get(from, job_.data_end); }

  SEGOPS_INLINE V add(V sum, V values, [[maybe_unused]] const T* weights, [[maybe_unused]] int64_t k,
                      [[maybe_unused]] int64_t at) const {
    if constexpr (kWeighting == Weighting::kNone) {
      return Reducer::combine(sum, values);
    } else {
      const V factors = factors_of(weights, k, span_.column + at);
      return std::is_same_v<Reducer, Sum> ? multiply_add(values, factors, sum)
                                          : Reducer::combine(sum, values * factors);
    }
  }

  SEGOPS_INLINE V factors_of(const T* weights, [[maybe_unused]] int64_t k,
                             [[maybe_unused]] int64_t column) const {
    if constexpr (kWeighting == Weighting::kPerVector) {
      return splat<V>(load_one(weights + weight_at_[k]));
    } else {
      if (job_.weight_stride == job_.width) return Layout::get(weights + column, job_.weights_end);
      V factors{};
      SEGOPS_UNROLL for (int lane = 0; lane < kStride; ++lane) {
        factors[lane] = load_one(weights + job_.weight_of_column[lesser(column + lane, job_.width - 1)]);
      }
      return factors;
    }
  }

  // Copies, which stores to the output cannot be taken to change.
  const Job<T, Reducer> job_;
  const Span<T> span_;
  int64_t last_at_;
  int64_t vectors_;
  int64_t ahead_;
  int64_t weight_at_[kWeighting == Weighting::kPerVector ? kCount : 1];
};

}  // namespace segops::cpu::SEGOPS_ISA
