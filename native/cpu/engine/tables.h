// For rows of one element, grouping would cost more than the reduction. Fixed parts of the entries go
// straight into a table each, and the tables are combined in order.
#pragma once

#include "cpu/common/processor.h"
#include "cpu/simd.h"

namespace segops::cpu::SEGOPS_ISA {

// As many as leave the tables, of `count` places each, much smaller than the entries.
inline int64_t table_count(int64_t entries, int64_t count) {
  const int64_t room = entries / greater<int64_t>(4 * count, 1 << 15);
  return room >= 16 ? 16 : room >= 8 ? 8 : room >= 4 ? 4 : room >= 1 ? 2 : 1;
}

// Calls `f(i, ids[i])` for each i in [begin, end), with that place of `table` prefetched. `values` are what
// `f` reads by i, or null. Stops, and returns false, at an id that is not in [0, count).
template <int kStep = 8, class I, class Place, class Value, class F>
SEGOPS_INLINE bool each_place(const Place* table, int64_t count, const I* ids, const Value* values,
                              int64_t begin, int64_t end, F f) {
  constexpr int64_t kTableAhead = 32, kStreamAhead = 128, kLargeTableBytes = 512 << 10;
  // The entries would push a large table out of the second-level cache, so they are asked to pass it by.
  const bool spares_cache = count * sizeof(Place) > kLargeTableBytes && gains_from_prefetching_streams();
  const auto visit = [=](int64_t i) SEGOPS_INLINE_LAMBDA {
    const uint64_t id = ids[i];
    if (__builtin_expect(id >= static_cast<uint64_t>(count), 0)) return false;
    f(i, static_cast<int64_t>(id));
    return true;
  };
  int64_t i = begin;
  for (; i + kTableAhead + kStep <= end; i += kStep) {
    if (spares_cache) {
      prefetch_once(address(ids) + (i + kStreamAhead) * sizeof(I));
      if (values) prefetch_once(address(values) + (i + kStreamAhead) * sizeof(Value));
    }
    SEGOPS_UNROLL for (int k = 0; k < kStep; ++k) {
      prefetch<1>(address(table) + static_cast<uint64_t>(ids[i + k + kTableAhead]) * sizeof(Place));
      if (!visit(i + k)) return false;
    }
  }
  for (; i < end; ++i) {
    if (!visit(i)) return false;
  }
  return true;
}

}  // namespace segops::cpu::SEGOPS_ISA
