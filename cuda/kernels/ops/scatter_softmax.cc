#include "core/plans/scatter_softmax.h"
#include "kernels/reduce.h"

namespace segops::cuda {

void run(const ScatterSoftmax& op, Context& context) {
  const Tensor& data = context.call.input(op.kData);
  const Ids ids(plan_index(op, context.call));
  Survey survey(context);
  survey.check_ids(ids);
  const Report::OfIds found = survey.finish().ids[0];
  void* output = context.call.output(0, data.shape);
  if (data.elements() == 0) return;
  const Groups groups = found.count / 2 < static_cast<uint64_t>(ids.size)
                            ? group_dense(context, ids, static_cast<int64_t>(found.count), !found.is_unsorted)
                            : group_sparse(context, ids, survey.groups());
  softmax(context, data, {groups, 0, ids.size}, output);
}

}  // namespace segops::cuda
