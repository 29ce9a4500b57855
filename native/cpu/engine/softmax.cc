// The non-finite cases need no code: a NaN, or inf - inf, reaches the sum and so every row.
#include "cpu/engine/softmax.h"

#include <memory>

#include "core/reducers.h"
#include "cpu/common/schedule.h"
#include "cpu/engine/reorder.h"
#include "cpu/exp.h"
#include "cpu/writer.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

constexpr int kSliceVectors = 16;

template <class T>
struct Tensors {
  const T *data, *data_end;
  T* output;
  int64_t width;
  Indices rows;
  int64_t last;  // The last position of any group.
};

// A walk presents a segment as steps of `vectors()` vectors each.

// A step is a slice of one row. kVectors is 0 for a row narrower than a vector.
template <class T, int kVectors>
struct AcrossColumns : Tensors<T> {
  static constexpr int kRowsPerStep = 1, kCapacity = greater(kVectors, 1);
  int64_t column, end_column;

  SEGOPS_INLINE int vectors() const {
    return kVectors > 1 ? static_cast<int>(ceil_div<int64_t>(end_column - column, kLanes<T>)) : 1;
  }
  SEGOPS_INLINE int64_t at(int64_t p, int k) const {
    return this->rows[p] * this->width +
           (kVectors ? lesser(column + k * kLanes<T>, end_column - kLanes<T>) : 0);
  }
  SEGOPS_INLINE void fetch_ahead(int64_t p, int k) const {
    const int64_t ahead = at(lesser(p + (kVectors > 1 ? 8 : 32), this->last), k);
    prefetch<kVectors == 1 || kVectors == 0 ? kLanes<T> * sizeof(T) : 1>(address(this->data + ahead));
    prefetch<kVectors == 0 ? kLanes<T> * sizeof(T) : 1>(address(this->output + ahead));
  }
  SEGOPS_INLINE Vec<T> get(int64_t p, int64_t, int k) const {
    return kVectors ? load(this->data + at(p, k)) : load_within(this->data + at(p, k), this->data_end);
  }
  SEGOPS_INLINE void put(int64_t p, int64_t, int k, Vec<T> values) const {
    kVectors ? store(this->output + at(p, k), values)
             : store_first(this->output + at(p, k), values, this->width);
  }
  template <class Reducer>
  static SEGOPS_INLINE Vec<T> gather_lanes(Vec<T> values) {
    return values;
  }
};

// With one column, a step is a vector's worth of rows, filled up with -inf.
template <class T>
struct AlongRows : Tensors<T> {
  static constexpr int kRowsPerStep = kLanes<T>, kCapacity = 1;
  int64_t column, end_column;

  SEGOPS_INLINE int vectors() const { return 1; }
  SEGOPS_INLINE void fetch_ahead(int64_t, int) const {}
  SEGOPS_INLINE Vec<T> get(int64_t p, int64_t end, int) const {
    const auto is_inside = lane_numbers<T>() < static_cast<LaneInt<T>>(lesser<int64_t>(end - p, kLanes<T>));
    return is_inside ? load_within(this->data + p, this->data_end) : splat<Vec<T>>(Max::start<Acc<T>>());
  }
  SEGOPS_INLINE void put(int64_t p, int64_t end, int, Vec<T> values) const {
    end - p >= kLanes<T> ? store(this->output + p, values) : store_first(this->output + p, values, end - p);
  }
  template <class Reducer>
  static SEGOPS_INLINE Vec<T> gather_lanes(Vec<T> values) {
    return across_lanes<Reducer, T>(values);
  }
};

template <class T, class Walk>
class Softmax {
 public:
  using A = Acc<T>;
  using V = Vec<T>;
  static constexpr int kStep = Walk::kRowsPerStep;

  // Per column of a slice: the greatest value, and the sum of exp(value - peak).
  struct Statistics {
    A peak[Walk::kCapacity * kLanes<T>];
    double sum[Walk::kCapacity * kLanes<T>];
  };

  explicit Softmax(const Walk& walk) : walk_(walk) {}

  void batch(const int64_t* offsets, int64_t first, int64_t last, int64_t piece_rows) const {
    const Softmax local(walk_);  // A copy, which stores to the output cannot be taken to change.
    const std::unique_ptr<V[]> kept(new V[kBlockRows * Walk::kCapacity]);
    for (int64_t segment = first; segment < last; ++segment) {
      const int64_t begin = offsets[segment], end = offsets[segment + 1];
      if (end - begin <= kBlockRows) {
        local.short_segment(begin, end, kept.get());
      } else if (end - begin <= piece_rows) {
        write_long(begin, end, measure(begin, end));
      }
    }
  }

