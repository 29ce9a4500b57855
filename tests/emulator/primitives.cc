// Stand-ins for CUB, which only nvcc compiles.
#include "kernels/primitives.h"

#include <algorithm>
#include <numeric>

namespace segops::cuda {
namespace {

template <class W>
Pairs<W> sort(Context& context, Pairs<W> pairs, int64_t size, int bits) {
  const Pairs<W> sorted{context.scratch<W>(size), context.scratch<W>(size)};
  const W mask = static_cast<W>(~W{0}) >> (8 * sizeof(W) - bits);
  emulator::on_device([&] {
    std::vector<int64_t> order(size);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return (pairs.keys[a] & mask) < (pairs.keys[b] & mask); });
    for (int64_t i = 0; i < size; ++i) {
      sorted.keys[i] = pairs.keys[order[i]];
      sorted.values[i] = pairs.values[order[i]];
    }
  });
  return sorted;
}

}  // namespace

void running_sum(Context&, uint64_t* values, int64_t size) {
  emulator::on_device([&] { std::partial_sum(values, values + size, values, SaturatingSum{}); });
}

Pairs<uint32_t> sort_pairs(Context& context, Pairs<uint32_t> pairs, int64_t size, int bits) {
  return sort(context, pairs, size, bits);
}

Pairs<uint64_t> sort_pairs(Context& context, Pairs<uint64_t> pairs, int64_t size, int bits) {
  return sort(context, pairs, size, bits);
}

}  // namespace segops::cuda
