// The table of the tiles that exist, which of them serves a reduction, and how far ahead it prefetches.
#pragma once

#include "cpu/common/processor.h"
#include "cpu/engine/tile.h"

namespace segops::cpu::SEGOPS_ISA {

// A tuned combination has tiles of its own for rows of one element, for narrow rows and for wide ones. It
// also has tiles in registers, for rows of up to each of these numbers of vectors, none over twice the one
// before.
template <int... kVectors>
struct InRegisters {};
// For the commonest reductions, each load that is repeated leaves the processor less room to see ahead.
using EverySize = InRegisters<1, 2, 3, 4, 5, 6, 8, 10, 12, 14, 16, 20, 24, 28, 32>;
using PowersOfTwo = InRegisters<1, 2, 4, 8>;

// Tiles make up half of the build time, so a line must earn its place in a benchmark. What has no line goes
// to the generic tiles, whose reducer and weighting are chosen as they run. Both give the same bits.
// clang-format off
template <class T, class Reducer, Weighting> constexpr auto kTuned = nullptr;
template <> inline constexpr auto kTuned<float,    Sum, Weighting::kNone>      = EverySize();
template <> inline constexpr auto kTuned<float,    Sum, Weighting::kPerRow>    = EverySize();
template <> inline constexpr auto kTuned<float,    Sum, Weighting::kPerVector> = PowersOfTwo();
template <> inline constexpr auto kTuned<float,    Max, Weighting::kNone>      = PowersOfTwo();
template <> inline constexpr auto kTuned<float,    Min, Weighting::kNone>      = PowersOfTwo();
template <> inline constexpr auto kTuned<Float16,  Sum, Weighting::kNone>      = InRegisters<1, 2, 4, 8, 14, 16>();
template <> inline constexpr auto kTuned<Float16,  Sum, Weighting::kPerRow>    = PowersOfTwo();
template <> inline constexpr auto kTuned<Float16,  Sum, Weighting::kPerVector> = PowersOfTwo();
template <> inline constexpr auto kTuned<Float16,  Max, Weighting::kNone>      = PowersOfTwo();
template <> inline constexpr auto kTuned<Float16,  Min, Weighting::kNone>      = PowersOfTwo();
template <> inline constexpr auto kTuned<Bfloat16, Sum, Weighting::kNone>      = InRegisters<1, 2, 4, 8, 16>();
template <> inline constexpr auto kTuned<Bfloat16, Sum, Weighting::kPerRow>    = PowersOfTwo();
template <> inline constexpr auto kTuned<double,   Sum, Weighting::kNone>      = PowersOfTwo();
template <> inline constexpr auto kTuned<uint32_t, Sum, Weighting::kNone>      = PowersOfTwo();
template <> inline constexpr auto kTuned<uint64_t, Sum, Weighting::kNone>      = PowersOfTwo();
// clang-format on

// AVX-512 has twice as many registers as the others. The few x86 processors that lack AVX2 go without.
#if defined(__x86_64__) && !defined(__AVX2__)
inline constexpr int kMostVectorsInRegisters = 0;
#else
inline constexpr int kMostVectorsInRegisters = kVectorBytes == 64 ? 32 : 16;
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
  return std::clamp<int64_t>(kBytesAhead / row_bytes, kInterleavedRows, 11);
}

// The same for the rows at positions [begin, end), or 0 if they are better left to the processor.
inline int64_t prefetch_distance(Indices rows, int64_t begin, int64_t end, int64_t row_bytes) {
  if (is_cached(rows, begin, end, row_bytes)) return 0;
  if (rows.data) return prefetch_distance(row_bytes);
  return row_bytes >= kLineBytes && gains_from_prefetching_streams() ? ceil_div(kBytesAhead, row_bytes) : 0;
}

