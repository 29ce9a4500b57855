// A stable, parallel split into buckets that lie end to end, so that each can then be sorted in place.
#pragma once

#include <algorithm>
#include <utility>

#include "cpu/common/context.h"
#include "cpu/simd.h"

namespace segops::cpu::SEGOPS_ISA {

inline constexpr int64_t kMostBuckets = 256;

// Stores `entry_of(i)` for each i in [0, size) in `entries`, ordered by `bucket_of(i)` and then by i.
// Returns the first slot of each bucket, and `size` after the last.
template <class Entry, class BucketOf, class EntryOf>
const int64_t* partition(Context& context, int64_t size, int64_t buckets, BucketOf bucket_of,
                         EntryOf entry_of, Entry* entries) {
  const int64_t parts = task_count(size * 4, lesser<int64_t>(balancing_tasks() / 2, 32));
  int64_t* table = context.scratch<int64_t>(parts * buckets);
  context.parallel(parts, [=](int64_t part) {
    // Two sets of counters, so that a run of equal buckets is not one chain of dependent stores.
    int64_t counts[2][kMostBuckets];
    for (int64_t* set : counts) std::fill_n(set, buckets, 0);
    for (int64_t i = part_start(size, parts, part), end = part_start(size, parts, part + 1); i < end; ++i) {
      ++counts[i & 1][bucket_of(i)];
    }
    for (int64_t b = 0; b < buckets; ++b) table[part * buckets + b] = counts[0][b] + counts[1][b];
  });

  int64_t* starts = context.scratch<int64_t>(buckets + 1);
  starts[0] = 0;
  for (int64_t b = 0, slot = 0; b < buckets; starts[++b] = slot) {
    for (int64_t part = 0; part < parts; ++part) slot += std::exchange(table[part * buckets + b], slot);
  }

  context.parallel(parts, [=](int64_t part) {
    Entry* next[kMostBuckets];
    for (int64_t b = 0; b < buckets; ++b) next[b] = entries + table[part * buckets + b];
    // Copies, which the stores cannot be taken to change.
    const BucketOf bucket = bucket_of;
    const EntryOf entry = entry_of;
    for (int64_t i = part_start(size, parts, part), end = part_start(size, parts, part + 1); i < end; ++i) {
      Entry* slot = next[bucket(i)]++;
      prefetch<1>(address(slot) + 2 * kLineBytes);  // These are too many streams for the processor to follow.
      *slot = entry(i);
    }
  });
  return starts;
}

}  // namespace segops::cpu::SEGOPS_ISA
