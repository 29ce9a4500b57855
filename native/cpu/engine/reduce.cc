#include "cpu/engine/reduce.h"

#include "cpu/common/schedule.h"
#include "cpu/engine/tile.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

constexpr int64_t kSliceColumns = 4096;
// Rows that need several tiles are taken this many at a time, so that they stay in the cache in between.
constexpr int64_t kRowsPerPass = 16;

template <class T, class Reducer>
class Engine {
 public:
  Engine(Context& context, const ReducePlan& plan, const Selection& selection, const Schedule& schedule,
         void* output)
      : job_{plan.data.as<T>(),
             plan.data.as<T>() + plan.data.elements(),
             plan.data.width(),
             selection,
             nullptr,
             nullptr,
             plan.weights.stride,
             nullptr,
             {plan, output},
             schedule.piece_rows} {
    if (const Tensor* weights = plan.weights.tensor) {
      job_.weights = weights->as<T>();
      job_.weights_end = job_.weights + weights->elements();
      weighting_ = plan.weights.stride == 1 ? Weighting::kPerVector : map_weights(context, plan);
    }
  }

  void run(Context& context, const Schedule& schedule) const {
    const Runs& runs = job_.selection.runs;
    const int64_t width = job_.width, pieces = schedule.piece_count();
    Wide<T>* partials = context.scratch<Wide<T>>(pieces * width);
    schedule.run(context, pieces + schedule.batches, [&](int64_t unit, const Schedule::Slice& slice) {
      const int64_t column = slice.begin, end_column = slice.end;
      if (unit < pieces)
        return run_span({schedule.pieces[unit].bounds, 0, 1, partials + unit * width}, column, end_column);
      const int64_t last = schedule.first_segment(unit - pieces + 1);
      for (int64_t first = schedule.first_segment(unit - pieces), next; first < last; first = next) {
        next = end_column - column <= tile_columns() ? last : first + 1;
        while (next < last && runs.offsets[next] - runs.offsets[first] + next - first < kRowsPerPass) ++next;
        run_span({runs.offsets, first, next, nullptr}, column, end_column);
      }
    });

    for (const Schedule::LongSegment& whole : schedule.long_segments) {
      Wide<T>* totals = partials + whole.first_piece * width;
      for (int64_t piece = whole.first_piece + 1; piece < whole.end_piece; ++piece) {
        for (int64_t c = 0; c < width; ++c)
          totals[c] = Reducer::combine(totals[c], partials[piece * width + c]);
      }
      for (int64_t c = 0; c < width; ++c) {
        job_.finisher.finish(whole.segment * width + c, totals[c], runs.length(whole.segment));
      }
    }
  }

 private:
  // A vector has one weight if weights change only at multiples of its size, and tiles start at those.
  Weighting map_weights(Context& context, const ReducePlan& plan) {
    int64_t* map = context.scratch<int64_t>(job_.width);
    bool is_per_vector = job_.width % kLanes<T> == 0 && job_.width <= kSliceColumns;
    for (int64_t c = 0; c < job_.width; ++c) {
      map[c] = weight_of_column(plan, c);
      is_per_vector &= map[c] == map[c - c % kLanes<T>];
    }
    job_.weight_of_column = map;
    return is_per_vector ? Weighting::kPerVector : Weighting::kPerLane;
  }

  int64_t tile_columns() const { return (weighting_ == Weighting::kPerLane ? 1 : kMostVectors) * kLanes<T>; }

  void run_span(const Span<T>& span, int64_t column, int64_t end_column) const {
    for (; column < end_column; column += tile_columns()) {
      if constexpr (std::is_floating_point_v<Acc<T>>) {
        if (weighting_ == Weighting::kPerLane) {
          run_tile<Weighting::kPerLane>(span, column, end_column);
          continue;
        }
        if (weighting_ == Weighting::kPerVector) {
          run_tile<Weighting::kPerVector>(span, column, end_column);
          continue;
        }
      }
      run_tile<Weighting::kNone>(span, column, end_column);
    }
  }

  template <Weighting kWeighting>
  void run_tile(const Span<T>& span, int64_t column, int64_t end_column) const {
    const auto run_as = [&](auto layout) {
      Tile<T, Reducer, decltype(layout), kWeighting>::run(job_, span, column, end_column);
    };
    if constexpr (kWeighting != Weighting::kPerLane) {
      const int64_t vectors = ceil_div<int64_t>(end_column - column, kLanes<T>);
      if (job_.width == 1) return run_as(Single<T>{});
      if (vectors > 4) return run_as(Whole<T, 8>{});
      if (vectors > 2) return run_as(Whole<T, 4>{});
      if (vectors > 1) return run_as(Whole<T, 2>{});
    }
    return job_.width < kLanes<T> ? run_as(Partial<T>{}) : run_as(Whole<T, 1>{});
  }

  Job<T, Reducer> job_;
  Weighting weighting_ = Weighting::kNone;
};

}  // namespace

void reduce(Context& context, const ReducePlan& plan, const Selection& selection, void* output) {
  if (selection.runs.count == 0 || plan.data.width() == 0) return;
  const Schedule schedule(selection.runs, plan.data.width(), size_of(plan.data.type), kSliceColumns);
  with_reducer(plan.data.type, plan.reduction, [&](auto element, auto reducer) {
    Engine<decltype(element), decltype(reducer)>(context, plan, selection, schedule, output)
        .run(context, schedule);
  });
}

}  // namespace segops::cpu::SEGOPS_ISA
