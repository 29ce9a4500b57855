// Reductions by an unsorted index.
#include <algorithm>

#include "cpu/engine/finish.h"
#include "cpu/engine/group.h"
#include "cpu/engine/reduce.h"
#include "cpu/engine/reorder.h"
#include "cpu/engine/tables.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

// Reduces rows of one element, through tables. Returns false, with the output unwritten, if an id is not in
// [0, count).
template <class T, class Reducer>
bool scatter_elements(Context& context, const ReducePlan& plan, Indices ids, int64_t size, Indices rows,
                      int64_t count, void* output) {
  const Finisher<T, Reducer> finisher(plan, output);
  const Wide<T> start = Reducer::template start<Wide<T>>();
  // Without counts, an empty segment passes for one that holds `start`.
  const bool needs_counts =
      finisher.is_mean || (finisher.initial ? !finisher.include_initial : finisher.empty_value != start);
  const int64_t parts = table_count(size, count);
  Wide<T>* const totals = context.scratch<Wide<T>>(parts * count);
  int64_t* const counts = needs_counts ? context.scratch<int64_t>(parts * count) : nullptr;
  const T* const data = plan.data.as<T>();
  const T* const weights = plan.weights.tensor ? plan.weights.tensor->as<T>() : nullptr;

  std::atomic<bool> is_valid = true;
  context.parallel(parts, [=, &is_valid](int64_t part) {
    Wide<T>* const total = totals + part * count;
    int64_t* const seen = counts ? counts + part * count : nullptr;
    std::fill_n(total, count, start);
    if (seen) std::fill_n(seen, count, 0);
    const int64_t begin = part_start(size, parts, part), end = part_start(size, parts, part + 1);
    const auto add_each = [=](const auto* id, auto add) {
      return each_place(total, count, id, rows.data ? nullptr : data, begin, end,
                        [=](int64_t i, int64_t segment) SEGOPS_INLINE_LAMBDA {
                          total[segment] =
                              Reducer::template combine<Wide<T>>(total[segment], add(i, segment));
                        });
    };
    const bool is_done = with_pointer(ids, [=](const auto* id) {
      if (!rows.data && !weights && !seen)
        return add_each(id, [=](int64_t i, int64_t) { return load_one(data + i); });
      return add_each(id, [=](int64_t i, int64_t segment) {
        if (seen) ++seen[segment];
        const Acc<T> value = load_one(data + rows[i]);
        return weights ? value * load_one(weights + i) : value;
      });
    });
    if (!is_done) is_valid = false;
  });
  if (!is_valid) return false;

  context.parallel_ranges(count, 8 * parts, [=](int64_t first, int64_t last) {
    for (int64_t segment = first; segment < last; ++segment) {
      Wide<T> total = totals[segment];
      int64_t seen = counts ? counts[segment] : 1;
      for (int64_t part = 1; part < parts; ++part) {
        total = Reducer::combine(total, totals[part * count + segment]);
        if (counts) seen += counts[part * count + segment];
      }
      finisher.finish(segment, total, seen);
    }
  });
  return true;
}

bool starts_unsorted(const Tensor& index) {
  return with_pointer(index.indices(), [&](const auto* id) {
    return !std::is_sorted(id, id + lesser<int64_t>(index.elements(), 64));
  });
}

}  // namespace

void scatter(Context& context, const ScatterPlan& plan, const Ids* source) {
  const ReducePlan& rows = plan.reduce;
  const Tensor& index = *plan.index.tensor;
  void* output = nullptr;
  const auto by_elements = [&](Indices ids, int64_t count) {
    bool is_done = false;
    with_reducer(rows.data.type, rows.reduction, [&](auto element, auto reducer) {
      is_done = scatter_elements<decltype(element), decltype(reducer)>(
          context, rows, ids, index.elements(), source ? source->values : Indices(), count, output);
    });
    return is_done;
  };
  const Ids* const payload = rows.weights.tensor ? nullptr : source;
  const auto by_groups = [&](const Groups& groups) {
    if (!rows.weights.tensor) return void(reduce(context, rows, {groups.runs, groups.members, {}}, output));
    const Indices sources = with_pointer(source->values, [&](const auto* values) {
      return Indices(reorder(context, values, groups.members, source->size));
    });
    reduce(context, rows, {groups.runs, sources, groups.members}, output);
  };
  const int64_t width = rows.data.width(), size = index.elements();
  // A pass over the index would have nothing to tell but errors, so these are caught on the way instead.
  if (width > 0 && plan.count > 0 && plan.count <= size && starts_unsorted(index)) {
    output = context.call.output(0, rows.data.with_leading({*plan.count}));
    if (width == 1) {
      if (by_elements(index.indices(), *plan.count)) return;
    } else if (const auto groups = group_unchecked(context, index.indices(), size, *plan.count, payload)) {
      return by_groups(*groups);
    }
  }

  const Ids ids = read_ids(context, plan.index);
  const int64_t count = plan.count.value_or(size ? ids.most + 1 : 0);
  if (!output) output = context.call.output(0, rows.data.with_leading({count}));
  if (count == 0 || width == 0) return;
  if (width == 1 && (!ids.is_sorted || size / count < 32)) return void(by_elements(ids.values, count));
  by_groups(group_dense(context, ids, count, payload));
}

}  // namespace segops::cpu::SEGOPS_ISA
