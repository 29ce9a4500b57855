// How the reduction and the softmax share segments out among threads, in one launch.
//
// A team is part of a warp: `across` threads side by side on a row, for coalesced access, times `depth`
// threads that take turns at the rows and combine by shuffles. A short segment, of at most kBlockRows rows a
// thread, is one team's. For longer ones, the positions are cut into windows, and a block per window does
// the pieces that lie in it. Where a segment crosses windows, each block saves its piece's result, and the
// one that arrives last combines them, in their order.
//
// The order of additions follows from the input's shape, never from the card, addresses or timing.
#pragma once

#include "core/reducers.h"
#include "kernels/checking.h"
#include "kernels/group.h"
#include "kernels/packs.h"

namespace segops::cuda {

// Rows whose loads are in flight together, per thread.
inline constexpr int kRowsAtOnce = 4;

// The positions [begin, end).
struct Range {
  int64_t begin, end;
};

// One thread's positions: `count` of them, `step` apart.
struct Share {
  int64_t first;
  int step, count;

  // The first kBlockRows of those that a thread gets when `1 << shift` take turns.
  static SEGOPS_DEVICE Share of(int64_t first, int64_t end, int shift) {
    const int64_t count = first < end ? ((end - first - 1) >> shift) + 1 : 0;
    return {first, 1 << shift, static_cast<int>(lesser(count, int64_t{kBlockRows}))};
  }
};

// What a thread does for a short segment. The segment is -1 if it has none.
struct TeamTask {
  int64_t segment, column;
  Share share;
  bool is_leader;  // It has the first row, and writes the result.
};

// What a block does for long segments.
struct WindowTask {
  int window, chunk;
};

struct Schedule {
  static constexpr int kBlockShift = 8;
  static_assert(1 << kBlockShift == kBlock);

  Runs runs;
  int64_t width;
  int across_shift = 0, depth_shift = 0;
  int pack;    // The columns of one thread.
  int chunks;  // Of `across` packs, in a row.
  int64_t window;
  int windows;
  int64_t team_blocks;
  int window_blocks;
  int spacing;  // One block in this many is a window's, so that its searches overlap with the teams' loads.
  unsigned* counters = nullptr;

  // Only `full_pack` bears on the order of additions. `pack` is that, or 1.
  Schedule(Runs runs, int64_t width, int full_pack, int pack) : runs(runs), width(width), pack(pack) {
    constexpr int64_t kFewThreads = 1 << 15, kMostWindowBlocks = kCounters / 8, kLeastWindow = 1024;
    const int64_t packs = width % full_pack ? width : width / full_pack, typical = runs.rows / runs.count;
    while (across() < kWarp && across() < packs) ++across_shift;
    while (team() < kWarp && 2 * kRowsAtOnce << depth_shift <= typical) ++depth_shift;
    // A small batch waits for latency, not bandwidth. So narrower and deeper teams load all its rows at once.
    while (runs.count * packs << depth_shift < kFewThreads && kRowsAtOnce << depth_shift < typical) {
      if (team() == kWarp && across() <= kRowsAtOnce) break;
      across_shift -= team() == kWarp;
      ++depth_shift;
    }
    const int64_t all_chunks = ceil_div<int64_t>(width / pack, across());
    if (all_chunks > INT32_MAX / 2) throw std::bad_alloc();
    chunks = static_cast<int>(all_chunks);
    const int64_t most_windows = greater<int64_t>(1, kMostWindowBlocks / ceil_div<int64_t>(packs, across()));
    window = greater(kLeastWindow, ceil_div(runs.rows, most_windows));
    const bool may_be_long = (runs.equal_length < 0 ? runs.rows : runs.equal_length) > longest_short();
    windows = may_be_long ? static_cast<int>(ceil_div(runs.rows, window)) : 0;
    window_blocks = windows * chunks;
    team_blocks = blocks_for(runs.count * chunks * team());
    spacing = static_cast<int>(lesser<int64_t>(8, 1 + team_blocks / greater(window_blocks, 1)));
  }

