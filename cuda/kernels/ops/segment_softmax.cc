#include "kernels/reduce.h"

namespace segops::cuda {

void run(const SegmentSoftmax& op, Context& context) {
  const Tensor& data = context.call.input(op.kData);
  const Selection selection =
      select_runs(context, {context.call.input(op.kSegments), op.encoding, data.rows()});
  char* output = static_cast<char*>(context.call.output(0, data.shape));
  const int64_t row = data.width() * size_of(data.type);
  context.clear(output, selection.begin * row);
  context.clear(output + selection.end * row, (data.rows() - selection.end) * row);
  softmax(context, data, selection, output);
}

}  // namespace segops::cuda
