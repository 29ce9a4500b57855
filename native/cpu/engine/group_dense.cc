#include "cpu/engine/group.h"
#include "cpu/engine/partition.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

template <class I>
void find_boundaries(Context& context, const I* ids, int64_t size, int64_t count, int64_t* offsets) {
  offsets[0] = 0;
  context.parallel_ranges(count, 8 + 8 * lesser<int64_t>(size / count, 64), [=](int64_t first, int64_t last) {
    const int64_t begin = std::lower_bound(ids, ids + size, first) - ids;
    const int64_t end = std::lower_bound(ids + begin, ids + size, last) - ids;
    int64_t* ends = offsets + 1;
    if ((end - begin) / (last - first) > 256) {
      for (int64_t id = first; id < last; ++id) ends[id] = std::upper_bound(ids + begin, ids + end, id) - ids;
      return;
    }
    // No branch on the data: each id's last entry wins, and ids that have none take the end before them.
    std::fill(ends + first, ends + last, begin);
    for (int64_t p = begin; p < end; ++p) ends[ids[p]] = p + 1;
    for (int64_t id = first, latest = begin; id < last; ++id) ends[id] = latest = greater(latest, ends[id]);
  });
}

// Sorts entries [begin, end), whose ids lie in [first, last), into the same positions of `members`. The
// groups' ends double as the counters.
template <class M, class IdOf, class MemberOf>
void counting_sort(int64_t begin, int64_t end, int64_t first, int64_t last, IdOf id_of, MemberOf member_of,
                   int64_t* ends, M* members) {
  std::fill(ends + first, ends + last, 0);
  for (int64_t i = begin; i < end; ++i) {
    prefetch<1>(address(members + i));
    ++ends[id_of(i)];
  }
  for (int64_t id = first, slot = begin; id < last; ++id) slot += std::exchange(ends[id], slot);
  for (int64_t i = begin; i < end; ++i) members[ends[id_of(i)]++] = static_cast<M>(member_of(i));
}

// M is wide enough for ids and members alike.
template <class M, class I>
const M* sort_members(Context& context, const I* ids, int64_t size, int64_t count, Indices payload,
                      int64_t* offsets) {
  M* members = context.scratch<M>(size);
  offsets[0] = 0;
  const auto member_of = [=](int64_t i) { return payload[i]; };
  if (size < 1 << 15) {
    counting_sort(0, size, 0, count, [=](int64_t i) { return ids[i]; }, member_of, offsets + 1, members);
    return members;
  }

  struct Entry {
    M id, member;
  };
  Entry* entries = context.scratch<Entry>(size);
  const int bucket_bits = lesser(bit_width(size >> 14), 8);
  const int shift = greater(0, bit_width(count - 1) - bucket_bits);
  const int64_t buckets = ((count - 1) >> shift) + 1;
  const int64_t* starts = partition(
      context, size, buckets, [=](int64_t i) { return int64_t{ids[i]} >> shift; },
      [=](int64_t i) { return Entry{static_cast<M>(ids[i]), static_cast<M>(member_of(i))}; }, entries);
  context.parallel(buckets, [=](int64_t b) {
    counting_sort(
        starts[b], starts[b + 1], b << shift, lesser((b + 1) << shift, count),
        [=](int64_t i) { return entries[i].id; }, [=](int64_t i) { return entries[i].member; }, offsets + 1,
        members);
  });
  return members;
}

}  // namespace

Groups group_dense(Context& context, const Ids& ids, int64_t count, const Ids* payload) {
  int64_t* offsets = context.scratch<int64_t>(count + 1);
  Groups groups{{offsets, count}, payload ? payload->values : Indices()};
  with_pointer(ids.values, [&](const auto* typed) {
    if (ids.is_sorted) {
      find_boundaries(context, typed, ids.size, count, offsets);
    } else if (greater(count, payload ? payload->most : ids.size) <= INT32_MAX) {
      groups.members = sort_members<int32_t>(context, typed, ids.size, count, groups.members, offsets);
    } else {
      groups.members = sort_members<int64_t>(context, typed, ids.size, count, groups.members, offsets);
    }
  });
  return groups;
}

}  // namespace segops::cpu::SEGOPS_ISA