  SEGOPS_SHARED int across() const { return 1 << across_shift; }
  SEGOPS_SHARED int team() const { return 1 << (across_shift + depth_shift); }
  SEGOPS_SHARED int longest_short() const { return kBlockRows << depth_shift; }
  int64_t blocks() const { return team_blocks + window_blocks; }

  // Readies the counters, and gives room for the pieces' results. Null if no segment can cross windows.
  template <class Partial>
  Partial* prepare_pieces(Context& context, unsigned* zeroed_counters) {
    if (windows < 2) return nullptr;
    counters = zeroed_counters ? zeroed_counters : context.scratch<unsigned>(window_blocks);
    if (!zeroed_counters) context.clear(counters, window_blocks * sizeof(unsigned));
    return context.scratch<Partial>(int64_t{2} * window_blocks * across());
  }

  // Whether the block is a window's. Either way, `block` becomes its number among its own kind.
  SEGOPS_DEVICE bool is_window_block(unsigned& block) const {
    const unsigned round = block / spacing, count = window_blocks;
    const bool is_window = round < count && block == round * spacing;
    block = is_window ? round : block - lesser(round + 1, count);
    return is_window;
  }

  SEGOPS_DEVICE int lane() const { return threadIdx.x & (across() - 1); }
  SEGOPS_DEVICE int64_t column_in(int64_t chunk) const { return ((chunk << across_shift) + lane()) * pack; }

  SEGOPS_DEVICE TeamTask team_task(unsigned block) const {
    const int64_t number = (int64_t{block} * kBlock + threadIdx.x) >> (across_shift + depth_shift);
    const int64_t segment = chunks == 1 ? number : number / chunks;
    const int64_t column = column_in(number - segment * chunks);
    const int row_lane = (threadIdx.x & (team() - 1)) >> across_shift;
    if (segment < runs.count) {
      const int64_t begin = runs[segment], end = runs[segment + 1];
      if (end - begin <= longest_short())
        return {segment, column, Share::of(begin + row_lane, end, depth_shift), row_lane == 0};
    }
    return {-1, column, Share::of(0, 0, depth_shift), false};
  }

  SEGOPS_DEVICE WindowTask window_task(unsigned block) const {
    return {static_cast<int>(block / chunks), static_cast<int>(block % chunks)};
  }

  // The whole block calls `f(segment, piece)` for each long segment that meets the window. Probes as far
  // apart as a short segment is long cannot miss one.
  template <class F>
  SEGOPS_DEVICE void for_each_piece(WindowTask task, F&& f) const {
    __shared__ int64_t found[kBlock];
    const int64_t begin = task.window * window, end = lesser(begin + window, runs.rows);
    int64_t done = begin;  // Pieces never overlap, so bad offsets cannot multiply the work.
    for (int64_t round = begin; round < end + longest_short(); round += int64_t{kBlock} * longest_short()) {
      const int64_t unclipped = round + int64_t{threadIdx.x} * longest_short(),
                    probe = lesser(unclipped, end - 1);
      int64_t segment = unclipped < end + longest_short() ? count_below(runs, runs.count, probe + 1) - 1 : -1;
      if (segment >= 0 &&
          (runs[segment + 1] <= probe || runs[segment + 1] - runs[segment] <= longest_short())) {
        segment = -1;
      }
      if (!__syncthreads_or(segment >= 0)) continue;
      found[threadIdx.x] = segment;
      __syncthreads();
      SEGOPS_ROLLED for (int k = 0; k < kBlock && done < end; ++k) {
        if (found[k] < 0) continue;
        const Range piece{greater(runs[found[k]], done), lesser(runs[found[k] + 1], end)};
        if (piece.begin >= piece.end) continue;
        done = piece.end;
        f(found[k], piece);
      }
    }
  }

