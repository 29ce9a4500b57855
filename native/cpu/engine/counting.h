// The two loops of a counting sort.
#pragma once

#include <utility>

#include "cpu/simd.h"

namespace segops::cpu::SEGOPS_ISA {

// Both loops take this many entries a step at a time. Entry by entry, the processor cannot tell early which
// of its loads and stores overlap, and waits.
inline constexpr int kBatch = 8;

// Adds one to `counts[key_of(i)]` for each i in [begin, end).
template <class Count, class KeyOf>
SEGOPS_INLINE void count_keys(int64_t begin, int64_t end, Count* counts, KeyOf key_of) {
  for (; begin + kBatch <= end; begin += kBatch) {
    int64_t keys[kBatch];
    SEGOPS_UNROLL for (int k = 0; k < kBatch; ++k) keys[k] = key_of(begin + k);
    SEGOPS_UNROLL for (int k = 0; k < kBatch; ++k)++ counts[keys[k]];
  }
  for (; begin < end; ++begin) ++counts[key_of(begin)];
}

// Turns counts into the first slot of each key, from `slot` on.
template <class Count>
SEGOPS_INLINE void counts_to_slots(Count* counts, int64_t keys, Count slot) {
  for (int64_t key = 0; key < keys; ++key) slot += std::exchange(counts[key], slot);
}

// Stores `entry_of(i)` in `to[slots[key_of(i)]++]` for each i in [begin, end).
template <class Count, class KeyOf, class EntryOf, class Entry>
SEGOPS_INLINE void place_entries(int64_t begin, int64_t end, Count* slots, KeyOf key_of, EntryOf entry_of,
                                 Entry* to) {
  for (; begin + kBatch <= end; begin += kBatch) {
    int64_t at[kBatch];
    SEGOPS_UNROLL for (int k = 0; k < kBatch; ++k) at[k] = key_of(begin + k);
    SEGOPS_UNROLL for (int k = 0; k < kBatch; ++k) at[k] = slots[at[k]]++;
    SEGOPS_UNROLL for (int k = 0; k < kBatch; ++k) to[at[k]] = entry_of(begin + k);
  }
  for (; begin < end; ++begin) to[slots[key_of(begin)]++] = entry_of(begin);
}

// The bits needed to write `value`.
inline int bit_width(uint64_t value) { return value ? 64 - __builtin_clzll(value) : 0; }

}  // namespace segops::cpu::SEGOPS_ISA
