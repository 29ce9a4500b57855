// A stand-in for CUB, which only nvcc compiles.
#include "kernels/sort.h"

#include <algorithm>
#include <numeric>

#include "emulator.h"

namespace segops::cuda {
namespace {

template <class W>
Pairs<W> sort(Context& context, Pairs<W> pairs, Pairs<W> sorted, int64_t size, int bits) {
  const W mask = static_cast<W>(~W{0}) >> (8 * sizeof(W) - bits);
  const auto held = emulator::lock();
  ++emulator::counts.sorts;
  check(emulator::enqueue(context.stream, [=] {
    std::vector<int64_t> order(size);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return (pairs.keys[a] & mask) < (pairs.keys[b] & mask); });
    for (int64_t i = 0; i < size; ++i) {
      sorted.keys[i] = pairs.keys[order[i]];
      sorted.values[i] = pairs.values[order[i]];
    }
  }));
  return sorted;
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
