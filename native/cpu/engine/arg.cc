// Maxima and minima together with the first row that holds each, in one pass over the data.
#include <algorithm>

#include "cpu/common/schedule.h"
#include "cpu/engine/finish.h"
#include "cpu/engine/reduce.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

constexpr int kArgVectors = 4;  // With as many vectors of places, they stay in registers.

template <class T>
struct Extremes {
  using A = Acc<T>;

  const T *data, *data_end;
  int64_t row_count, width;
  Selection selection;
  bool is_max;
  Finisher<T> finisher;
  int64_t* arg;

  // Whether a later value takes the place of the best so far. Of several NaNs, the first stays.
  template <class V>
  SEGOPS_INLINE auto beats(V value, V best) const {
    return (best == best) & ((is_max ? value <= best : value >= best) == 0);
  }

  // Searches positions [begin, end), at least one and at most a piece. Writes `count` best values from
  // `column` on, and their rows. Only a single vector may have more lanes than that.
  template <int kVectors>
  SEGOPS_INLINE void search_tile(int64_t begin, int64_t end, int64_t column, int64_t count, T* values,
                                 int64_t* rows) const {
    constexpr int64_t kAhead = 16;
    const Indices members = selection.rows;
    const int64_t last = selection.runs.end() - 1;
    const auto start_of = [&](int64_t p) SEGOPS_INLINE_LAMBDA { return data + members[p] * width + column; };
    const auto vector_of = [&](int64_t p, const T* from, int k) SEGOPS_INLINE_LAMBDA {
      if (k == 0 && members.data)
        prefetch<kVectors * kLanes<T> * sizeof(T)>(address(start_of(lesser(p + kAhead, last))));
      return kVectors == 1 ? load_within(from, data_end) : load(from + k * kLanes<T>);
    };
    Vec<T> best[kVectors];
    IntVec<T> place[kVectors] = {}, here{};
    SEGOPS_UNROLL for (int k = 0; k < kVectors; ++k) best[k] = vector_of(begin, start_of(begin), k);
    for (int64_t p = begin + 1; p < end; ++p) {
      const T* from = start_of(p);
      here += 1;
      SEGOPS_UNROLL for (int k = 0; k < kVectors; ++k) {
        const Vec<T> value = vector_of(p, from, k);
        const auto wins = beats(value, best[k]);
        best[k] = wins ? value : best[k];
        place[k] = wins ? here : place[k];
      }
    }
    LaneInt<T> places[kVectors * kLanes<T>];
    SEGOPS_UNROLL for (int k = 0; k < kVectors; ++k) {
      kVectors > 1 || count == kLanes<T> ? store(values + k * kLanes<T>, best[k])
                                         : store_first(values, best[k], count);
      write(places + k * kLanes<T>, place[k]);
    }
    for (int64_t c = 0; c < count; ++c) rows[c] = members[begin + places[c]];
  }

  // The same for a slice of the columns. `values` and `rows` point to whole rows.
  SEGOPS_NOINLINE void search(int64_t begin, int64_t end, const Schedule::Slice& slice, T* values,
                              int64_t* rows) const {
    constexpr int64_t kTile = kArgVectors * kLanes<T>;
    int64_t c = slice.begin;
    for (; c + kTile <= slice.end; c += kTile)
      search_tile<kArgVectors>(begin, end, c, kTile, values + c, rows + c);
    for (; c < slice.end; c += kLanes<T>) {
      search_tile<1>(begin, end, c, lesser<int64_t>(kLanes<T>, slice.end - c), values + c, rows + c);
    }
  }

  // Fills elements [first, last) of an empty segment, or lets `initial` into those of another.
  SEGOPS_NOINLINE void finish(int64_t first, int64_t last, bool is_empty) const {
    for (int64_t at = first; at < last; ++at) {
      if (is_empty || beats(load_one(finisher.initial + at), load_one(finisher.output + at))) {
        finisher.finish(at, 0, 0);
        arg[at] = row_count;
      }
    }
  }

  void run(Context& context) const {
    const Runs& runs = selection.runs;
    const Schedule schedule(runs, width, sizeof(T), 1024);
    const int64_t pieces = schedule.piece_count();
    T *const output = finisher.output, *const piece_values = context.scratch<T>(pieces * width);
    int64_t* const piece_rows = context.scratch<int64_t>(pieces * width);
    schedule.run(context, pieces + schedule.batches, [&](int64_t unit, const Schedule::Slice& slice) {
      if (unit < pieces) {
        const int64_t* bounds = schedule.pieces[unit].bounds;
        return search(bounds[0], bounds[1], slice, piece_values + unit * width, piece_rows + unit * width);
      }
      const int64_t last = schedule.first_segment(unit - pieces + 1);
      for (int64_t segment = schedule.first_segment(unit - pieces); segment < last; ++segment) {
        const int64_t length = runs.length(segment), at = segment * width;
        if (length > schedule.piece_rows) continue;
        if (length > 0)
          search(runs.offsets[segment], runs.offsets[segment + 1], slice, output + at, arg + at);
        if (length == 0 || finisher.include_initial) finish(at + slice.begin, at + slice.end, length == 0);
      }
    });
    for (const Schedule::LongSegment& whole : schedule.long_segments) {
      const int64_t at = whole.segment * width;
      for (int64_t c = 0; c < width; ++c) {
        int64_t best = whole.first_piece * width + c;
        for (int64_t next = best + width; next < whole.end_piece * width; next += width) {
          if (beats(load_one(piece_values + next), load_one(piece_values + best))) best = next;
        }
        output[at + c] = piece_values[best];
        arg[at + c] = piece_rows[best];
      }
      if (finisher.include_initial) finish(at, at + width, false);
    }
  }
};

template <class F>
void with_number_type(DType type, F&& f) {
  is_float(type) ? with_float_type(type, f) : with_index_type(type, f);
}

}  // namespace

void reduce_with_arg(Context& context, const ReducePlan& plan, const Selection& selection, void* output,
                     int64_t* arg) {
  const Tensor& data = plan.data;
  if (selection.runs.count == 0 || data.width() == 0) return;
  with_number_type(data.type, [&](auto element) {
    using T = decltype(element);
    const bool is_max = plan.reduction == Reduction::kMax;
    Extremes<T>{data.as<T>(),   data.as<T>() + data.elements(),
                data.rows(),    data.width(),
                selection,      is_max,
                {plan, output}, arg}
        .run(context);
  });
}

void find_first_elements(const Tensor& data, Indices ids, const void* output, int64_t count, int64_t* arg) {
  std::fill_n(arg, count, data.rows());
  with_number_type(data.type, [&](auto element) {
    using T = decltype(element);
    const T *const values = data.as<T>(), *const results = static_cast<const T*>(output);
    int64_t unused;  // Choosing where to write spares a branch that no processor could predict.
    for (int64_t row = data.rows(); row-- > 0;) {
      const int64_t id = ids[row];
      if (id < 0) continue;
      const Acc<T> value = load_one(values + row);
      int64_t* const targets[] = {&unused, arg + id};
      *targets[(value == load_one(results + id)) | (value != value)] = row;
    }
  });
}

}  // namespace segops::cpu::SEGOPS_ISA
