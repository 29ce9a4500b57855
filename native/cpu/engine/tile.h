// The inner loops of the reduction: a tile of columns is accumulated over each segment's rows.
#pragma once

#include <algorithm>

#include "cpu/engine/finish.h"
#include "cpu/engine/reduce.h"
#include "cpu/simd.h"
#include "cpu/writer.h"

namespace segops::cpu::SEGOPS_ISA {

inline constexpr int64_t kTileColumns = 1024;

// Wide rows are read this many side by side, so that the processor's own prefetcher follows them all at once.
inline constexpr int kRowsAbreast = 4;

// The ways to hold a tile, each as up to kCount values of kStride columns.

// Whole vectors, in registers, for a row that fills more than half of them. The front half counts from
// the row's start and the back half from its end; where they overlap, they repeat the same results.
template <class T, int kVectors>
struct Whole {
  using V = Vec<T>;
  static constexpr int kCount = kVectors, kStride = kLanes<T>;
  static constexpr bool kIsSkewed = false;
  static SEGOPS_INLINE V get(const T* from, const T*) { return load(from); }
  static SEGOPS_INLINE void put(T* to, V values, int64_t) { store(to, values); }
};

// Rows of exactly kVectors that start off a vector boundary, as numpy's do. One more vector covers them,
// so that all but the first and the last are aligned: a load across two cache lines costs as much as two.
template <class T, int kVectors>
struct Skewed : Whole<T, kVectors + 1> {
  static constexpr bool kIsSkewed = true;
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
  static constexpr bool kIsSkewed = false;
  static SEGOPS_INLINE V get(const T* from, const T* end) { return load_within(from, end); }
  static SEGOPS_INLINE void put(T* to, V values, int64_t width) { store_first(to, values, width); }
};

// A row of one element.
template <class T>
struct Single {
  using V = Acc<T>;
  static constexpr int kCount = 1, kStride = 1;
  static constexpr bool kIsSkewed = false;
  static SEGOPS_INLINE V get(const T* from, const T*) { return load_one(from); }
  static SEGOPS_INLINE void put(T* to, V value, int64_t) { store_one(to, value); }
};

enum class Weighting { kNone, kPerVector, kPerLane };

template <class T, class Reducer>
struct Job {
  Finisher<T, Reducer> finisher;
  Selection selection;
  const T *data, *data_end;
  int64_t rows, width;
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
  int64_t ahead;  // How many rows ahead to prefetch, if any.
};

template <class T, class Reducer, class Layout, Weighting kWeighting>
class Tile {
 public:
  // Stops and returns false at a row that is out of range.
  static bool run(const Job<T, Reducer>& job, const Span<T>& span) {
    const Tile tile(job, span);
    for (int64_t segment = span.first; segment < span.last; ++segment) {
      if (!tile.reduce(segment)) return false;
    }
    return true;
  }

 private:
  using V = typename Layout::V;
  static constexpr int kCount = Layout::kCount, kStride = Layout::kStride;
  static constexpr bool kInRegisters = kCount * kStride < kTileColumns;
  static constexpr int kFront = Layout::kIsSkewed ? 1 : (kCount + 1) / 2;
  // Only where memory sets the pace. With narrow vectors, converting half types does.
  static constexpr bool kReadsAbreast = !kInRegisters && kWeighting != Weighting::kPerLane &&
                                        std::is_same_v<Acc<T>, float> &&
                                        (sizeof(T) == 4 || kVectorBytes > 16);

  struct Row {
    const T* values;
    uintptr_t coming;  // The row to prefetch. It has not been checked yet, and may be anywhere.
    const T* weights;
  };

