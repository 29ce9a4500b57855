#include "core/plans/scatter_softmax.h"
#include "kernels/reduce.h"

namespace segops::cuda {

void run(const ScatterSoftmax& op, Context& context) {
  const Tensor& data = context.call.input(op.kData);
  const IndexRule ids = plan_index(op, context.call);
  check_indices(context, ids);
  void* output = context.call.output(0, data.shape);
  if (data.elements() == 0 || ids.most < 0) return;
  // Without num_segments, all the ids' bits are sorted, since their range could only be learnt by a wait.
  const bool is_dense = ids.most / 2 < data.rows();
  softmax(context, data,
          is_dense ? group_dense(context, ids, ids.most + 1) : group_sparse(context, ids, false), output);
}

}  // namespace segops::cuda
