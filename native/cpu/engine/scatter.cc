// Reductions by an unsorted index.
#include <algorithm>

#include "cpu/engine/group.h"
#include "cpu/engine/reduce.h"
#include "cpu/engine/reorder.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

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
  int64_t* arg = nullptr;
  const auto allocate = [&](int64_t count) {
    output = context.call.output(0, rows.data.with_leading({count}));
    if (rows.has_arg) arg = static_cast<int64_t*>(context.call.output(1, rows.data.with_leading({count})));
  };
  const auto by_elements = [&](Indices ids, int64_t count, bool drops_first = false) {
    const bool is_done =
        SEGOPS_UP_TO_AVX2::scatter_elements(context, rows, ids, index.elements(),
                                            source ? source->values : Indices(), count, drops_first, output);
    if (is_done && arg)
      find_first_elements(rows.data, drops_first ? index.indices() : ids, output, count - drops_first, arg);
    return is_done;
  };
  const Ids* const payload = rows.weights.tensor ? nullptr : source;
  const auto by_groups = [&](const Groups& groups) {
    if (arg) return reduce_with_arg(context, rows, {groups.runs, groups.members, {}}, output, arg);
    if (!rows.weights.tensor) return void(reduce(context, rows, {groups.runs, groups.members, {}}, output));
    const Indices sources = with_pointer(source->values, [&](const auto* values) {
      return Indices(reorder(context, values, groups.members, source->size));
    });
    reduce(context, rows, {groups.runs, sources, groups.members}, output);
  };
  const int64_t width = rows.data.width(), size = index.elements();
  // A pass over the index would have nothing to tell but errors, so these are caught on the way instead.
  if (width > 0 && plan.count > 0 && plan.count <= size && starts_unsorted(index)) {
    allocate(*plan.count);
    if (width == 1) {
      if (by_elements(index.indices(), *plan.count)) return;
    } else if (const auto groups =
                   SEGOPS_UP_TO_AVX2::group_unchecked(context, index.indices(), size, *plan.count, payload)) {
      return by_groups(*groups);
    }
  }

  Ids ids = read_ids(context, plan.index);
  const int64_t count = plan.count.value_or(greater<int64_t>(ids.most, -1) + 1);
  if (!output) allocate(count);
  if (count == 0 || width == 0) return;
  // Dropped entries make a segment before the others, which gets no result.
  const bool drops = ids.least < 0;
  if (drops) ids = with_dropped_first(context, ids);
  if (width == 1 && (!ids.is_sorted || size / count < 32))
    return void(by_elements(ids.values, count + drops, drops));
  const Groups groups = SEGOPS_UP_TO_AVX2::group_dense(context, ids, count + drops, payload);
  by_groups({{groups.runs.offsets + drops, count}, groups.members});
}

}  // namespace segops::cpu::SEGOPS_ISA