  SEGOPS_INLINE Tile(const Job<T, Reducer>& job, const Span<T>& span)
      : job_(job),
        span_(span),
        last_at_(greater<int64_t>(span.end_column - span.column - kStride, 0)),
        vectors_(ceil_div<int64_t>(last_at_, kStride) + 1),
        back_at_(Layout::kIsSkewed ? -address(job.data) / sizeof(T) % kStride
                                   : last_at_ - greater(kCount - 1 - kFront, 0) * kStride),
        row_bytes_((span.end_column - span.column) * sizeof(T)) {
    if constexpr (kWeighting == Weighting::kPerVector) {
      each([&](int64_t k, int64_t at) SEGOPS_INLINE_LAMBDA {
        weight_at_[k] = job.weight_of_column ? job.weight_of_column[span.column + at] : 0;
      });
    }
  }

  // Where value k lies in a row, given where the row's first and its kFront-th value do.
  template <class At>
  static SEGOPS_INLINE At place(int k, At front, At back) {
    if (Layout::kIsSkewed && k == kCount - 1) return front + (kCount - 2) * kStride;
    return k < kFront ? front + k * kStride : back + (k - kFront) * kStride;
  }

  // Calls `f(k, column within the tile)` for each value.
  template <class F>
  SEGOPS_INLINE void each(F&& f) const {
    if constexpr (kInRegisters) {
      SEGOPS_UNROLL for (int k = 0; k < kCount; ++k) f(k, place<int64_t>(k, 0, back_at_));
    } else {
      for (int64_t k = 0; k < vectors_; ++k) f(k, lesser(k * kStride, last_at_));
    }
  }

  SEGOPS_INLINE bool reduce(int64_t segment) const {
    const int64_t begin = span_.offsets[segment], end = span_.offsets[segment + 1], count = end - begin;
    if (count > job_.piece_rows) return true;
    const int64_t first = segment * job_.width + span_.column;
    const bool is_long = count > kBlockRows || span_.partial;
    Wide<T> totals[kCount * kStride];
    V sums[kCount];
    for (int64_t block = begin;; block += kBlockRows) {
      each([&](int64_t k, int64_t)
               SEGOPS_INLINE_LAMBDA { sums[k] = splat<V>(Reducer::template start<Acc<T>>()); });
      if (!accumulate(sums, block, lesser(block + kBlockRows, end))) return false;
      if (__builtin_expect(!is_long, 1)) {
        finish_short(sums, first, count);
        return true;
      }
      Acc<T> lanes[kCount * kStride];
      each([&](int64_t k, int64_t at) SEGOPS_INLINE_LAMBDA { write(lanes + at, sums[k]); });
      const int64_t columns = span_.end_column - span_.column;
      fold<T, Reducer>(totals, lanes, columns, block == begin);
      if (block + kBlockRows < end) continue;
      if (span_.partial) {
        std::memcpy(span_.partial + span_.column, totals, columns * sizeof(*totals));
      } else {
        finish_row(job_.finisher, first, totals, columns, count);
      }
      return true;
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
    if constexpr (std::is_same_v<T, Acc<T>> && kCount * sizeof(V) >= kLineBytes && !Layout::kIsSkewed) {
      if (job_.streaming)
        return each([&](int64_t k, int64_t at) SEGOPS_INLINE_LAMBDA {
          if (!kInRegisters || k < kFront || at >= kFront * kStride)
            stream(output + at, bit_cast<Floats>(sums[k]));
        });
    }
    each([&](int64_t k, int64_t at) SEGOPS_INLINE_LAMBDA { Layout::put(output + at, sums[k], job_.width); });
  }

  // Memory drops prefetches when it is busy, and then the loads that the processor can see ahead must
  // overlap by themselves. So every instruction saved in this loop counts.
  SEGOPS_INLINE bool accumulate(V (&sums)[kCount], int64_t begin, int64_t end) const {
    const uint64_t base = opaque(address(job_.data) + span_.column * sizeof(T));  // Empty data may be null.
    if constexpr (kWeighting == Weighting::kNone) {
      if (!job_.selection.rows.data) {
        accumulate_adjacent(sums, reinterpret_cast<const T*>(base) + begin * job_.width, end - begin);
        return true;
      }
    }
    const Indices entries = job_.selection.entries;
    const uint64_t pitch = kStride == 1 ? sizeof(T) : opaque(job_.width * sizeof(T));
    const uint64_t limit = opaque(job_.rows);
    const int64_t ahead = lesser(span_.ahead, job_.selection.runs.end() - end);
    return with_pointer(job_.selection.rows, [&](const auto* numbers) SEGOPS_INLINE_LAMBDA {
      const auto locate = [&](int64_t p, Row& row) SEGOPS_INLINE_LAMBDA {
        const uint64_t number = numbers[p];
        row = {reinterpret_cast<const T*>(base + number * pitch), base + numbers[p + ahead] * pitch, nullptr};
        if constexpr (kWeighting != Weighting::kNone) {
          if (entries.data) prefetch<1>(address(job_.weights + entries[p + ahead] * job_.weight_stride));
          row.weights = job_.weights + entries[p] * job_.weight_stride;
        }
        return __builtin_expect(number < limit, 1);
      };
      int64_t p = begin;
      if constexpr (kReadsAbreast) {
        for (Row rows[kRowsAbreast]; p + kRowsAbreast <= end; p += kRowsAbreast) {
          SEGOPS_UNROLL for (int i = 0; i < kRowsAbreast; ++i) {
            if (!locate(p + i, rows[i])) return false;
          }
          add_rows(sums, rows, ahead);
        }
      }
      for (Row rows[1]; p < end; ++p) {
        if (!locate(p, rows[0])) return false;
        add_rows(sums, rows, ahead);
      }
      return true;
    });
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
        add_rows(sums, {Row{row, address(row) + 1024, nullptr}}, true);
      }
    }
  }