  // Calls `f(share)` for this thread's rows of a piece, kBlockRows at a time, as often in every thread.
  template <class F>
  SEGOPS_DEVICE void for_each_share(Range piece, F&& f) const {
    const int shift = kBlockShift - across_shift;
    for (int64_t first = piece.begin; first < piece.end; first += kBlockRows << shift) {
      f(Share::of(first + (threadIdx.x >> across_shift), piece.end, shift));
    }
  }

  SEGOPS_DEVICE bool is_whole(int64_t segment, Range piece) const {
    return runs[segment] == piece.begin && runs[segment + 1] == piece.end;
  }

  // Where a window saves this thread's columns, for a segment that began in it or before.
  SEGOPS_DEVICE int slot(int window_number, int chunk, bool began_here) const {
    return (((2 * window_number + began_here) * chunks + chunk) << across_shift) + lane();
  }
  SEGOPS_DEVICE int first_window(int64_t segment) const { return static_cast<int>(runs[segment] / window); }

  // Combines the threads' `partials`, which are in shared memory, into the first `across` of them.
  template <class Job, class Partial>
  SEGOPS_DEVICE void combine_in_block(const Job& job, Partial* partials) const {
    SEGOPS_ROLLED for (int half = kBlock / 2; half >= across(); half /= 2) {
      __syncthreads();
      if (static_cast<int>(threadIdx.x) < half)
        job.absorb(partials[threadIdx.x], partials[threadIdx.x + half]);
    }
    __syncthreads();
  }

  // After `combine_in_block`, for a piece that is not whole. In the block that arrives last, this is true,
  // and leaves the whole segment's result in the piece's place.
  template <class Job, class Partial>
  SEGOPS_DEVICE bool join_pieces(const Job& job, WindowTask task, int64_t segment, Partial* partials,
                                 Partial* saved) const {
    const int first = first_window(segment), last = static_cast<int>((runs[segment + 1] - 1) / window);
    if (first == last) return false;  // Only bad offsets cut a segment within a window.
    if (static_cast<int>(threadIdx.x) < across()) {
      saved[slot(task.window, task.chunk, task.window == first)] = partials[threadIdx.x];
      __threadfence();
    }
    __syncthreads();
    bool is_last = false;
    if (threadIdx.x == 0) {
      is_last = atomicAdd(counters + first * chunks + task.chunk, 1u) == static_cast<unsigned>(last - first);
      __threadfence();
    }
    if (!__syncthreads_or(is_last)) return false;
    job.clear(partials[threadIdx.x]);
    SEGOPS_ROLLED for (int at = first + (threadIdx.x >> across_shift); at <= last;
                       at += kBlock >> across_shift) {
      job.absorb(partials[threadIdx.x], saved[slot(at, task.chunk, at == first)]);
    }
    combine_in_block(job, partials);
    return true;
  }
};

// Replaces each position by the index at it. The loads go out together, with no branch between them.
template <int kCount>
SEGOPS_DEVICE void look_up(Indices indices, int64_t (&at)[kCount]) {
  if (!indices.data) return;
  if (indices.wide) {
    SEGOPS_UNROLLED for (int k = 0; k < kCount; ++k) at[k] = static_cast<const int64_t*>(indices.data)[at[k]];
  } else {
    SEGOPS_UNROLLED for (int k = 0; k < kCount; ++k) at[k] = static_cast<const int32_t*>(indices.data)[at[k]];
  }
}

// The entries at a share's positions from number `from` on. Past its end, the last is repeated.
template <int kCount>
SEGOPS_DEVICE void find_entries(Indices members, Share share, int from, int64_t (&entries)[kCount]) {
  SEGOPS_UNROLLED for (int k = 0; k < kCount; ++k) entries[k] =
      share.first + lesser(from + k, share.count - 1) * share.step;
  look_up(members, entries);
}

}  // namespace segops::cuda
