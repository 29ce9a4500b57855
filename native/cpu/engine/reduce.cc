#include "cpu/engine/reduce.h"

#include "cpu/common/schedule.h"
#include "cpu/engine/choose_tile.h"
#include "cpu/engine/reorder.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

template <class T>
void add_weights(Context& context, const ReducePlan& plan, Job<T>& job) {
  job.weights = plan.weights.tensor->as<T>();
  job.weight_stride = plan.weights.stride;
  if (job.weight_stride == 1) {
    job.weights = reorder(context, job.weights, job.selection.entries, job.selection.runs.end());
    job.weights_end = job.weights + job.selection.runs.end();
    job.selection.entries = {};
    job.weighting = Weighting::kPerRow;
    return;
  }
  job.weights_end = job.weights + plan.weights.tensor->elements();
  // A vector has one weight if weights change only at multiples of its size, and vectors start at those.
  bool is_per_vector = job.width % kLanes<T> == 0 && job.width <= kTileColumns;
  int64_t* map = context.scratch<int64_t>(job.width);
  for (int64_t c = 0; c < job.width; ++c) {
    map[c] = weight_of_column(plan, c);
    is_per_vector &= map[c] == map[c - c % kLanes<T>];
  }
  job.weight_of_column = map;
  job.weighting = is_per_vector ? Weighting::kPerVector : Weighting::kPerLane;
}

// Combines positions [begin, end) into `totals` a block at a time, for the columns of `span`.
template <class T>
bool reduce_long(TileFunction<T> run_tile, const Job<T>& job, Span<T> span, int64_t begin, int64_t end,
                 Wide<T>* totals) {
  constexpr int64_t kMostBlocks = 32;
  const int64_t columns = span.end_column - span.column;
  int64_t bounds[kMostBlocks + 1];
  Acc<T> blocks[kTileColumns + kLanes<T>];
  span = {bounds, 0, 0, span.column, span.end_column, span.ahead, blocks, columns};
  std::fill_n(totals, columns, job.finisher.reducer.template start<Wide<T>>());
  while (begin < end) {
    bounds[span.last = 0] = begin;
    while (begin < end && span.last < kMostBlocks && (span.last + 1) * columns <= kTileColumns)
      bounds[++span.last] = begin = lesser(begin + kBlockRows, end);
    if (run_tile(job, span) == kBadRow) return false;
    for (int64_t b = 0; b < span.last; ++b)
      fold<T>(job.finisher.reducer, totals, blocks + b * columns, columns);
  }
  return true;
}

// Finishes all the segments of `span` that are no longer than a piece.
template <class T>
bool reduce_batch(TileFunction<T> run_tile, const Job<T>& job, Span<T> span, int64_t piece_rows) {
  for (; span.first < span.last; ++span.first) {
    if (job.selection.runs.length(span.first) <= kBlockRows) span.first = run_tile(job, span);
    if (span.first == kBadRow || span.first == span.last) break;
    const int64_t begin = span.offsets[span.first], end = span.offsets[span.first + 1];
    if (end - begin > piece_rows) continue;
    Wide<T> totals[kTileColumns];
    if (!reduce_long(run_tile, job, span, begin, end, totals)) return false;
    finish_row(job.finisher, span.first * job.width + span.column, totals, span.end_column - span.column,
               end - begin);
  }
  return span.first != kBadRow;
}

template <class T>
bool reduce_as(Context& context, const ReducePlan& plan, const Selection& selection, void* output,
               TileFunction<T> choose(Job<T>&)) {
  const Runs& runs = selection.runs;
  const int64_t width = plan.data.width(), row_bytes = width * sizeof(T);
  const Schedule schedule(runs, width, sizeof(T), kTileColumns);
  const T* data = plan.data.as<T>();
  const Tail<T> tail(data, plan.data.rows(), width);
  Job<T> job{{plan, output}, selection, data, data + plan.data.elements(), plan.data.rows(), width, &tail};
  job.streaming =
      should_stream(output, runs.count * row_bytes) && row_bytes % kLineBytes == 0 && width <= kTileColumns;
  if constexpr (std::is_floating_point_v<Acc<T>>) {
    if (plan.weights.tensor) add_weights(context, plan, job);
  }
  const TileFunction<T> run_tile = choose(job);

  const int64_t pieces = schedule.piece_count();
  Wide<T>* partials = context.scratch<Wide<T>>(pieces * width);
  std::atomic<bool> is_valid = true;
  schedule.run(context, pieces + schedule.batches, [&](int64_t unit, const Schedule::Slice& slice) {
    const auto span_of = [&](const int64_t* offsets, int64_t first, int64_t last) {
      const int64_t ahead = prefetch_distance(selection.rows, offsets[first], offsets[last], row_bytes);
      return Span<T>{offsets, first, last, slice.begin, slice.end, ahead};
    };
    if (unit < pieces) {
      const int64_t* bounds = schedule.pieces[unit].bounds;
      Wide<T>* totals = partials + unit * width + slice.begin;
      if (!reduce_long(run_tile, job, span_of(bounds, 0, 1), bounds[0], bounds[1], totals)) is_valid = false;
      return;
    }
    const Span<T> batch = span_of(runs.offsets, schedule.first_segment(unit - pieces),
                                  schedule.first_segment(unit - pieces + 1));
    if (!reduce_batch(run_tile, job, batch, schedule.piece_rows)) is_valid = false;
    if (job.streaming) finish_streaming();
  });
  if (!is_valid) return false;

  for (const Schedule::LongSegment& whole : schedule.long_segments) {
    Wide<T>* totals = partials + whole.first_piece * width;
    for (int64_t piece = whole.first_piece + 1; piece < whole.end_piece; ++piece)
      fold<Wide<T>>(job.finisher.reducer, totals, partials + piece * width, width);
    finish_row(job.finisher, whole.segment * width, totals, width, runs.length(whole.segment));
  }
  return true;
}

}  // namespace

bool reduce(Context& context, const ReducePlan& plan, const Selection& selection, void* output) {
  if (selection.runs.count == 0 || plan.data.width() == 0)
    return selection.runs.begin() == selection.runs.end();
  bool is_done = false;
  with_reducer(plan.data.type, plan.reduction, [&](auto element, auto reducer) {
    using T = decltype(element);
    is_done = reduce_as<T>(context, plan, selection, output, choose_tile<T, decltype(reducer)>);
  });
  return is_done;
}

}  // namespace segops::cpu::SEGOPS_ISA