  template <int kRows>
  SEGOPS_INLINE void add_rows(V (&sums)[kCount], const Row (&rows)[kRows], bool prefetches) const {
    constexpr int kBytes = kStride * sizeof(T);
    if constexpr (kInRegisters) {
      static_assert(kRows == 1);
      if (prefetches) {
        constexpr int kMostBytes = (kCount - Layout::kIsSkewed) * kBytes;
        const uintptr_t coming = opaque(rows[0].coming);
        prefetch_front<kMostBytes>(coming);
        if (kStride > 1) prefetch<1>(coming + (Layout::kIsSkewed ? kMostBytes : row_bytes_) - 1);
      }
      const T *front = opaque(rows[0].values),
              *back = kCount > 2 ? opaque(front + back_at_) : front + back_at_;
      each([&](int64_t k, int64_t at) SEGOPS_INLINE_LAMBDA {
        sums[k] = add(sums[k], get(place(k, front, back)), rows[0].weights, k, at);
      });
    } else {
      const auto add_value = [&](int64_t k, int64_t at) SEGOPS_INLINE_LAMBDA {
        V sum = sums[k];
        SEGOPS_UNROLL for (const Row& row : rows) sum = add(sum, get(row.values + at), row.weights, k, at);
        sums[k] = sum;
      };
      int64_t k = 0;
      for (; k + 2 < vectors_; k += 2) {
        SEGOPS_UNROLL for (const Row& row : rows) {
          if (prefetches) prefetch_front<2 * kBytes>(row.coming + k * kBytes);
        }
        add_value(k, k * kStride);
        add_value(k + 1, (k + 1) * kStride);
      }
      for (; k < vectors_; ++k) {
        const int64_t at = lesser(k * kStride, last_at_);
        SEGOPS_UNROLL for (const Row& row : rows) {
          if (prefetches) prefetch<kBytes>(row.coming + at * sizeof(T));
        }
        add_value(k, at);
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
  int64_t back_at_;
  int64_t row_bytes_;
  int64_t weight_at_[kWeighting == Weighting::kPerVector ? kCount : 1];
};

}  // namespace segops::cpu::SEGOPS_ISA
