#include <cstring>

#include "core/plans/scatter_softmax.h"
#include "cpu/engine/softmax.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

// Negative ids make groups too.
void softmax_by_ids(Context& context, const Tensor& data, Ids ids, void* output) {
  if (ids.most / 2 >= ids.size)
    return softmax(context, data, SEGOPS_UP_TO_AVX2::group_sparse(context, ids), output);
  if (ids.least < 0) ids = with_dropped_first(context, ids);
  if (data.width() == 1 && !ids.is_sorted)
    return SEGOPS_UP_TO_AVX2::softmax_elements(context, data, ids, output);
  softmax(context, data, SEGOPS_UP_TO_AVX2::group_dense(context, ids, ids.most + 1), output);
}

}  // namespace

void run(const ScatterSoftmax& op, Context& context) {
  const Tensor& data = context.call.input(op.kData);
  const Ids ids = read_ids(context, plan_index(op, context.call));
  char* output = static_cast<char*>(context.call.output(0, data.shape));
  if (data.elements() == 0) return;
  softmax_by_ids(context, data, ids, output);
  if (ids.least >= 0) return;
  const int64_t row = data.width() * size_of(data.type);
  context.parallel_ranges(ids.size, row, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (ids.values[i] < 0) std::memset(output + i * row, 0, row);
    }
  });
}

}  // namespace segops::cpu::SEGOPS_ISA
