#include <cub/device/device_radix_sort.cuh>

#include "kernels/sort.h"

namespace segops::cuda {
namespace {

// W holds the size too.
template <class W>
Pairs<W> sort(Context& context, Pairs<W> pairs, Pairs<W> spare, int64_t size, int bits) {
  cub::DoubleBuffer<W> keys(pairs.keys, spare.keys), values(pairs.values, spare.values);
  size_t bytes = 0;
  const auto call = [&](void* workspace) {
    check(cub::DeviceRadixSort::SortPairs(workspace, bytes, keys, values, static_cast<W>(size), 0, bits,
                                          context.stream));
  };
  call(nullptr);  // Without a workspace, CUB only says how large it must be.
  call(context.scratch<char>(static_cast<int64_t>(bytes) + 1));
  return {keys.Current(), values.Current()};
}

}  // namespace

Pairs<uint32_t> sort_pairs(Context& context, Pairs<uint32_t> pairs, Pairs<uint32_t> spare, int64_t size,
                           int bits) {
  return sort(context, pairs, spare, size, bits);
}

Pairs<uint64_t> sort_pairs(Context& context, Pairs<uint64_t> pairs, Pairs<uint64_t> spare, int64_t size,
                           int bits) {
  return sort(context, pairs, spare, size, bits);
}

}  // namespace segops::cuda
