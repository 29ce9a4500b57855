#include "core/plans/scatter_softmax.h"
#include "cpu/engine/softmax.h"

namespace segops::cpu::SEGOPS_ISA {

void run(const ScatterSoftmax& op, Context& context) {
  const Tensor& data = context.call.input(op.kData);
  const Ids ids = read_ids(context, plan_index(op, context.call));
  void* output = context.call.output(0, data.shape);
  if (data.elements() == 0) return;
  const bool is_dense = ids.most / 2 < ids.size;
  if (is_dense && data.width() == 1 && !ids.is_sorted)
    return SEGOPS_UP_TO_AVX2::softmax_elements(context, data, ids, output);
  softmax(context, data,
          is_dense ? SEGOPS_UP_TO_AVX2::group_dense(context, ids, ids.most + 1)
                   : SEGOPS_UP_TO_AVX2::group_sparse(context, ids),
          output);
}

}  // namespace segops::cpu::SEGOPS_ISA
