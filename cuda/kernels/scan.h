// Running sums of a sequence that is computed as it is read: one launch if it is short, and otherwise two.
#pragma once

#include "kernels/checking.h"

namespace segops::cuda {

// The sum and the greatest of some values, none negative. A sum that reaches kOverflowed stays there.
struct Totals {
  static constexpr uint64_t kOverflowed = uint64_t{1} << 63;

  uint64_t sum, greatest;

  SEGOPS_DEVICE Totals operator+(Totals other) const {
    return {other.sum > kOverflowed - sum ? kOverflowed : sum + other.sum, greater(greatest, other.greatest)};
  }
};

// Gives the totals of the threads before this one, and adds the whole block's to `all`.
SEGOPS_DEVICE Totals scan_block(Totals mine, Totals& all) {
  __shared__ Totals of_warps[kBlock / kWarp];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  Totals before{};
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const Totals other{__shfl_xor_sync(kWholeWarp, mine.sum, distance),
                       __shfl_xor_sync(kWholeWarp, mine.greatest, distance)};
    if (lane & distance) before = before + other;
    mine = mine + other;
  }
  if (lane == 0) of_warps[warp] = mine;
  __syncthreads();
  for (int other = 0; other < kBlock / kWarp; ++other) {
    if (other == warp) before = before + all;
    all = all + of_warps[other];
  }
  __syncthreads();
  return before;
}

struct ScanTiles {
  static constexpr int kPerThread = 8, kRound = kPerThread * kBlock;

  int64_t size, tile;
  int count;
  Totals* totals;  // Of each tile but the last.
};

template <class Job>
SEGOPS_KERNEL total_tiles_kernel(ScanTiles tiles, Job job) {
  Totals mine{}, all{};
  for (int64_t i = blockIdx.x * tiles.tile + threadIdx.x; i < (blockIdx.x + 1) * tiles.tile; i += kBlock) {
    const uint64_t value = job.value(i);
    mine = mine + Totals{value, value};
  }
  scan_block(mine, all);
  if (threadIdx.x == 0) tiles.totals[blockIdx.x] = all;
}

template <class Job>
SEGOPS_KERNEL scan_kernel(Checker checker, ScanTiles tiles, Job job) {
  if (run_checks(checker)) return;
  const int tile = blockIdx.x - checker.blocks();
  Totals all{};
  if (tile > 0) {
    Totals mine{};
    for (int earlier = threadIdx.x; earlier < tile; earlier += kBlock) mine = mine + tiles.totals[earlier];
    scan_block(mine, all);
  }
  const int64_t end = lesser((tile + 1) * tiles.tile, tiles.size);
  for (int64_t round = tile * tiles.tile; round < end; round += tiles.kRound) {
    const int64_t first = round + threadIdx.x * tiles.kPerThread;
    uint64_t values[ScanTiles::kPerThread];
    Totals mine{};
    SEGOPS_UNROLLED for (int k = 0; k < tiles.kPerThread; ++k) values[k] =
        first + k < end ? job.value(first + k) : 0;
    SEGOPS_UNROLLED for (int k = 0; k < tiles.kPerThread; ++k) mine = mine + Totals{values[k], values[k]};
    Totals before = scan_block(mine, all);
    SEGOPS_UNROLLED for (int k = 0; k < tiles.kPerThread; ++k) {
      if (first + k < end) job.place(first + k, values[k], before.sum);
      before = before + Totals{values[k], 0};
    }
  }
  if (tile == tiles.count - 1 && threadIdx.x == 0) job.finish(all);
}

// Calls `job.place(i, job.value(i), the sum before it)` for each i in [0, size), and `job.finish(totals)`
// once. It carries the checks that are due.
template <class Job>
void scan(Context& context, int64_t size, Job job) {
  constexpr int64_t kRound = ScanTiles::kRound, kMostTiles = 1024;
  const int64_t tile = size <= 2 * kRound ? 2 * kRound : kRound * ceil_div(size, kRound * kMostTiles);
  const int count = static_cast<int>(greater<int64_t>(ceil_div(size, tile), 1));
  const ScanTiles tiles{size, tile, count, context.scratch<Totals>(count - 1)};
  launch_blocks(context.stream, total_tiles_kernel<Job>, count - 1, tiles, job);
  const Checker checker = context.take_checker();
  launch_blocks(context.stream, scan_kernel<Job>, checker.blocks() + count, checker, tiles, job);
}

}  // namespace segops::cuda
