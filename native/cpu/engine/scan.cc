#include "cpu/engine/scan.h"

#include <algorithm>

#include "cpu/simd.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

struct IndexStatistics {
  int64_t least, most;
  bool is_sorted;
};

// Of [begin, end), which is not empty, and of its order after the value before it.
template <class I>
IndexStatistics statistics_of(const I* values, int64_t begin, int64_t end) {
  constexpr int kStep = 2 * kLanes<I>;
  IndexStatistics found{values[begin], values[begin], begin == 0 || values[begin - 1] <= values[begin]};
  Vec<I> least = splat<Vec<I>>(values[begin]), most = least, descents{};
  int64_t i = begin + 1;
  for (; i + kStep <= end; i += kStep) {
    const Vec<I> a = load(values + i), b = load(values + i + kLanes<I>);
    descents |= (load(values + i - 1) > a) | (load(values + i + kLanes<I> - 1) > b);
    const auto ascends = a < b;
    const Vec<I> low = ascends ? a : b, high = ascends ? b : a;
    least = low < least ? low : least;
    most = high > most ? high : most;
  }
  const auto note = [&](int64_t low, int64_t high, bool descends) {
    found = {lesser(found.least, low), greater(found.most, high), found.is_sorted && !descends};
  };
  for (int lane = 0; lane < kLanes<I>; ++lane) note(least[lane], most[lane], descents[lane]);
  for (; i < end; ++i) note(values[i], values[i], values[i - 1] > values[i]);
  return found;
}

}  // namespace

Ids scan_ids(Context& context, Indices values, int64_t size) {
  Ids ids{values, size};
  const int64_t parts = lesser(size, task_count(size * 4));
  IndexStatistics* of_part = context.scratch<IndexStatistics>(parts);
  context.parallel(parts, [&](int64_t part) {
    with_pointer(values, [&](const auto* typed) {
      of_part[part] = statistics_of(typed, part_start(size, parts, part), part_start(size, parts, part + 1));
    });
  });
  for (int64_t part = 0; part < parts; ++part) {
    ids.least = lesser(ids.least, of_part[part].least);
    ids.most = greater(ids.most, of_part[part].most);
    ids.is_sorted &= of_part[part].is_sorted;
  }
  return ids;
}

Ids read_ids(Context& context, const IndexRule& rule) {
  const Ids ids = scan_ids(context, rule.tensor->indices(), rule.tensor->elements());
  if (ids.size == 0) return ids;
  if (!rule.accepts(ids.least) || !rule.accepts(ids.most)) {
    for (int64_t i = 0; i < ids.size; ++i) {
      if (!rule.accepts(ids.values[i])) rule.refuse(i, ids.values[i]);
    }
  }
  if (rule.drops_negative || rule.wrap(ids.least) == ids.least) return ids;
  int64_t* wrapped = context.scratch<int64_t>(ids.size);
  context.parallel_ranges(ids.size, 16, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) wrapped[i] = rule.wrap(ids.values[i]);
  });
  return scan_ids(context, wrapped, ids.size);
}

Ids with_dropped_first(Context& context, const Ids& ids) {
  const auto raised = [](int64_t id) { return greater<int64_t>(id, -1) + 1; };
  int64_t* values = context.scratch<int64_t>(ids.size);
  context.parallel_ranges(ids.size, 16, [&](int64_t begin, int64_t end) {
    with_pointer(ids.values,
                 [=](const auto* id) { std::transform(id + begin, id + end, values + begin, raised); });
  });
  return {values, ids.size, raised(ids.least), raised(ids.most), ids.is_sorted};
}

}  // namespace segops::cpu::SEGOPS_ISA
