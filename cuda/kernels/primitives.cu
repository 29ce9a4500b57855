#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "kernels/primitives.h"

namespace segops::cuda {
namespace {

// CUB is called once to ask for the size of its workspace, and again to work.
template <class F>
void with_workspace(Context& context, F&& f) {
  size_t bytes = 0;
  check(f(nullptr, bytes));
  check(f(context.scratch<char>(static_cast<int64_t>(bytes) + 1), bytes));
}

// W holds the size too.
template <class W>
Pairs<W> sort(Context& context, Pairs<W> pairs, int64_t size, int bits) {
  cub::DoubleBuffer<W> keys(pairs.keys, context.scratch<W>(size)),
      values(pairs.values, context.scratch<W>(size));
  with_workspace(context, [&](void* workspace, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(workspace, bytes, keys, values, static_cast<W>(size), 0, bits,
                                           context.stream);
  });
  return {keys.Current(), values.Current()};
}

}  // namespace

void running_sum(Context& context, uint64_t* values, int64_t size) {
  if (size == 0) return;
  with_workspace(context, [&](void* workspace, size_t& bytes) {
    return cub::DeviceScan::InclusiveScan(workspace, bytes, values, values, SaturatingSum{}, size,
                                          context.stream);
  });
}

Pairs<uint32_t> sort_pairs(Context& context, Pairs<uint32_t> pairs, int64_t size, int bits) {
  return sort(context, pairs, size, bits);
}

Pairs<uint64_t> sort_pairs(Context& context, Pairs<uint64_t> pairs, int64_t size, int bits) {
  return sort(context, pairs, size, bits);
}

}  // namespace segops::cuda
