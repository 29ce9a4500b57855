// The inner loops of the reduction: a tile of columns is accumulated over each segment's rows.
#pragma once

#include <algorithm>

#include "cpu/engine/finish.h"
#include "cpu/engine/layouts.h"
#include "cpu/engine/reduce.h"
#include "cpu/simd.h"
#include "cpu/writer.h"

namespace segops::cpu::SEGOPS_ISA {

// Wide rows are read this many side by side, so that the processor's own prefetcher follows them all at once.
inline constexpr int kInterleavedRows = 4;

// With one weight per row, they lie in the order of the positions. Otherwise an entry has a row of them.
// A tile for kPerLane serves the other weights too.
enum class Weighting { kNone, kPerRow, kPerVector, kPerLane };

// Columns [column, end_column) of segments [first, last) of `offsets`.
template <class T>
struct Span {
  const int64_t* offsets;
  int64_t first, last;
  int64_t column, end_column;
  int64_t ahead;  // How many rows ahead to prefetch, if any, and half as many as the far row is.
  // If the segments are blocks of a long one, their results go here, unfinished, with a vector to spare.
  Acc<T>* blocks = nullptr;
  int64_t block_columns = 0;
};

template <class T>
struct Job;

template <class T>
using TileFunction = int64_t (*)(const Job<T>&, const Span<T>&);

template <class T>
struct Job {
  Finisher<T> finisher;
  Selection selection;
  const T *data, *data_end;
  int64_t rows, width;
  const Tail<T>* tail;
  bool streaming = false;  // Only if rows are whole cache lines.
  const T *weights = nullptr, *weights_end = nullptr;
  Weighting weighting = Weighting::kNone;
  int64_t weight_stride = 0;
  const int64_t* weight_of_column = nullptr;
  TileFunction<T> run_pass = nullptr;  // If rows are taken in passes of `pass_columns`.
  int64_t pass_columns = 0;
};

inline constexpr int64_t kBadRow = -1;

template <class T, class Reducer, class Layout, Weighting kWeighting>
class Tile {
 public:
  // Returns the first segment that is longer than a block, having done those before it, or `span.last`.
  // Returns kBadRow at a row that is out of range.
  static int64_t run(const Job<T>& job, const Span<T>& span) {
    const Tile tile(job, span);
    const Span<T>& own = tile.span_;
    // No prefetch goes out between one segment's last row and the next one's first, so this is kept short.
    for (int64_t segment = own.first; segment < own.last; ++segment) {
      const int64_t begin = own.offsets[segment], end = own.offsets[segment + 1];
      if (__builtin_expect(end - begin > kBlockRows, 0)) return segment;
      const V start =
          splat<V>(begin == end ? tile.job_.finisher.empty_value : tile.reducer().template start<Acc<T>>());
      V sums[kCount];
      tile.each([&](int64_t k, int64_t) SEGOPS_INLINE_LAMBDA { sums[k] = start; });
      const Indices rows = tile.job_.selection.rows;
      if (kWeighting == Weighting::kNone && !rows.data) {
        if constexpr (kWeighting == Weighting::kNone) tile.accumulate_adjacent(sums, begin, end);
      } else if constexpr (kIsGeneric || (!kInRegisters && kWeighting != Weighting::kPerLane)) {
        // A loop per type of index would gain these little.
        if (!tile.accumulate(sums, rows, begin, end)) return kBadRow;
      } else if (!(rows.wide ? tile.accumulate(sums, static_cast<const int64_t*>(rows.data), begin, end)
                             : tile.accumulate(sums, static_cast<const int32_t*>(rows.data), begin, end))) {
        return kBadRow;
      }
      tile.finish(sums, segment, end - begin);
    }
    return own.last;
  }

