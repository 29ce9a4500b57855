// Sorting. This is CUB on a GPU; the emulator, which cannot compile CUB, has its own.
#pragma once

#include "kernels/context.h"

namespace segops::cuda {

template <class W>
struct Pairs {
  W* keys;
  W* values;
};

// A stable sort by the keys' lowest `bits`. It overwrites both `pairs` and `spare`, and says which holds the
// result.
Pairs<uint32_t> sort_pairs(Context& context, Pairs<uint32_t> pairs, Pairs<uint32_t> spare, int64_t size,
                           int bits);
Pairs<uint64_t> sort_pairs(Context& context, Pairs<uint64_t> pairs, Pairs<uint64_t> spare, int64_t size,
                           int bits);

}  // namespace segops::cuda
