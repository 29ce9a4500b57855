#include "kernels/group.h"

#include "kernels/launch.h"
#include "kernels/primitives.h"

namespace segops::cuda {
namespace {

// Keys count from `least`, so that they sort as unsigned.
template <class W>
struct MakePairs {
  Ids ids;
  int64_t least;
  Pairs<W> pairs;

  SEGOPS_DEVICE void operator()(int64_t i) const {
    pairs.keys[i] = static_cast<W>(static_cast<uint64_t>(ids[i]) - static_cast<uint64_t>(least));
    pairs.values[i] = static_cast<W>(i);
  }
};

struct Sorted {
  Indices keys, members;
};

template <class W>
Sorted sort_as(Context& context, const Ids& ids, int64_t least, int bits) {
  Pairs<W> pairs{context.scratch<W>(ids.size), context.scratch<W>(ids.size)};
  for_each(context, ids.size, MakePairs<W>{ids, least, pairs});
  pairs = sort_pairs(context, pairs, ids.size, bits);
  using Signed = std::make_signed_t<W>;
  return {reinterpret_cast<const Signed*>(pairs.keys), reinterpret_cast<const Signed*>(pairs.values)};
}

// Only the bits that [least, most] needs are sorted. Keys read back right if `most` fits their sign.
Sorted sort_ids(Context& context, const Ids& ids, int64_t least, int64_t most, int narrow_bits) {
  const int bits = 64 - __builtin_clzll((static_cast<uint64_t>(most) - static_cast<uint64_t>(least)) | 1);
  return bits <= narrow_bits && ids.size <= INT32_MAX ? sort_as<uint32_t>(context, ids, least, bits)
                                                      : sort_as<uint64_t>(context, ids, least, bits);
}

template <class Keys>
struct FindOffsets {
  Keys keys;
  int64_t size;
  int64_t* offsets;

  SEGOPS_DEVICE void operator()(int64_t id) const { offsets[id] = count_below(keys, size, id); }
};

struct MarkStarts {
  Indices keys;
  uint64_t* marks;

  SEGOPS_DEVICE void operator()(int64_t p) const { marks[p] = p == 0 || keys[p] != keys[p - 1]; }
};

// `ranks[p]` counts the groups that start at p or before.
struct PlaceStarts {
  const uint64_t* ranks;
  int64_t size;
  int64_t* offsets;
  Report::Word* distinct;

  SEGOPS_DEVICE void operator()(int64_t p) const {
    const uint64_t groups = ranks[size - 1];
    if (p == 0 || ranks[p] != ranks[p - 1]) offsets[ranks[p] - 1] = p;
    if (static_cast<uint64_t>(p + 1) >= groups) offsets[p + 1] = size;
    if (p == 0) *distinct = groups;
  }
};

}  // namespace

Groups group_dense(Context& context, const Ids& ids, int64_t count, bool is_sorted) {
  int64_t* offsets = context.scratch<int64_t>(count + 1);
  if (is_sorted) {
    for_each(context, count + 1, FindOffsets<Ids>{ids, ids.size, offsets});
    return {{offsets, count}, {}};
  }
  const Sorted sorted = sort_ids(context, ids, 0, count - 1, 31);
  for_each(context, count + 1, FindOffsets<Indices>{sorted.keys, ids.size, offsets});
  return {{offsets, count}, sorted.members};
}

Groups group_sparse(Context& context, const Ids& ids, Report::Word* distinct) {
  if (ids.size == 0) return {};
  int64_t least = ids.rule.is_open ? ids.rule.least : 0, most = ids.rule.most;
  if (ids.rule.is_open && !ids.values.wide) {
    least = greater<int64_t>(least, INT32_MIN);
    most = INT32_MAX;
  }
  const Sorted sorted = sort_ids(context, ids, least, most, 32);
  uint64_t* ranks = context.scratch<uint64_t>(ids.size);
  int64_t* offsets = context.scratch<int64_t>(ids.size + 1);
  for_each(context, ids.size, MarkStarts{sorted.keys, ranks});
  running_sum(context, ranks, ids.size);
  for_each(context, ids.size, PlaceStarts{ranks, ids.size, offsets, distinct});
  return {{offsets, ids.size}, sorted.members};
}

}  // namespace segops::cuda