 private:
  using V = typename Layout::V;
  static constexpr int kCount = Layout::kCount, kStride = Layout::kStride;
  static constexpr bool kIsGeneric = std::is_same_v<Reducer, AnyReducer>;
  static constexpr bool kInRegisters = kCount * kStride < kTileColumns;
  static constexpr bool kIsPartial = std::is_same_v<Layout, Partial<T>>;
  static constexpr int kFront = Layout::kIsUnaligned ? 1 : (kCount + 1) / 2;
  // Only where memory sets the pace. With narrow vectors, converting half types does.
  static constexpr bool kInterleavesRows = !kInRegisters && kWeighting != Weighting::kPerLane &&
                                           std::is_same_v<Acc<T>, float> &&
                                           (sizeof(T) == 4 || kVectorBytes > 16);

  struct Row {
    const T* values;
    // The rows to prefetch. They have not been checked yet, and may be anywhere. Of the far one only the
    // start is asked for: that finds its page, and more requests meanwhile would only crowd out other rows'.
    uintptr_t near = 0, far = 0;
    const T* weights = nullptr;
  };

  SEGOPS_INLINE Tile(const Job<T>& job, const Span<T>& span)
      : job_(job),
        span_(span),
        base_(address(job.data) + span.column * sizeof(T)),  // Empty data may be null.
        last_position_(job.selection.runs.end()),
        last_at_(greater<int64_t>(span.end_column - span.column - kStride, 0)),
        vectors_(ceil_div<int64_t>(last_at_, kStride) + 1),
        back_at_(Layout::kIsUnaligned ? -address(job.data) / sizeof(T) % kStride
                                      : last_at_ - greater(kCount - 1 - kFront, 0) * kStride),
        row_bytes_((span.end_column - span.column) * sizeof(T)) {
    if constexpr (kWeighting == Weighting::kPerVector) {
      each([&](int64_t k, int64_t at)
               SEGOPS_INLINE_LAMBDA { weight_at_[k] = job.weight_of_column[span.column + at]; });
    }
  }

