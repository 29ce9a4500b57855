// A counting sort in two steps, each within the cache. First every chunk of the entries is split into
// buckets by the ids' high bits. Then every bucket is collected from the chunks, and sorted by the low bits.
#include <algorithm>
#include <limits>
#include <memory>

#include "cpu/engine/counting.h"
#include "cpu/engine/group.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

constexpr int64_t kChunkEntries = 1 << 14;
constexpr int64_t kChunkBuckets = 256;
constexpr int64_t kPrefetchStep = 64;  // The entries between two rounds of prefetches.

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

// Whether all of ids [begin, end) are in [0, count).
template <class I>
SEGOPS_INLINE bool are_below(const I* ids, int64_t begin, int64_t end, int64_t count) {
  using U = std::make_unsigned_t<I>;
  const U most = static_cast<U>(lesser<int64_t>(count - 1, std::numeric_limits<I>::max()));
  Vec<U> lanes{};  // An id or its distance from `most` is negative, if it is out of range.
  for (; begin + kLanes<U> <= end; begin += kLanes<U>) {
    const auto values = read<Vec<U>>(ids + begin);
    lanes |= values | (most - values);
  }
  U bits = 0;
  SEGOPS_UNROLL for (int lane = 0; lane < kLanes<U>; ++lane) bits |= lanes[lane];
  for (; begin < end; ++begin) bits |= static_cast<U>(ids[begin]) | (most - static_cast<U>(ids[begin]));
  return static_cast<I>(bits) >= 0;
}

// Sorts `size` entries into `members`, from position `begin` on. Their ids lie in [0, count), and the
// groups' `ends` double as the counters.
template <class M, class IdOf, class MemberOf>
void counting_sort(int64_t size, int64_t count, IdOf id_of, MemberOf member_of, int64_t begin, int64_t* ends,
                   M* members) {
  std::fill_n(ends, count, 0);
  for (int64_t i = 0; i < size; i += kPrefetchStep) {
    prefetch_front<kPrefetchStep * sizeof(M)>(address(members + begin + i));
    count_keys(i, lesser(i + kPrefetchStep, size), ends, id_of);
  }
  counts_to_slots(ends, count, begin);
  place_entries(0, size, ends, id_of, member_of, members);
}

// An entry is one word: its member, and below that the `shift` low bits of its id.
template <class Word>
struct Chunks {
  int64_t size, count, buckets;
  int shift;
  Word* words;
  uint16_t* starts;  // For each chunk, where each bucket starts within it, and where the last one ends.

  static_assert(kChunkEntries <= UINT16_MAX);

  Word mask() const { return static_cast<Word>((uint64_t{1} << shift) - 1); }

  // Returns false if an id is not in [0, id_count).
  template <class I, class MemberOf>
  bool split(int64_t chunk, const I* ids, int64_t id_count, MemberOf member_of) const {
    const int64_t begin = chunk * kChunkEntries, end = lesser(begin + kChunkEntries, size);
    const auto bucket_of = [ids, shift = shift](int64_t i) { return int64_t{ids[i]} >> shift; };
    uint32_t slots[kChunkBuckets + 1] = {};
    for (int64_t i = begin; i < end; i += kPrefetchStep) {
      prefetch_front<kPrefetchStep * sizeof(I)>(address(ids + i) + 4 * kPrefetchStep * sizeof(I));
      prefetch_front<kPrefetchStep * sizeof(Word)>(address(words + i));
      if (!are_below(ids, i, lesser(i + kPrefetchStep, end), id_count)) return false;
      count_keys(i, lesser(i + kPrefetchStep, end), slots, bucket_of);
    }
    counts_to_slots(slots, buckets + 1, 0u);
    std::copy_n(slots, buckets + 1, starts + chunk * (buckets + 1));
    const auto word_of = [=, shift = shift, mask = mask()](int64_t i) {
      return static_cast<Word>(static_cast<uint64_t>(member_of(i)) << shift | (ids[i] & mask));
    };
    place_entries(begin, end, slots, bucket_of, word_of, words + begin);
    return true;
  }

  // How many entries the buckets before this one hold.
  int64_t entries_before(int64_t bucket) const {
    int64_t total = 0;
    for (int64_t chunk = 0; chunk < count; ++chunk) total += starts[chunk * (buckets + 1) + bucket];
    return total;
  }