  SEGOPS_NOINLINE Statistics measure(int64_t begin, int64_t end) const {
    Statistics total{};
    V peaks[Walk::kCapacity], sums[Walk::kCapacity];
    find_peaks(peaks, begin, end, [](V) {});
    for (int k = 0; k < walk_.vectors(); ++k) {
      write(total.peak + k * kLanes<T>, peaks[k]);
      peaks[k] = peaks[k] == Max::start<A>() ? V{} : peaks[k];  // A piece of only -inf adds nothing.
    }
    for (int64_t block = begin; block < end; block += kBlockRows) {
      std::fill_n(sums, walk_.vectors(), V{});
      each(block, lesser(block + kBlockRows, end),
           [&](int64_t p, int k) { sums[k] += exp_nonpositive<A>(walk_.get(p, end, k) - peaks[k]); });
      for (int k = 0; k < walk_.vectors(); ++k) {
        const V sum = Walk::template gather_lanes<Sum>(sums[k]);
        for (int lane = 0; lane < kLanes<T>; ++lane) total.sum[k * kLanes<T> + lane] += sum[lane];
      }
    }
    return total;
  }

  Statistics merge(const Statistics* pieces, int64_t count, int64_t stride) const {
    Statistics total{};
    for (int c = 0; c < walk_.vectors() * kLanes<T>; ++c) {
      A peak = Max::start<A>();
      for (int64_t i = 0; i < count; ++i) peak = Peak::combine(peak, pieces[i * stride].peak[c]);
      for (int64_t i = 0; i < count; ++i) {
        total.sum[c] += pieces[i * stride].sum[c] * std::exp(double{pieces[i * stride].peak[c]} - peak);
      }
      total.peak[c] = peak;
    }
    return total;
  }

  SEGOPS_NOINLINE void write_long(int64_t begin, int64_t end, const Statistics& total) const {
    V peaks[Walk::kCapacity], scales[Walk::kCapacity];
    for (int k = 0; k < walk_.vectors(); ++k) {
      peaks[k] = read<V>(total.peak + k * kLanes<T>);
      A inverses[kLanes<T>];
      for (int lane = 0; lane < kLanes<T>; ++lane)
        inverses[lane] = static_cast<A>(1 / total.sum[k * kLanes<T> + lane]);
      scales[k] = read<V>(inverses);
    }
    const Softmax local(walk_);
    local.each(begin, end, [&](int64_t p, int k) {
      local.walk_.fetch_ahead(p, k);
      local.walk_.put(p, end, k, exp_nonpositive<A>(local.walk_.get(p, end, k) - peaks[k]) * scales[k]);
    });
  }

 private:
  template <class F>
  SEGOPS_INLINE void each(int64_t begin, int64_t end, F&& f) const {
    const int vectors = walk_.vectors();
    for (int64_t p = begin; p < end; p += kStep) {
      for (int k = 0; k < vectors; ++k) f(p, k);
    }
  }

  template <class Keep>
  SEGOPS_INLINE void find_peaks(V* peaks, int64_t begin, int64_t end, Keep&& keep) const {
    for (int k = 0; k < walk_.vectors(); ++k) peaks[k] = splat<V>(Max::start<A>());
    each(begin, end, [&](int64_t p, int k) {
      walk_.fetch_ahead(p, k);
      const V values = walk_.get(p, end, k);
      keep(values);
      peaks[k] = Peak::combine(peaks[k], values);
    });
    for (int k = 0; k < walk_.vectors(); ++k) peaks[k] = Walk::template gather_lanes<Peak>(peaks[k]);
  }

  // Reads the rows once, and takes each exponential once.
  SEGOPS_INLINE void short_segment(int64_t begin, int64_t end, V* kept) const {
    if (begin == end) return;
    V peaks[Walk::kCapacity], sums[Walk::kCapacity];
    V* next = kept;
    find_peaks(peaks, begin, end, [&](V values) { *next++ = values; });
    for (int k = 0; k < walk_.vectors(); ++k) sums[k] = V{};
    next = kept;
    each(begin, end, [&](int64_t, int k) {
      *next = exp_nonpositive<A>(*next - peaks[k]);
      sums[k] += *next++;
    });
    for (int k = 0; k < walk_.vectors(); ++k) sums[k] = 1 / Walk::template gather_lanes<Sum>(sums[k]);
    next = kept;
    each(begin, end, [&](int64_t p, int k) { walk_.put(p, end, k, *next++ * sums[k]); });
  }

