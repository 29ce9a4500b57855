#include "cpu/common/schedule.h"

#include "core/reducers.h"

namespace segops::cpu {
namespace {

// Bounds the pieces' partial results to a few hundred rows.
constexpr int64_t kMostPieces = 128;
constexpr int64_t kLeastPieceBytes = 256 << 10;

}  // namespace

Schedule::Schedule(const Runs& runs, int64_t width, int64_t element_bytes, int64_t slice_columns)
    : runs_(runs), width_(width), slices_(ceil_div(width, slice_columns)) {
  const int64_t entries = runs.end() - runs.begin();
  const int64_t row_cost = greater<int64_t>(width * element_bytes, 16);
  int64_t bytes = 0;
  if (__builtin_mul_overflow(entries + runs.count, row_cost, &bytes)) bytes = INT64_MAX;
  is_parallel_ = task_count(bytes) > 1;
  batches = lesser(runs.count, ceil_div(task_count(bytes), slices_));

  const int64_t wanted = greater(entries / kMostPieces, kLeastPieceBytes / row_cost);
  piece_rows = greater<int64_t>(wanted / kBlockRows + 1, 2) * kBlockRows;
  // A segment that is longer than a piece holds one of these positions.
  for (int64_t probe = runs.begin() + piece_rows; probe < runs.end(); probe += piece_rows) {
    const int64_t segment = runs.find(probe), end = runs.offsets[segment + 1];
    const bool is_known = !long_segments.empty() && long_segments.back().segment == segment;
    if (is_known || runs.length(segment) <= piece_rows) continue;
    const int64_t first_piece = piece_count(), owner = static_cast<int64_t>(long_segments.size());
    for (int64_t begin = runs.offsets[segment]; begin < end; begin += piece_rows) {
      pieces.push_back({{begin, lesser(begin + piece_rows, end)}, owner});
    }
    long_segments.push_back({segment, first_piece, piece_count()});
  }
}

int64_t Schedule::first_segment(int64_t batch) const {
  if (batch == 0 || batch == batches) return batch ? runs_.count : 0;
  // A segment costs as much as its rows and one more.
  const int64_t target =
      runs_.begin() + part_start(runs_.end() - runs_.begin() + runs_.count, batches, batch);
  const auto is_before = [&](const int64_t& offset) { return offset + (&offset - runs_.offsets) < target; };
  return std::partition_point(runs_.offsets, runs_.offsets + runs_.count, is_before) - runs_.offsets;
}

void Schedule::run(Context& context, int64_t units, Callback<int64_t, const Slice&> f) const {
  const auto task = [&](int64_t i) {
    const int64_t slice = i % slices_;
    f(i / slices_, {slice, part_start(width_, slices_, slice), part_start(width_, slices_, slice + 1)});
  };
  if (is_parallel_) return context.parallel(units * slices_, task);
  for (int64_t i = 0; i < units * slices_; ++i) task(i);
}

}  // namespace segops::cpu
