#include "core/plans/scatter_softmax.h"
#include "kernels/launch.h"
#include "kernels/reduce.h"

namespace segops::cuda {
namespace {

// Every float type is a number of half words.
struct ClearDropped {
  Indices index;
  int64_t row;
  uint16_t* output;

  SEGOPS_DEVICE void operator()(int64_t i) const {
    if (index[i / row] < 0) output[i] = 0;
  }
};

}  // namespace

void run(const ScatterSoftmax& op, Context& context) {
  const Tensor& data = context.call.input(op.kData);
  const IndexRule ids = plan_index(op, context.call);
  check_indices(context, ids);
  void* output = context.call.output(0, data.shape);
  if (data.elements() == 0) return;
  if (ids.most < 0) return context.clear(output, data.bytes());
  // Without num_segments, all the ids' bits are sorted, since their range could only be learnt by a wait.
  const bool is_dense = ids.most / 2 < data.rows();
  softmax(context, data,
          is_dense ? group_dense(context, ids, ids.most + 1) : group_sparse(context, ids, false), output);
  if (!op.drop_negative) return;
  for_each(context, data.bytes() / 2,
           ClearDropped{ids.tensor->indices(), data.width() * size_of(data.type) / 2,
                        static_cast<uint16_t*>(output)});
}

}  // namespace segops::cuda
