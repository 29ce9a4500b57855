// How the reduction and the softmax share segments out among threads.
//
// A team is part of a warp: `across` threads side by side on a row, for coalesced access, times `depth`
// threads that take turns at the rows and combine by shuffles. A short segment is one team's. Positions are
// also cut into fixed windows, and a segment longer than a window is done in pieces, one per window, by
// many blocks. A window meets at most two long segments: at its first position and at its last.
//
// All of it follows from the input's shape, never from the card or from addresses, and so do the sums.
#pragma once

#include "kernels/packs.h"
#include "kernels/survey.h"

namespace segops::cuda {

// The rows [begin, end) of one segment. It has none if there is nothing to do.
struct Stretch {
  int64_t segment = -1, begin = 0, end = 0;
};

struct Division {
  Runs runs;
  int64_t begin, end;  // Of all segments together.
  int64_t window;
  int64_t width;
  int across, depth;

  Division(Runs runs, int64_t begin, int64_t end, int64_t width, int full_pack)
      : runs(runs),
        begin(begin),
        end(end),
        window(greater<int64_t>(256, (end - begin) / 4096)),
        width(width),
        across(1),
        depth(1) {
    const int64_t packs = width % full_pack ? width : width / full_pack;
    while (across < kWarp && across < packs) across *= 2;
    // Each thread should get several rows of a typical segment.
    while (across * depth < kWarp && 8 * depth <= (end - begin) / runs.count) depth *= 2;
  }

  // Pieces 2w and 2w + 1 are those of window w. There are none unless a segment could be long.
  SEGOPS_SHARED int64_t pieces() const {
    return end - begin > window ? 2 * ceil_div(end - begin, window) : 0;
  }

  Division for_pieces() const {
    Division deep = *this;
    deep.depth = kWarp / across;
    return deep;
  }

  int64_t threads(int64_t items, int pack) const {
    return items * ceil_div(width / pack, int64_t{across}) * across * depth;
  }

  SEGOPS_DEVICE Stretch whole(int64_t segment) const {
    return {segment, runs.offsets[segment], runs.offsets[segment + 1]};
  }

  SEGOPS_DEVICE Stretch short_segment(int64_t segment) const {
    const Stretch stretch = whole(segment);
    return stretch.end - stretch.begin > window ? Stretch{} : stretch;
  }

  SEGOPS_DEVICE Stretch piece(int64_t number) const {
    const int64_t first = begin + number / 2 * window, last = lesser(first + window, end) - 1;
    const Stretch all = whole(count_below(runs.offsets, runs.count, (number % 2 ? last : first) + 1) - 1);
    if (all.end - all.begin <= window || (number % 2 && all.begin <= first)) return {};
    return {all.segment, greater(all.begin, first), lesser(all.end, last + 1)};
  }

  // If this piece is the first of its segment, how many the segment has. Otherwise 0.
  SEGOPS_DEVICE int64_t pieces_from(int64_t number, Stretch& all) const {
    const Stretch first = piece(number);
    if (first.segment < 0 || first.begin != runs.offsets[first.segment]) return 0;
    all = whole(first.segment);
    return (all.end - 1 - begin) / window - number / 2 + 1;
  }

  static SEGOPS_DEVICE int64_t nth_piece(int64_t first, int64_t n) { return n ? (first / 2 + n) * 2 : first; }

  // Calls `f(item, stretch, column, turn)` for this thread's share of the segments, or of the pieces.
  // Whole warps make each call, some threads with nothing to do, so that `f` can shuffle.
  template <int kPack, class F>
  SEGOPS_DEVICE void for_each_share(bool of_pieces, F&& f) const {
    const int team = across * depth, lane = threadIdx.x % team;
    const int64_t chunks = ceil_div(width / kPack, int64_t{across});
    const int64_t teams = (of_pieces ? pieces() : runs.count) * chunks;
    for (int64_t thread = thread_number(); thread - threadIdx.x % kWarp < teams * team;
         thread += thread_count()) {
      const int64_t number = thread / team, item = number / chunks;
      const int64_t column = ((number - item * chunks) * across + lane % across) * kPack;
      const bool is_idle = number >= teams || column >= width;
      f(item,
        is_idle     ? Stretch{}
        : of_pieces ? piece(item)
                    : short_segment(item),
        is_idle ? 0 : column, lane / across);
    }
  }

  // Combines a value over the threads that share a column. All get the same result.
  template <class V, class Combine>
  SEGOPS_DEVICE V over_turns(V value, Combine combine) const {
    for (int distance = across; distance < across * depth; distance *= 2) {
      value = combine(value, __shfl_xor_sync(kWholeWarp, value, distance));
    }
    return value;
  }
};

// A block merges the pieces of a long segment for kWarp columns at a time, with a warp per turn.
inline constexpr int kMergeTurns = kBlock / kWarp;

// `job.merge(a, b)` combines `job.partial(piece, column)` from `job.nothing()` on, in a fixed order, and
// `job.finish(first piece, pieces, segment, column, turn, total)` is called by a thread of each turn.
template <class Job>
SEGOPS_KERNEL merge_pieces_kernel(Division division, Job job) {
  using Partial = decltype(job.nothing());
  __shared__ Partial totals[kMergeTurns][kWarp];
  const int lane = threadIdx.x % kWarp, turn = threadIdx.x / kWarp;
  const int64_t chunks = ceil_div<int64_t>(division.width, kWarp);
  for (int64_t task = blockIdx.x; task < division.pieces() * chunks; task += gridDim.x) {
    const int64_t first = task / chunks, column = task % chunks * kWarp + lane;
    Stretch segment;
    const int64_t pieces = division.pieces_from(first, segment);
    if (pieces == 0) continue;
    Partial total = job.nothing();
    for (int64_t n = turn; n < pieces && column < division.width; n += kMergeTurns) {
      total = job.merge(total, job.partial(Division::nth_piece(first, n), column));
    }
    totals[turn][lane] = total;
    __syncthreads();
    total = totals[0][lane];
    for (int other = 1; other < kMergeTurns; ++other) total = job.merge(total, totals[other][lane]);
    if (column < division.width) job.finish(first, pieces, segment, column, turn, total);
    __syncthreads();
  }
}

template <class Job>
void merge_pieces(const Context& context, const Division& division, const Job& job) {
  const int64_t tasks = division.pieces() * ceil_div<int64_t>(division.width, kWarp);
  launch(context, merge_pieces_kernel<Job>, tasks * kBlock, division, job);
}

}  // namespace segops::cuda