  const Walk walk_;
};

template <class T, class Walk>
void run_walk(Context& context, const Tensors<T>& tensors, const Runs& runs) {
  using Kernel = Softmax<T, Walk>;
  const Schedule schedule(runs, tensors.width, 4 * sizeof(T), kSliceVectors * kLanes<T>);
  const int64_t pieces = schedule.piece_count(), slices = schedule.slices();
  auto* statistics = context.scratch<typename Kernel::Statistics>(pieces * slices);
  const auto kernel_of = [&](const Schedule::Slice& slice) {
    return Kernel(Walk{tensors, slice.begin, slice.end});
  };

  schedule.run(context, pieces + schedule.batches, [&](int64_t unit, const Schedule::Slice& slice) {
    if (unit >= pieces) {
      return kernel_of(slice).batch(runs.offsets, schedule.first_segment(unit - pieces),
                                    schedule.first_segment(unit - pieces + 1), schedule.piece_rows);
    }
    const int64_t* bounds = schedule.pieces[unit].bounds;
    statistics[unit * slices + slice.number] = kernel_of(slice).measure(bounds[0], bounds[1]);
  });
  // A long segment's statistics replace those of its first piece.
  schedule.run(context, schedule.long_segments.size(), [&](int64_t unit, const Schedule::Slice& slice) {
    const Schedule::LongSegment& whole = schedule.long_segments[unit];
    auto* first = statistics + whole.first_piece * slices + slice.number;
    *first = kernel_of(slice).merge(first, whole.end_piece - whole.first_piece, slices);
  });
  schedule.run(context, pieces, [&](int64_t unit, const Schedule::Slice& slice) {
    const Schedule::Piece& piece = schedule.pieces[unit];
    const int64_t first_piece = schedule.long_segments[piece.owner].first_piece;
    kernel_of(slice).write_long(piece.bounds[0], piece.bounds[1],
                                statistics[first_piece * slices + slice.number]);
  });
}

// Elements of one column are brought into grouped order, so that vectors can run along them.
template <class T>
void run_scattered_column(Context& context, const Tensors<T>& tensors, const Runs& runs) {
  const int64_t size = runs.end();
  T *const grouped = context.scratch<T>(size), *const output = tensors.output;
  each_in_order(context, tensors.data, tensors.rows, size,
                [grouped, data = tensors.data](int64_t p, int64_t row) { grouped[p] = data[row]; });
  // The output serves as the second buffer.
  run_walk<T, AlongRows<T>>(context, {grouped, grouped + size, output, 1, {}, size - 1}, runs);
  copy_bytes(context, grouped, output, size * sizeof(T));
  each_in_order(context, output, tensors.rows, size,
                [=](int64_t p, int64_t row) { output[row] = grouped[p]; });
}

// Every slice of the columns walks all the runs, so these should not outnumber the rows.
Runs without_most_empty(Context& context, const Runs& runs) {
  const int64_t rows = runs.end() - runs.begin();
  if (runs.count <= rows) return runs;
  int64_t* offsets = context.scratch<int64_t>(rows + 1);
  return {offsets, std::unique_copy(runs.offsets, runs.offsets + runs.count + 1, offsets) - offsets - 1};
}

}  // namespace

void softmax(Context& context, const Tensor& data, const Groups& groups, void* output) {
  const int64_t width = data.width();
  if (width == 0 || groups.runs.begin() == groups.runs.end()) return;
  const Runs runs = without_most_empty(context, groups.runs);
  with_float_type(data.type, [&](auto element) {
    using T = decltype(element);
    const Tensors<T> tensors{
        data.as<T>(),  data.as<T>() + data.elements(), static_cast<T*>(output), width, groups.members,
        runs.end() - 1};
    if (width > kLanes<T>) return run_walk<T, AcrossColumns<T, kSliceVectors>>(context, tensors, runs);
    if (width == kLanes<T>) return run_walk<T, AcrossColumns<T, 1>>(context, tensors, runs);
    if (width > 1) return run_walk<T, AcrossColumns<T, 0>>(context, tensors, runs);
    if (groups.members.data) return run_scattered_column(context, tensors, runs);
    run_walk<T, AlongRows<T>>(context, tensors, runs);
  });
}

}  // namespace segops::cpu::SEGOPS_ISA
