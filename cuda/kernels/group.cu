#include "kernels/group.h"

#include "kernels/scan.h"
#include "kernels/sort.h"

namespace segops::cuda {
namespace {

// An index input, with negative values counted from the end. A bad one reads as the lowest that is allowed.
struct Ids {
  Indices values;
  IndexRule rule;

  explicit Ids(const IndexRule& rule) : values(rule.tensor->indices()), rule(rule) {}

  SEGOPS_DEVICE int64_t operator[](int64_t i) const {
    const int64_t value = values[i];
    return rule.wrap(rule.accepts(value) ? value : rule.least);
  }
};

struct FoundIds {
  unsigned long long count, is_unsorted;
};

SEGOPS_KERNEL measure_ids_kernel(Ids ids, int64_t size, FoundIds* found) {
  unsigned long long count = 0, is_unsorted = 0;
  for (int64_t i = thread_number(); i < size; i += thread_count()) {
    const int64_t id = ids[i];
    count = greater(count, static_cast<unsigned long long>(id) + 1);
    is_unsorted |= i > 0 && ids[i - 1] > id;
  }
  atomic_max_of_warp(&found->count, count);
  atomic_max_of_warp(&found->is_unsorted, is_unsorted);
}

// Keys count from `least`, so that they sort as unsigned.
template <class W>
struct MakePairs {
  Ids ids, source;
  bool has_source;
  int64_t least;
  Pairs<W> pairs;

  SEGOPS_DEVICE void operator()(int64_t i) const {
    const int64_t id = ids[i], member = has_source ? source[i] : i;
    pairs.keys[i] = static_cast<W>(static_cast<uint64_t>(id) - static_cast<uint64_t>(least));
    pairs.values[i] = static_cast<W>(member);
  }
};

struct Sorted {
  Indices keys, members;
};

template <class W>
Sorted sort_as(Context& context, const IndexRule& ids, const IndexRule* source, int64_t least, int bits) {
  const int64_t size = ids.tensor->elements(), stride = ceil_div<int64_t>(size, 64) * 64;
  W* block = context.scratch<W>(4 * stride);
  Pairs<W> pairs{block, block + stride};
  checking_for_each(context, size,
                    MakePairs<W>{Ids(ids), Ids(source ? *source : ids), source != nullptr, least, pairs});
  if (size > 1) pairs = sort_pairs(context, pairs, {block + 2 * stride, block + 3 * stride}, size, bits);
  using Signed = std::make_signed_t<W>;
  return {reinterpret_cast<const Signed*>(pairs.keys), reinterpret_cast<const Signed*>(pairs.values)};
}

// Only the bits that [least, most] needs are sorted. Keys read back right if `most` fits their sign.
Sorted sort_ids(Context& context, const IndexRule& ids, const IndexRule* source, int64_t least, int64_t most,
                int narrow_bits) {
  const int bits = 64 - __builtin_clzll((static_cast<uint64_t>(most) - static_cast<uint64_t>(least)) | 1);
  const bool is_narrow =
      bits <= narrow_bits && ids.tensor->elements() <= INT32_MAX && (!source || source->most <= INT32_MAX);
  return is_narrow ? sort_as<uint32_t>(context, ids, source, least, bits)
                   : sort_as<uint64_t>(context, ids, source, least, bits);
}

struct FindOffsets {
  Indices keys;
  int64_t size, count, first_key;
  int64_t* offsets;
  unsigned* counters;

  SEGOPS_DEVICE void operator()(int64_t i) const {
    if (i < count) offsets[i] = count_below(keys, size, first_key + i);
    if (i < kCounters) counters[i] = 0;
  }
};

Groups find_runs(Context& context, Sorted sorted, int64_t size, int64_t count, int64_t first_key = 0) {
  auto* offsets = context.scratch<int64_t>(count + kCounters / 2);
  auto* counters = reinterpret_cast<unsigned*>(offsets + count);
  for_each(context, greater<int64_t>(count, kCounters),
           FindOffsets{sorted.keys, size, count, first_key, offsets, counters});
  return {{offsets, count, count, size}, sorted.members, counters};
}

struct FindStarts {
  Indices keys;
  int64_t *offsets, *count;

  SEGOPS_DEVICE uint64_t value(int64_t p) const { return p == 0 || keys[p] != keys[p - 1]; }
  SEGOPS_DEVICE void place(int64_t p, uint64_t is_start, uint64_t group) const {
    if (is_start) offsets[group] = p;
  }
  SEGOPS_DEVICE void finish(Totals all) const { *count = static_cast<int64_t>(all.sum); }
};

}  // namespace

IndexStatistics measure_ids(Context& context, const IndexRule& ids) {
  FoundIds* on_device = context.scratch<FoundIds>(1);
  context.clear(on_device, sizeof(FoundIds));
  // Several values per thread, or the atomics would outnumber the loads.
  const int64_t size = ids.tensor->elements();
  launch(context, measure_ids_kernel, ceil_div<int64_t>(size, 16), Ids(ids), size, on_device);
  const FoundIds found = context.download(on_device);
  return {static_cast<int64_t>(found.count), !found.is_unsorted};
}

Groups group_dense(Context& context, const IndexRule& ids, int64_t count, const IndexRule* source) {
  const int64_t least = ids.drops_negative ? -1 : 0;
  return find_runs(context, sort_ids(context, ids, source, least, count - 1, 31), ids.tensor->elements(),
                   count, -least);
}

Groups group_sorted(Context& context, const IndexRule& ids, int64_t count) {
  return find_runs(context, {ids.tensor->indices(), {}}, ids.tensor->elements(), count);
}

Groups group_sparse(Context& context, const IndexRule& ids, bool wait_for_count) {
  const int64_t size = ids.tensor->elements();
  if (size == 0) return {Runs::equal(0, 0)};
  int64_t least = ids.drops_negative ? -1 : ids.is_open ? ids.least : 0, most = ids.most;
  if (ids.is_open && !ids.tensor->indices().wide) {
    least = greater<int64_t>(least, INT32_MIN);
    most = INT32_MAX;
  }
  const Sorted sorted = sort_ids(context, ids, nullptr, least, most, 32);
  int64_t* offsets = context.scratch<int64_t>(size + 1);
  // Offsets that stay as they are lie beyond the rows, and so read as their end.
  if (!wait_for_count) context.clear(offsets, size * sizeof(int64_t), 0x7f);
  scan(context, size, FindStarts{sorted.keys, offsets, offsets + size});
  const int64_t count = wait_for_count ? context.download(offsets + size) : size;
  return {{offsets, count, count, size}, sorted.members};
}

}  // namespace segops::cuda