  void collect(int64_t bucket, Word* to) const {
    const auto bound = [&](int64_t chunk, int64_t side) {
      return words + chunk * kChunkEntries + starts[chunk * (buckets + 1) + bucket + side];
    };
    for (int64_t chunk = 0; chunk < count; ++chunk) {
      prefetch_front<4 * kLineBytes>(address(bound(lesser(chunk + 4, count - 1), 0)));
      to = std::copy(bound(chunk, 0), bound(chunk, 1), to);
    }
  }
};

template <class M, class I, class MemberOf>
const M* sort_in_buckets(Context& context, const I* ids, int64_t size, int64_t count, int shift,
                         MemberOf member_of, int64_t* ends) {
  using Word = std::make_unsigned_t<M>;
  const int64_t chunk_count = ceil_div(size, kChunkEntries), buckets = ((count - 1) >> shift) + 1;
  const Chunks<Word> chunks{size,
                            chunk_count,
                            buckets,
                            shift,
                            context.scratch<Word>(size),
                            context.scratch<uint16_t>(chunk_count * (buckets + 1))};
  std::atomic<bool> is_valid = true;
  context.parallel(chunk_count, [&](int64_t chunk) {
    if (!chunks.split(chunk, ids, count, member_of)) is_valid = false;
  });
  if (!is_valid) return nullptr;

  M* members = context.scratch<M>(size);
  context.parallel(buckets, [=](int64_t b) {
    const int64_t begin = chunks.entries_before(b), length = chunks.entries_before(b + 1) - begin;
    const std::unique_ptr<Word[]> bucket(new Word[length]);
    const Word* from = bucket.get();
    chunks.collect(b, bucket.get());
    const Word mask = chunks.mask();
    counting_sort(
        length, lesser<int64_t>(mask + 1, count - (b << shift)), [=](int64_t i) { return from[i] & mask; },
        [=](int64_t i) { return static_cast<M>(uint64_t{from[i]} >> shift); }, begin, ends + (b << shift),
        members);
  });
  return members;
}

// Has no data if an id is not in [0, count).
template <class I, class MemberOf>
Indices sort_members(Context& context, const I* ids, int64_t size, int64_t count, MemberOf member_of,
                     int64_t most_member, int64_t* ends) {
  const int id_bits = bit_width(count - 1), member_bits = bit_width(most_member);
  const int least_shift = greater(0, id_bits - bit_width(kChunkBuckets - 1));
  if (size < 2 * kChunkEntries || member_bits + least_shift > 64) {
    if (!are_below(ids, 0, size, count)) return {};
    int64_t* members = context.scratch<int64_t>(size);
    counting_sort(size, count, [=](int64_t i) { return ids[i]; }, member_of, 0, ends, members);
    return members;
  }
  const int shift = greater(least_shift, id_bits - bit_width(size >> 12));
  if (member_bits + greater(least_shift, 1) <= 32) {
    return sort_in_buckets<int32_t>(context, ids, size, count, lesser(shift, 32 - member_bits), member_of,
                                    ends);
  }
  return sort_in_buckets<int64_t>(context, ids, size, count, lesser(shift, 64 - member_bits), member_of,
                                  ends);
}

}  // namespace

std::optional<Groups> group_unchecked(Context& context, Indices ids, int64_t size, int64_t count,
                                      const Ids* payload) {
  int64_t* offsets = context.scratch<int64_t>(count + 1);
  offsets[0] = 0;
  const Indices members = with_pointer(ids, [&](const auto* typed) {
    const auto sort = [&](auto member_of, int64_t most) {
      return sort_members(context, typed, size, count, member_of, most, offsets + 1);
    };
    if (!payload) return sort([](int64_t i) { return i; }, size - 1);
    return with_pointer(payload->values, [&](const auto* values) {
      return sort([=](int64_t i) { return values[i]; }, payload->most);
    });
  });
  if (!members.data) return std::nullopt;
  return Groups{{offsets, count}, members};
}

Groups group_dense(Context& context, const Ids& ids, int64_t count, const Ids* payload) {
  if (!ids.is_sorted) return group_unchecked(context, ids.values, ids.size, count, payload).value();
  int64_t* offsets = context.scratch<int64_t>(count + 1);
  offsets[0] = 0;
  with_pointer(ids.values,
               [&](const auto* typed) { find_boundaries(context, typed, ids.size, count, offsets + 1); });
  return {{offsets, count}, payload ? payload->values : Indices()};
}

}  // namespace segops::cpu::SEGOPS_ISA
