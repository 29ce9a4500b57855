// The reduction of single elements by an unsorted index, through tables in place of grouping.
#include <algorithm>

#include "cpu/engine/finish.h"
#include "cpu/engine/reduce.h"
#include "cpu/engine/tables.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

// Entry i is `data[rows[i]]`, times `weights[i]` if there are any, and goes to place `ids[i]` of `count`.
template <class T>
struct Elements {
  const T *data, *weights;
  Indices ids, rows;
  int64_t count;
};

template <class T>
using FillTable = bool (*)(Elements<T>, int64_t, int64_t, Wide<T>*, int64_t*);

// Combines entries [begin, end) into `total`, and counts them in `seen` if that is given.
template <class T, class Reducer>
bool fill_table(Elements<T> from, int64_t begin, int64_t end, Wide<T>* total, int64_t* seen) {
  // Unrolled loops take long to compile, so the rarer reductions go without.
  constexpr bool kIsTuned =
      std::is_same_v<Reducer, Sum> || (std::is_same_v<T, float> && !std::is_same_v<Reducer, Product>);
  return with_pointer(from.ids, [=](const auto* ids) {
    const auto add_each = [=](auto value_of) SEGOPS_INLINE_LAMBDA {
      return each_place<kIsTuned ? 8 : 1>(total, from.count, ids, from.rows.data ? nullptr : from.data, begin,
                                          end, [=](int64_t i, int64_t id) SEGOPS_INLINE_LAMBDA {
                                            total[id] = Reducer::template combine<Wide<T>>(total[id],
                                                                                           value_of(i, id));
                                          });
    };
    if constexpr (kIsTuned) {
      if (!from.rows.data && !from.weights && !seen)
        return add_each([=](int64_t i, int64_t) { return load_one(from.data + i); });
    }
    return add_each([=](int64_t i, int64_t id) {
      if (seen) ++seen[id];
      const Acc<T> value = load_one(from.data + from.rows[i]);
      return from.weights ? value * load_one(from.weights + i) : value;
    });
  });
}

template <class T>
bool scatter_as(Context& context, const ReducePlan& plan, Indices ids, int64_t size, Indices rows,
                int64_t count, bool drops_first, void* output, FillTable<T> fill) {
  const Finisher<T> finisher(plan, output);
  const AnyReducer reducer = finisher.reducer;
  const Wide<T> start = reducer.start<Wide<T>>();
  // Without counts, an empty segment passes for one that holds `start`.
  const bool needs_counts =
      finisher.is_mean || (finisher.initial ? !finisher.include_initial : finisher.empty_value != start);
  const int64_t parts = table_count(size, count);
  Wide<T>* const totals = context.scratch<Wide<T>>(parts * count);
  int64_t* const counts = needs_counts ? context.scratch<int64_t>(parts * count) : nullptr;
  const T* const weights = plan.weights.tensor ? plan.weights.tensor->as<T>() : nullptr;
  const Elements<T> elements{plan.data.as<T>(), weights, ids, rows, count};

  std::atomic<bool> is_valid = true;
  context.parallel(parts, [=, &is_valid](int64_t part) {
    Wide<T>* const total = totals + part * count;
    int64_t* const seen = counts ? counts + part * count : nullptr;
    std::fill_n(total, count, start);
    if (seen) std::fill_n(seen, count, 0);
    const int64_t begin = part_start(size, parts, part), end = part_start(size, parts, part + 1);
    if (!fill(elements, begin, end, total, seen)) is_valid = false;
  });
  if (!is_valid) return false;

  context.parallel_ranges(count, 8 * parts, [=](int64_t first, int64_t last) {
    for (int64_t part = 1; part < parts; ++part)
      fold<Wide<T>>(reducer, totals + first, totals + part * count + first, last - first);
    const Finisher<T> own = finisher;  // A copy, which stores to the output cannot be taken to change.
    for (int64_t segment = greater<int64_t>(first, drops_first); segment < last; ++segment) {
      int64_t seen = counts ? 0 : 1;
      for (int64_t part = 0; counts && part < parts; ++part) seen += counts[part * count + segment];
      own.finish(segment - drops_first, totals[segment], seen);
    }
  });
  return true;
}

}  // namespace

bool scatter_elements(Context& context, const ReducePlan& plan, Indices ids, int64_t size, Indices rows,
                      int64_t count, bool drops_first, void* output) {
  bool is_done = false;
  with_reducer(plan.data.type, plan.reduction, [&](auto element, auto reducer) {
    using T = decltype(element);
    is_done = scatter_as<T>(context, plan, ids, size, rows, count, drops_first, output,
                            fill_table<T, decltype(reducer)>);
  });
  return is_done;
}

}  // namespace segops::cpu::SEGOPS_ISA