  // Where value k lies in a row, given where the row's first and its kFront-th value do.
  template <class At>
  static SEGOPS_INLINE At place(int k, At front, At back) {
    if (Layout::kIsUnaligned && k == kCount - 1) return front + (kCount - 2) * kStride;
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

  SEGOPS_INLINE Reducer reducer() const {
    if constexpr (kIsGeneric) {
      return job_.finisher.reducer;
    } else {
      return {};
    }
  }

  SEGOPS_INLINE void finish(V (&sums)[kCount], int64_t segment, int64_t count) const {
    if (__builtin_expect(span_.blocks != nullptr, 0)) {
      Acc<T>* const block = span_.blocks + segment * span_.block_columns;
      return each([&](int64_t k, int64_t at) SEGOPS_INLINE_LAMBDA { write(block + at, sums[k]); });
    }
    const Finisher<T>& finisher = job_.finisher;
    const int64_t first = segment * job_.width + span_.column;
    if (finisher.initial && (finisher.include_initial || count == 0)) {
      const T* initial_end = finisher.initial + job_.selection.runs.count * job_.width;
      each([&](int64_t k, int64_t at) SEGOPS_INLINE_LAMBDA {
        const V start = Layout::get(finisher.initial + first + at, initial_end);
        sums[k] = count ? reducer().combine(start, sums[k]) : start;
      });
    }
    if constexpr ((kIsGeneric || std::is_same_v<Reducer, Sum>) && std::is_floating_point_v<Acc<T>>) {
      const auto divisor = static_cast<Acc<T>>(count + finisher.include_initial);
      if (finisher.is_mean && count)
        each([&](int64_t k, int64_t) SEGOPS_INLINE_LAMBDA { sums[k] /= divisor; });
    }
    T* const output = finisher.output + first;
    if constexpr (std::is_same_v<T, Acc<T>> && kCount * sizeof(V) >= kLineBytes && !Layout::kIsUnaligned) {
      if (job_.streaming)
        return each([&](int64_t k, int64_t at) SEGOPS_INLINE_LAMBDA {
          if (!kInRegisters || k < kFront || at >= kFront * kStride)
            stream(output + at, bit_cast<Floats>(sums[k]));
        });
    }
    each([&](int64_t k, int64_t at) SEGOPS_INLINE_LAMBDA { Layout::put(output + at, sums[k], job_.width); });
  }

  template <class I>
  static SEGOPS_INLINE const I* advanced(const I* numbers, int64_t by) {
    return opaque(numbers + by);
  }
  static SEGOPS_INLINE Indices advanced(Indices numbers, int64_t by) {
    return with_pointer(numbers, [=](const auto* typed) { return Indices(typed + by); });
  }

  // Memory drops prefetches when it is busy, and then the loads that the processor can see ahead must
  // overlap by themselves. So every instruction saved in this loop counts.
  template <class Numbers>
  SEGOPS_INLINE bool accumulate(V (&sums)[kCount], Numbers numbers, int64_t begin, int64_t end) const {
    const Indices entries = job_.selection.entries;
    const uint64_t pitch = kStride == 1 ? sizeof(T) : opaque(job_.width * sizeof(T));
    const uint64_t base = opaque(base_), limit = opaque(kIsPartial ? job_.tail->first_row : job_.rows);
    const int64_t ahead = lesser(span_.ahead, (last_position_ - end) >> 1);
    const Numbers near = advanced(numbers, ahead), far = advanced(numbers, 2 * ahead);
    const auto locate = [&](int64_t p, Row& row) SEGOPS_INLINE_LAMBDA {
      const uint64_t number = numbers[p];
      row = {reinterpret_cast<const T*>(base + number * pitch), base + near[p] * pitch,
             base + far[p] * pitch};
      if constexpr (kWeighting == Weighting::kPerRow) {
        row.weights = job_.weights + p;
      } else if constexpr (kWeighting != Weighting::kNone) {
        if (entries.data) prefetch<1>(address(job_.weights + entries[p + 2 * ahead] * job_.weight_stride));
        row.weights = job_.weights + entries[p] * job_.weight_stride;
      }
      if (__builtin_expect(number < limit, 1)) return true;
      if (!kIsPartial || number >= static_cast<uint64_t>(job_.rows)) return false;
      row.values = job_.tail->values + (number - limit) * job_.width;
      return true;
    };
    int64_t p = begin;
    if constexpr (kInterleavesRows) {
      for (Row rows[kInterleavedRows]; p + kInterleavedRows <= end; p += kInterleavedRows) {
        SEGOPS_UNROLL for (int i = 0; i < kInterleavedRows; ++i) {
          if (!locate(p + i, rows[i])) return false;
        }
        add_rows(sums, rows, ahead);
      }
    }
    if constexpr (kStride == 1) {
      // So few instructions that the processor sees far enough ahead without prefetches.
      for (Row rows[1]; p + 4 <= end; p += 4) {
        SEGOPS_UNROLL for (int i = 0; i < 4; ++i) {
          if (!locate(p + i, rows[0])) return false;
          add_rows(sums, rows, false);
        }
      }
    }
    const bool prefetches = kStride > 1 && (kCount <= 3 || ahead);  // Narrow rows spare the branch.
    for (Row rows[1]; p < end; ++p) {
      if (!locate(p, rows[0])) return false;
      add_rows(sums, rows, prefetches);
    }
    return true;
  }

  SEGOPS_INLINE void accumulate_adjacent(V (&sums)[kCount], int64_t begin, int64_t end) const {
    const int64_t width = job_.width;
    const T* row = reinterpret_cast<const T*>(base_) + begin * width;
    if constexpr (kStride == 1) {
      // One column: the vector runs along the rows.
      const Vec<T> start = splat<Vec<T>>(reducer().template start<Acc<T>>());
      Vec<T> lanes = start;
      int64_t count = end - begin;
      for (; count > kLanes<T>; count -= kLanes<T>, row += kLanes<T>)
        lanes = reducer().combine(lanes, load(row));
      if (count == 0) return;
      const auto is_inside = lane_numbers<T>() < static_cast<LaneInt<T>>(count);
      lanes = reducer().combine(lanes, is_inside ? load_within(row, job_.data_end) : start);
      sums[0] = across_lanes<Reducer, T>(lanes, reducer())[0];
    } else {
      const int64_t ahead = span_.ahead * width * sizeof(T);
      const int64_t in_place = kIsPartial ? lesser(end, job_.tail->first_row) : end;
      int64_t p = begin;
      for (; p < in_place; ++p, row += width)
        add_rows(sums, {Row{row, address(row) + ahead, address(row) + ahead}}, !kIsPartial && ahead);
      for (; kIsPartial && p < end; ++p)
        add_rows(sums, {Row{job_.tail->values + (p - job_.tail->first_row) * width}}, false);
    }
  }

  template <int kRows>
  SEGOPS_INLINE void add_rows(V (&sums)[kCount], const Row (&rows)[kRows], bool prefetches) const {
    constexpr int kBytes = kStride * sizeof(T);
    SEGOPS_UNROLL for (const Row& row : rows) {
      if (prefetches) prefetch<1>(row.far);
    }
    if constexpr (kInRegisters) {
      static_assert(kRows == 1);
      if (prefetches) {
        constexpr int kMostBytes = (kCount - Layout::kIsUnaligned) * kBytes;
        const uintptr_t near = kMostBytes > kLineBytes ? opaque(rows[0].near) : rows[0].near;
        prefetch_front<kMostBytes - kLineBytes>(near + kLineBytes);
        prefetch<1>(near + (Layout::kIsUnaligned || kCount == 1 ? kMostBytes : row_bytes_) - 1);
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
          if (prefetches) prefetch_front<2 * kBytes>(row.near + k * kBytes);
        }
        add_value(k, k * kStride);
        add_value(k + 1, (k + 1) * kStride);
      }
      for (; k < vectors_; ++k) {
        const int64_t at = lesser(k * kStride, last_at_);
        SEGOPS_UNROLL for (const Row& row : rows) {
          if (prefetches) prefetch<kBytes>(row.near + at * sizeof(T));
        }
        add_value(k, at);
      }
    }
  }

