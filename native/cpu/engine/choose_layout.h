// Which loop serves a reduction, by its rows' width and where they lie, and how far ahead it prefetches.
#pragma once

#include "cpu/common/processor.h"
#include "cpu/engine/tile.h"

namespace segops::cpu::SEGOPS_ISA {

// Tiles in registers make up most of the build time, so the rarer combinations go without, and so do the
// few x86 processors that lack AVX2.
#if defined(__x86_64__) && !defined(__AVX2__)
inline constexpr bool kHasRegisterTiles = false;
#else
inline constexpr bool kHasRegisterTiles = true;
#endif

// Whether a sample of the rows at positions [begin, end) lies within what the cache holds, as those of a
// small table do.
inline bool is_cached(Indices rows, int64_t begin, int64_t end, int64_t row_bytes) {
  constexpr int64_t kSamples = 16, kCachedBytes = 256 << 10;
  int64_t least = INT64_MAX, most = INT64_MIN;
  for (int64_t p = begin, step = (end - begin) / kSamples + 1; p < end; p += step) {
    least = lesser(least, rows[p]);
    most = greater(most, rows[p]);
  }
  return static_cast<uint64_t>(most) - least < static_cast<uint64_t>(kCachedBytes / row_bytes);
}

// How many rows ahead to prefetch: enough to keep several dozen cache lines in flight.
inline constexpr int64_t kBytesAhead = 4096;
inline int64_t prefetch_distance(int64_t row_bytes) {
  return std::clamp<int64_t>(kBytesAhead / row_bytes, kRowsAbreast, 11);
}

// The same for the rows at positions [begin, end), or 0 if they are better left to the processor.
inline int64_t prefetch_distance(Indices rows, int64_t begin, int64_t end, int64_t row_bytes) {
  if (is_cached(rows, begin, end, row_bytes)) return 0;
  if (rows.data) return prefetch_distance(row_bytes);
  return row_bytes >= kLineBytes && gains_from_prefetching_streams() ? ceil_div(kBytesAhead, row_bytes) : 0;
}

// Takes a few segments at a time, and their columns in passes. The processor fetches on past the end of each
// pass, and so a row's later columns are on their way when they are needed.
template <class T, class Reducer>
int64_t run_in_passes(const Job<T, Reducer>& job, const Span<T>& span) {
  constexpr int64_t kLeastRows = 32;
  Span<T> pass = span;
  if (span.ahead) pass.ahead = prefetch_distance(job.pass_columns * sizeof(T));
  for (; pass.first < span.last; pass.first = pass.last) {
    pass.last = pass.first + 1;
    while (pass.last < span.last && span.offsets[pass.last] - span.offsets[pass.first] < kLeastRows)
      ++pass.last;
    int64_t stop = pass.last;
    for (pass.column = span.column; pass.column < span.end_column; pass.column = pass.end_column) {
      pass.end_column = lesser(pass.column + job.pass_columns, span.end_column);
      if (span.blocks) pass.blocks = span.blocks + (pass.column - span.column);
      stop = job.run_pass(job, pass);
    }
    if (stop != pass.last) return stop;
  }
  return span.last;
}

// The commonest reductions have a tile for nearly every size, since each load that is repeated leaves the
// processor less room to see ahead. Null if the registers are too few.
template <class T, class Reducer, Weighting kWeighting>
TileFunction<T, Reducer> closest_tile(int64_t width) {
  const int64_t vectors = ceil_div<int64_t>(width, kLanes<T>);
  if (vectors <= 1) return Tile<T, Reducer, Whole<T, 1>, kWeighting>::run;
  if (vectors <= 2) return Tile<T, Reducer, Whole<T, 2>, kWeighting>::run;
  if (vectors <= 3) return Tile<T, Reducer, Whole<T, 3>, kWeighting>::run;
  if (vectors <= 4) return Tile<T, Reducer, Whole<T, 4>, kWeighting>::run;
  if (vectors <= 5) return Tile<T, Reducer, Whole<T, 5>, kWeighting>::run;
  if (vectors <= 6) return Tile<T, Reducer, Whole<T, 6>, kWeighting>::run;
  if (vectors <= 8) return Tile<T, Reducer, Whole<T, 8>, kWeighting>::run;
  if (vectors <= 10) return Tile<T, Reducer, Whole<T, 10>, kWeighting>::run;
  if (vectors <= 12) return Tile<T, Reducer, Whole<T, 12>, kWeighting>::run;
  if (vectors <= 14) return Tile<T, Reducer, Whole<T, 14>, kWeighting>::run;
  if (vectors <= 16) return Tile<T, Reducer, Whole<T, 16>, kWeighting>::run;
  if constexpr (kVectorBytes == 64) {  // AVX-512 has twice as many registers.
    if (vectors <= 20) return Tile<T, Reducer, Whole<T, 20>, kWeighting>::run;
    if (vectors <= 24) return Tile<T, Reducer, Whole<T, 24>, kWeighting>::run;
    if (vectors <= 28) return Tile<T, Reducer, Whole<T, 28>, kWeighting>::run;
    if (vectors <= 32) return Tile<T, Reducer, Whole<T, 32>, kWeighting>::run;
  }
  return nullptr;
}

template <class T, class Reducer, Weighting kWeighting>
TileFunction<T, Reducer> choose_commonest(Job<T, Reducer>& job) {
  constexpr int64_t kLineColumns = kLineBytes / sizeof(T), kMostColumnsInPasses = 384;
  const Selection& selection = job.selection;
  const int64_t width = job.width;
  // Half of a narrower vector's loads cross no line anyway, and memory hides the cost of the others.
  if (address(job.data) % kVectorBytes && !job.streaming &&
      (kVectorBytes == kLineBytes ||
       is_cached(selection.rows, selection.runs.begin(), selection.runs.end(), width * sizeof(T)))) {
    if (width == 2 * kLanes<T>) return Tile<T, Reducer, Skewed<T, 2>, kWeighting>::run;
    if (width == 4 * kLanes<T>) return Tile<T, Reducer, Skewed<T, 4>, kWeighting>::run;
    if (width == 8 * kLanes<T>) return Tile<T, Reducer, Skewed<T, 8>, kWeighting>::run;
  }
  if (const auto run_tile = closest_tile<T, Reducer, kWeighting>(width)) return run_tile;
  if (kVectorBytes != 32 || !selection.rows.data || width > kMostColumnsInPasses)
    return Tile<T, Reducer, Buffered<T>, kWeighting>::run;
  // Passes are whole cache lines. With 32-byte vectors the last one still fills more than half of its tile,
  // as it must; narrower ones would not, and wider ones need no passes.
  const int64_t passes = ceil_div<int64_t>(width, 16 * kLanes<T>);
  job.pass_columns = ceil_div(width, passes * kLineColumns) * kLineColumns;
  job.run_pass = closest_tile<T, Reducer, kWeighting>(job.pass_columns);
  return run_in_passes<T, Reducer>;
}

template <class T, class Reducer, Weighting kWeighting>
TileFunction<T, Reducer> choose_layout(Job<T, Reducer>& job) {
  const int64_t width = job.width;
  constexpr bool kHasFewWeights = kWeighting == Weighting::kNone || kWeighting == Weighting::kPerRow;
  constexpr bool kIsPlain =
      kHasRegisterTiles && kWeighting == Weighting::kNone && !std::is_same_v<Reducer, Product>;
  constexpr bool kIsSum =
      kHasRegisterTiles && kWeighting != Weighting::kPerLane && std::is_same_v<Reducer, Sum>;
  if constexpr (kHasFewWeights) {
    if (width == 1) return Tile<T, Reducer, Single<T>, kWeighting>::run;
  }
  if constexpr (kWeighting != Weighting::kPerVector) {
    if (width < kLanes<T>) return Tile<T, Reducer, Partial<T>, kWeighting>::run;
  }
  if constexpr (std::is_same_v<T, float> && kIsSum && kHasFewWeights)
    return choose_commonest<T, Reducer, kWeighting>(job);
  if constexpr (std::is_same_v<Acc<T>, float> ? kIsPlain || kIsSum : kIsPlain && kIsSum) {
    if (width == kLanes<T>) return Tile<T, Reducer, Whole<T, 1>, kWeighting>::run;
    if (width <= 2 * kLanes<T>) return Tile<T, Reducer, Whole<T, 2>, kWeighting>::run;
    if (width <= 4 * kLanes<T>) return Tile<T, Reducer, Whole<T, 4>, kWeighting>::run;
    if (width <= 8 * kLanes<T>) return Tile<T, Reducer, Whole<T, 8>, kWeighting>::run;
  }
  if constexpr (std::is_same_v<Acc<T>, float> && kIsPlain && kIsSum) {
    if (width <= 14 * kLanes<T>) return Tile<T, Reducer, Whole<T, 14>, kWeighting>::run;
    if (width <= 16 * kLanes<T>) return Tile<T, Reducer, Whole<T, 16>, kWeighting>::run;
  }
  return Tile<T, Reducer, Buffered<T>, kWeighting>::run;
}

}  // namespace segops::cpu::SEGOPS_ISA
