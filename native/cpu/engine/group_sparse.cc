// A sample sort. Splitters drawn from the ids make buckets of similar size under any distribution, and an
// id that is frequent enough to be a splitter gets a bucket of its own, which needs no sorting.
#include <memory>
#include <vector>

#include "cpu/engine/counting.h"
#include "cpu/engine/group.h"
#include "cpu/engine/partition.h"
#include "cpu/simd.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

constexpr int64_t kSplitters = 128;
constexpr int64_t kSamplesPerSplitter = 8;
constexpr int64_t kInsertionSortSize = 24;

struct Entry {
  int64_t id, member;
};

void insertion_sort(Entry* entries, int64_t size) {
  for (int64_t i = 1; i < size; ++i) {
    const Entry moved = entries[i];
    int64_t j = i;
    for (; j > 0 && entries[j - 1].id > moved.id; --j) entries[j] = entries[j - 1];
    entries[j] = moved;
  }
}

// A stable radix sort from the top digit. Each level takes at least 5 bits off the range of the ids.
void radix_sort(Entry* entries, Entry* spare, int64_t size) {
  if (size <= kInsertionSortSize) return insertion_sort(entries, size);
  int64_t least = INT64_MAX, most = INT64_MIN;
  for (int64_t i = 0; i < size; ++i) {
    least = lesser(least, entries[i].id);
    most = greater(most, entries[i].id);
  }
  if (least == most) return;
  const auto distance = [least](int64_t id) {
    return static_cast<uint64_t>(id) - static_cast<uint64_t>(least);
  };
  const int shift = greater(0, bit_width(distance(most)) - lesser(bit_width(size), 13));
  std::vector<int64_t> ends((distance(most) >> shift) + 1);
  const auto digit_of = [=](int64_t i) { return distance(entries[i].id) >> shift; };
  count_keys(0, size, ends.data(), digit_of);
  counts_to_slots<int64_t>(ends.data(), ends.size(), 0);
  place_entries(0, size, ends.data(), digit_of, [=](int64_t i) { return entries[i]; }, spare);
  std::copy_n(spare, size, entries);
  if (shift == 0) return;
  int64_t begin = 0;
  for (int64_t end : ends) {
    if (end - begin > kInsertionSortSize) radix_sort(entries + begin, spare, end - begin);
    begin = end;
  }
  insertion_sort(entries, size);  // Only the short stretches are left, so nothing moves far.
}

// Bucket 2k + 1 holds the ids equal to splitter k, and bucket 2k those between it and the one before.
const uint8_t* classify(Context& context, const Ids& ids) {
  std::vector<int64_t> samples(kSplitters * kSamplesPerSplitter);
  for (size_t k = 0; k < samples.size(); ++k)
    samples[k] = ids.values[part_start(ids.size, samples.size(), k)];
  std::sort(samples.begin(), samples.end());
  int64_t splitters[kSplitters];
  for (int64_t k = 0; k < kSplitters; ++k) splitters[k] = samples[(k + 1) * kSamplesPerSplitter - 1];
  splitters[kSplitters - 1] = ids.most;

  uint8_t* buckets = context.scratch<uint8_t>(ids.size);
  context.parallel_ranges(ids.size, 16, [&](int64_t begin, int64_t end) {
    with_pointer(ids.values, [&splitters, buckets, begin, end](const auto* values) {
      // Several searches side by side, as each alone is one chain of dependent loads.
      const auto search = [&](auto count, int64_t i) {
        constexpr int kCount = count;
        int64_t below[kCount] = {};
        SEGOPS_UNROLL for (int64_t step = kSplitters / 2; step > 0; step /= 2) {
          SEGOPS_UNROLL for (int k = 0; k < kCount; ++k) {
            below[k] += step * (splitters[below[k] + step - 1] < values[i + k]);
          }
        }
        SEGOPS_UNROLL for (int k = 0; k < kCount; ++k) {
          buckets[i + k] = static_cast<uint8_t>(2 * below[k] + (splitters[below[k]] == values[i + k]));
        }
      };
      int64_t i = begin;
      for (; i + 4 <= end; i += 4) search(std::integral_constant<int, 4>{}, i);
      for (; i < end; ++i) search(std::integral_constant<int, 1>{}, i);
    });
  });
  return buckets;
}

// Returns the sorted entries, and leaves their members in `members`.
template <class M>
const Entry* sort_entries(Context& context, const Ids& ids, M* members) {
  Entry* entries = context.scratch<Entry>(ids.size);
  const auto finish = [=](int64_t begin, int64_t end, bool needs_sorting) {
    if (needs_sorting) {
      const std::unique_ptr<Entry[]> spare(new Entry[end - begin]);
      radix_sort(entries + begin, spare.get(), end - begin);
    }
    for (int64_t p = begin; p < end; ++p) members[p] = static_cast<M>(entries[p].member);
  };
  const auto entry_of = [values = ids.values](int64_t i) { return Entry{values[i], i}; };
  if (ids.size < 1 << 15) {
    for (int64_t i = 0; i < ids.size; ++i) entries[i] = entry_of(i);
    finish(0, ids.size, true);
    return entries;
  }
  const uint8_t* buckets = classify(context, ids);
  const int64_t* starts =
      partition(context, ids.size, 2 * kSplitters, [=](int64_t i) { return buckets[i]; }, entry_of, entries);
  context.parallel(2 * kSplitters, [&](int64_t b) { finish(starts[b], starts[b + 1], b % 2 == 0); });
  return entries;
}

// The stretches of equal values in a sorted sequence.
template <class IdAt>
Runs find_runs(Context& context, int64_t size, IdAt id_at) {
  const int64_t parts = lesser(size, task_count(size * 8));
  int64_t* firsts = context.scratch<int64_t>(parts + 1);
  const auto begin_of = [=](int64_t part) { return greater<int64_t>(1, part_start(size, parts, part)); };
  context.parallel(parts, [=](int64_t part) {
    int64_t changes = 0;
    for (int64_t p = begin_of(part), end = begin_of(part + 1); p < end; ++p)
      changes += id_at(p) != id_at(p - 1);
    firsts[part + 1] = changes;
  });
  firsts[0] = size > 0;
  for (int64_t part = 0; part < parts; ++part) firsts[part + 1] += firsts[part];

  const int64_t count = firsts[parts];
  int64_t* offsets = context.scratch<int64_t>(count + 1);
  offsets[0] = 0;
  offsets[count] = size;
  context.parallel(parts, [=](int64_t part) {
    for (int64_t p = begin_of(part), run = firsts[part], last = firsts[part + 1]; run < last; ++p) {
      offsets[run] = p;
      run += id_at(p) != id_at(p - 1);
    }
  });
  return {offsets, count};
}

}  // namespace

Groups group_sparse(Context& context, const Ids& ids) {
  Groups groups{};
  if (ids.is_sorted) {
    with_pointer(ids.values, [&](const auto* values) {
      groups.runs = find_runs(context, ids.size, [=](int64_t p) { return values[p]; });
    });
    return groups;
  }
  with_index_type(ids.size <= INT32_MAX ? DType::kInt32 : DType::kInt64, [&](auto member) {
    auto* members = context.scratch<decltype(member)>(ids.size);
    const Entry* entries = sort_entries(context, ids, members);
    groups = {find_runs(context, ids.size, [=](int64_t p) { return entries[p].id; }), members};
  });
  return groups;
}

}  // namespace segops::cpu::SEGOPS_ISA
