#include "core/plans/search_sorted.h"
#include "kernels/packs.h"

namespace segops::cuda {
namespace {

template <class T>
struct SearchValue {
  const T *sorted, *values;
  int64_t size, per_row;
  bool right;
  int64_t* positions;

  SEGOPS_DEVICE void operator()(int64_t i) const {
    const T* row = sorted + i / per_row * size;
    const Acc<T> value = widen(values[i]);
    int64_t position = 0;
    for (int64_t left = size, step; left > 0; left -= step) {
      step = search_step(left);
      position += goes_before(widen(row[position + step - 1]), value, right) ? step : 0;
    }
    positions[i] = position;
  }
};

}  // namespace

void run(const SearchSorted& op, Context& context) {
  const SearchPlan plan(op, context.call);
  auto* positions = static_cast<int64_t*>(context.call.output(0, plan.values.shape));
  const auto search = [&](auto element) {
    using T = decltype(element);
    for_each(context, plan.values.elements(),
             SearchValue<T>{plan.sorted.as<T>(), plan.values.as<T>(), plan.size, plan.per_row, op.right,
                            positions});
  };
  is_float(plan.sorted.type) ? with_float_type(plan.sorted.type, search)
                             : with_index_type(plan.sorted.type, search);
}

}  // namespace segops::cuda
