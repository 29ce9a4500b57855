#include <vector>

#include "cpu/engine/group.h"
#include "cpu/engine/partition.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

template <class I>
void find_boundaries(Context& context, const I* ids, int64_t size, int64_t count, int64_t* ends) {
  context.parallel_ranges(count, 8 + 8 * lesser<int64_t>(size / count, 64), [=](int64_t first, int64_t last) {
    const int64_t begin = std::lower_bound(ids, ids + size, first) - ids;
    const int64_t end = std::lower_bound(ids + begin, ids + size, last) - ids;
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

// Sorts `size` entries into `members`, from position `begin` on. Their ids lie in [0, count), and the
// groups' `ends` double as the counters.
template <class M, class IdOf, class MemberOf>
void counting_sort(int64_t size, int64_t count, IdOf id_of, MemberOf member_of, int64_t begin, int64_t* ends,
                   M* members) {
  std::fill_n(ends, count, 0);
  for (int64_t i = 0; i < size; ++i) ++ends[id_of(i)];
  for (int64_t id = 0, slot = begin; id < count; ++id) slot += std::exchange(ends[id], slot);
  for (int64_t i = 0; i < size; ++i) members[ends[id_of(i)]++] = static_cast<M>(member_of(i));
}

// Partitions by the ids' high bits, keeping the `shift` low ones beside each member in one word. Each
// bucket is then sorted within the cache, back into its own place.
template <class M, class I, class MemberOf>
const M* sort_in_buckets(Context& context, const I* ids, int64_t size, int64_t count, int shift,
                         MemberOf member_of, int64_t* ends) {
  using Word = std::make_unsigned_t<M>;
  Word* words = context.scratch<Word>(size);
  const int64_t mask = (int64_t{1} << shift) - 1, buckets = ((count - 1) >> shift) + 1;
  const int64_t* starts = partition(
      context, size, buckets, [=](int64_t i) { return int64_t{ids[i]} >> shift; },
      [=](int64_t i) {
        return static_cast<Word>(static_cast<uint64_t>(member_of(i)) << shift | (ids[i] & mask));
      },
      words);
  context.parallel(buckets, [=](int64_t b) {
    const std::vector<Word> bucket(words + starts[b], words + starts[b + 1]);
    const Word* from = bucket.data();
    counting_sort(
        bucket.size(), lesser(mask + 1, count - (b << shift)), [=](int64_t i) { return from[i] & mask; },
        [=](int64_t i) { return from[i] >> shift; }, starts[b], ends + (b << shift), words);
  });
  return reinterpret_cast<const M*>(words);
}

template <class I, class MemberOf>
Indices sort_members(Context& context, const I* ids, int64_t size, int64_t count, MemberOf member_of,
                     int64_t most_member, int64_t* ends) {
  const int id_bits = bit_width(count - 1), member_bits = bit_width(most_member);
  const int least_shift = greater(0, id_bits - bit_width(kMostBuckets - 1));
  if (size < 1 << 15 || member_bits + least_shift > 64) {
    int64_t* members = context.scratch<int64_t>(size);
    counting_sort(size, count, [=](int64_t i) { return ids[i]; }, member_of, 0, ends, members);
    return members;
  }
  const int shift = greater(least_shift, id_bits - bit_width(size >> 14));
  if (member_bits + greater(least_shift, 1) <= 32) {
    return sort_in_buckets<int32_t>(context, ids, size, count, lesser(shift, 32 - member_bits), member_of,
                                    ends);
  }
  return sort_in_buckets<int64_t>(context, ids, size, count, lesser(shift, 64 - member_bits), member_of,
                                  ends);
}

}  // namespace

Groups group_dense(Context& context, const Ids& ids, int64_t count, const Ids* payload) {
  int64_t* offsets = context.scratch<int64_t>(count + 1);
  offsets[0] = 0;
  Groups groups{{offsets, count}, payload ? payload->values : Indices()};
  with_pointer(ids.values, [&](const auto* typed) {
    if (ids.is_sorted) return find_boundaries(context, typed, ids.size, count, offsets + 1);
    const auto sort = [&](auto member_of, int64_t most) {
      groups.members = sort_members(context, typed, ids.size, count, member_of, most, offsets + 1);
    };
    if (!payload) return sort([](int64_t i) { return i; }, ids.size - 1);
    with_pointer(payload->values,
                 [&](const auto* values) { sort([=](int64_t i) { return values[i]; }, payload->most); });
  });
  return groups;
}

}  // namespace segops::cpu::SEGOPS_ISA