  static SEGOPS_INLINE V get(const T* from) {
    if constexpr (kStride == 1) {
      return load_one(from);
    } else {
      return load(from);
    }
  }

  SEGOPS_INLINE V add(V sum, V values, [[maybe_unused]] const T* weights, [[maybe_unused]] int64_t k,
                      [[maybe_unused]] int64_t at) const {
    if constexpr (kWeighting == Weighting::kNone) {
      return reducer().combine(sum, values);
    } else {
      const V factors = factors_of(weights, k, span_.column + at);
      return std::is_same_v<Reducer, Sum> ? multiply_add(values, factors, sum)
                                          : reducer().combine(sum, values * factors);
    }
  }

  SEGOPS_INLINE V factors_of(const T* weights, [[maybe_unused]] int64_t k,
                             [[maybe_unused]] int64_t column) const {
    if constexpr (kWeighting == Weighting::kPerRow) {
      return splat<V>(load_one(weights));
    } else if constexpr (kWeighting == Weighting::kPerVector) {
      return splat<V>(load_one(weights + weight_at_[k]));
    } else {
      if (job_.weight_stride == job_.width) return Layout::get(weights + column, job_.weights_end);
      if (job_.weighting == Weighting::kPerRow) return splat<V>(load_one(weights));
      if (job_.weighting == Weighting::kPerVector)
        return splat<V>(load_one(weights + job_.weight_of_column[column]));
      V factors{};
      SEGOPS_UNROLL for (int lane = 0; lane < kStride; ++lane) {
        factors[lane] = load_one(weights + job_.weight_of_column[lesser(column + lane, job_.width - 1)]);
      }
      return factors;
    }
  }

  // Copies, which stores to the output cannot be taken to change.
  const Job<T> job_;
  const Span<T> span_;
  uintptr_t base_;
  int64_t last_position_;
  int64_t last_at_;
  int64_t vectors_;
  int64_t back_at_;
  int64_t row_bytes_;
  int64_t weight_at_[kWeighting == Weighting::kPerVector ? kCount : 1];
};

}  // namespace segops::cpu::SEGOPS_ISA
