// The device's side of checks.h.
#pragma once

#include "kernels/checks.h"
#include "kernels/launch.h"

namespace segops::cuda {

inline constexpr int kChecksPerThread = 4;

// How many blocks check so many values.
inline int checking_blocks(int64_t size) {
  return static_cast<int>(
      lesser<int64_t>(blocks_for(ceil_div<int64_t>(size, kChecksPerThread)), FaultRecord::kBlocks));
}

SEGOPS_DEVICE void report(FaultRecord* record, int block, Fault fault) {
  record->faults[block] = fault;
  record->has_fault[block] = record->is_marked = 1;
}

template <class Values>
SEGOPS_DEVICE Fault value_to_check(const ValueCheck& rule, Values values, int64_t i) {
  return {i, i < rule.size ? values[i] : rule.last_end, rule.are_offsets && i > 0 ? values[i - 1] : 0};
}

// The position of this thread's first fault, or INT64_MAX.
template <class I>
SEGOPS_DEVICE int64_t first_fault(const ValueCheck& rule, const I* values, int block) {
  const int64_t last = rule.size - (rule.last_end < 0), step = int64_t{rule.blocks} * kBlock;
  int64_t found = INT64_MAX;
  for (int64_t i = block * kBlock + threadIdx.x; i <= last; i += kChecksPerThread * step) {
    SEGOPS_UNROLLED for (int k = 0; k < kChecksPerThread; ++k) {
      const auto [position, value, previous] = value_to_check(rule, values, lesser(i + k * step, last));
      const uint64_t rise = static_cast<uint64_t>(value) - static_cast<uint64_t>(previous);
      const bool is_bad_step = (value < previous) | ((position > 0) & (rise > rule.longest_step));
      if ((value < rule.least) | (value > rule.most) | (rule.are_offsets & is_bad_step)) {
        found = lesser(found, position);
      }
    }
  }
  return found;
}

// Reports `fault_at(position)` for the lowest that any thread of the block has found.
template <class F>
SEGOPS_DEVICE void report_first(FaultRecord* record, int block, int64_t found, F fault_at) {
  __shared__ long long lowest;
  if (threadIdx.x == 0) lowest = INT64_MAX;
  if (!__syncthreads_or(found != INT64_MAX)) return;
  atomicMin(&lowest, found);
  __syncthreads();
  if (threadIdx.x == 0) report(record, block, fault_at(lowest));
}

// Does a block's share of the checks, if it is among the first `checker.blocks()`, and says so.
SEGOPS_DEVICE bool run_checks(const Checker& checker) {
  if (blockIdx.x >= static_cast<unsigned>(checker.blocks())) return false;
  const bool is_first = static_cast<int>(blockIdx.x) < checker.first.blocks;
  const ValueCheck rule = is_first ? checker.first : checker.second;
  const int block = blockIdx.x - (is_first ? 0 : checker.first.blocks);
  const int64_t found = rule.values.wide
                            ? first_fault(rule, static_cast<const int64_t*>(rule.values.data), block)
                            : first_fault(rule, static_cast<const int32_t*>(rule.values.data), block);
  report_first(rule.record, block, found, [&](int64_t i) { return value_to_check(rule, rule.values, i); });
  return true;
}

template <class F>
SEGOPS_KERNEL checking_for_each_kernel(Checker checker, int64_t count, F f) {
  if (run_checks(checker)) return;
  const int64_t i = int64_t{blockIdx.x - checker.blocks()} * kBlock + threadIdx.x;
  if (i < count) f(i);
}

// As `for_each`, and carries the checks that are due.
template <class F>
void checking_for_each(Context& context, int64_t count, F f) {
  const Checker checker = context.take_checker();
  launch_blocks(context.stream, checking_for_each_kernel<F>, checker.blocks() + blocks_for(count), checker,
                count, f);
}

}  // namespace segops::cuda
