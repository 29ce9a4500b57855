// Sorting and scanning. These are CUB on a GPU; the emulator, which cannot compile CUB, has its own.
#pragma once

#include "kernels/context.h"

namespace segops::cuda {

inline constexpr uint64_t kOverflowed = uint64_t{1} << 63;

// Of values up to kOverflowed, where it then stays.
struct SaturatingSum {
  SEGOPS_SHARED uint64_t operator()(uint64_t a, uint64_t b) const {
    return b > kOverflowed - a ? kOverflowed : a + b;
  }
};

// Replaces each value by the SaturatingSum of itself and those before it.
void running_sum(Context& context, uint64_t* values, int64_t size);

template <class W>
struct Pairs {
  W* keys;
  W* values;
};

// A stable sort by the keys' lowest `bits`. It overwrites its input, and says where the result is.
Pairs<uint32_t> sort_pairs(Context& context, Pairs<uint32_t> pairs, int64_t size, int bits);
Pairs<uint64_t> sort_pairs(Context& context, Pairs<uint64_t> pairs, int64_t size, int bits);

}  // namespace segops::cuda
