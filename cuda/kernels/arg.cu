// A second pass over the data finds the rows of its extremes. The least of several integers is the same in
// any order, so atomics leave the result deterministic.
#include "kernels/packs.h"
#include "kernels/reduce.h"

namespace segops::cuda {
namespace {

struct FillRows {
  int64_t* arg;
  int64_t row;

  SEGOPS_DEVICE void operator()(int64_t i) const { arg[i] = row; }
};

template <class T>
struct OfferRows {
  const T *data, *output;
  int64_t width;
  Runs runs;
  Indices index;
  IndexRule rule;
  int64_t* arg;

  SEGOPS_DEVICE void operator()(int64_t i) const {
    const int64_t row = i / width;
    const int64_t segment =
        index.data ? rule.wrap(index[row]) : count_below(runs, runs.count + 1, row + 1) - 1;
    if (segment < 0 || segment >= runs.count) return;
    const int64_t at = segment * width + (i - row * width);
    const Acc<T> value = widen(data[i]);
    if (value == widen(output[at]) || value != value) atomicMin(reinterpret_cast<long long*>(arg + at), row);
  }
};

}  // namespace

void find_first_rows(Context& context, const Tensor& data, const Runs& runs, const IndexRule* index,
                     const void* output, int64_t* arg) {
  for_each(context, runs.count * data.width(), FillRows{arg, data.rows()});
  const auto offer = [&](auto element) {
    using T = decltype(element);
    for_each(context, data.elements(),
             OfferRows<T>{data.as<T>(), static_cast<const T*>(output), data.width(), runs,
                          index ? index->tensor->indices() : Indices(), index ? *index : IndexRule{}, arg});
  };
  is_float(data.type) ? with_float_type(data.type, offer) : with_index_type(data.type, offer);
}

}  // namespace segops::cuda