// Takes a few segments at a time, and their columns in passes. The processor fetches on past the end of each
// pass, and so a row's later columns are on their way when they are needed.
template <class T>
int64_t run_in_passes(const Job<T>& job, const Span<T>& span) {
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

// The smallest tile in registers that holds `width` columns, or null.
template <class T, class Reducer, Weighting kWeighting, int kFirst = INT32_MAX, int... kRest>
TileFunction<T> smallest_tile([[maybe_unused]] int64_t width) {
  if constexpr (kFirst > kMostVectorsInRegisters) {
    return nullptr;
  } else {
    if (width <= kFirst * kLanes<T>) return Tile<T, Reducer, Whole<T, kFirst>, kWeighting>::run;
    return smallest_tile<T, Reducer, kWeighting, kRest...>(width);
  }
}

template <class T, class Reducer, Weighting kWeighting, int... kVectors>
TileFunction<T> choose_among(Job<T>& job, InRegisters<kVectors...>) {
  constexpr auto smallest = smallest_tile<T, Reducer, kWeighting, kVectors...>;
  const Selection& selection = job.selection;
  const int64_t width = job.width;
  if constexpr (kWeighting != Weighting::kPerVector) {
    if (width == 1) return Tile<T, Reducer, Single<T>, kWeighting>::run;
    if (width < kLanes<T>) return Tile<T, Reducer, Partial<T>, kWeighting>::run;
  }
  if constexpr (std::is_same_v<InRegisters<kVectors...>, EverySize> && kMostVectorsInRegisters > 0) {
    // Half of a narrower vector's loads cross no line anyway, and memory hides the cost of the others.
    if (address(job.data) % kVectorBytes && !job.streaming &&
        (kVectorBytes == kLineBytes ||
         is_cached(selection.rows, selection.runs.begin(), selection.runs.end(), width * sizeof(T)))) {
      if (width == 2 * kLanes<T>) return Tile<T, Reducer, Unaligned<T, 2>, kWeighting>::run;
      if (width == 4 * kLanes<T>) return Tile<T, Reducer, Unaligned<T, 4>, kWeighting>::run;
      if (width == 8 * kLanes<T>) return Tile<T, Reducer, Unaligned<T, 8>, kWeighting>::run;
    }
    // Passes are whole cache lines. With 32-byte vectors the last one still fills more than half of its tile,
    // as it must; narrower ones would not, and wider ones need no passes.
    constexpr int64_t kLineColumns = kLineBytes / sizeof(T), kMostColumnsInPasses = 384;
    const int64_t passes = ceil_div<int64_t>(width, 16 * kLanes<T>);
    if (kVectorBytes == 32 && selection.rows.data && passes > 1 && width <= kMostColumnsInPasses) {
      job.pass_columns = ceil_div(width, passes * kLineColumns) * kLineColumns;
      job.run_pass = smallest(job.pass_columns);
      return run_in_passes<T>;
    }
  }
  if (const auto run_tile = smallest(width)) return run_tile;
  return Tile<T, Reducer, Buffered<T>, kWeighting>::run;
}

template <class T, class Reducer, Weighting kWeighting>
TileFunction<T> choose_among(Job<T>& job, std::nullptr_t) {
  // A weighted sum keeps its own reducer: it rounds once in a vector's multiply-add, but twice in a scalar's.
  constexpr bool kIsWeighted = kWeighting != Weighting::kNone, kIsSum = std::is_same_v<Reducer, Sum>;
  using Generic = std::conditional_t<kIsWeighted && kIsSum, Sum, AnyReducer>;
  constexpr Weighting kAny = kIsWeighted ? Weighting::kPerLane : Weighting::kNone;
  if constexpr (!kIsWeighted || (kIsSum && kWeighting == Weighting::kPerRow)) {
    if (job.width == 1) return Tile<T, Generic, Single<T>, kWeighting>::run;
  }
  if (job.width < kLanes<T>) return Tile<T, Generic, Partial<T>, kAny>::run;
  return Tile<T, Generic, Buffered<T>, kAny>::run;
}

template <class T, class Reducer, Weighting kWeighting>
TileFunction<T> look_up_tile(Job<T>& job) {
  return choose_among<T, Reducer, kWeighting>(job, kTuned<T, Reducer, kWeighting>);
}

template <class T, class Reducer>
TileFunction<T> choose_tile(Job<T>& job) {
  if constexpr (std::is_floating_point_v<Acc<T>>) {
    if (job.weighting == Weighting::kPerRow) return look_up_tile<T, Reducer, Weighting::kPerRow>(job);
    if (job.weighting == Weighting::kPerVector) return look_up_tile<T, Reducer, Weighting::kPerVector>(job);
    if (job.weighting == Weighting::kPerLane) return look_up_tile<T, Reducer, Weighting::kPerLane>(job);
  }
  return look_up_tile<T, Reducer, Weighting::kNone>(job);
}

}  // namespace segops::cpu::SEGOPS_ISA
