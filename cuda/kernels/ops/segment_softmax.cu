#include "core/ops/segment_softmax.h"
#include "kernels/launch.h"
#include "kernels/reduce.h"

namespace segops::cuda {
namespace {

// Zeroes the rows before the first segment and after the last. Every float type is a number of half words.
SEGOPS_KERNEL clear_outside_kernel(Runs runs, int64_t row, uint16_t* output) {
  const int64_t begin = runs[0] * row, end = runs[runs.count] * row;
  for (int64_t i = thread_number(); i < begin; i += thread_count()) output[i] = 0;
  for (int64_t i = end + thread_number(); i < runs.rows * row; i += thread_count()) output[i] = 0;
}

}  // namespace

void run(const SegmentSoftmax& op, Context& context) {
  const Tensor& data = context.call.input(op.kData);
  const Runs runs = read_runs(context, {context.call.input(op.kSegments), op.encoding, data.rows()});
  void* output = context.call.output(0, data.shape);
  if (op.encoding != Encoding::kLengths && data.elements() > 0) {
    const int64_t threads = lesser<int64_t>(data.elements(), 4 * kBlock * context.device.multiprocessors);
    launch(context, clear_outside_kernel, threads, runs, data.width() * size_of(data.type) / 2,
           static_cast<uint16_t*>(output));
  }
  softmax(context, data, {runs}, output);
}

}  // namespace segops::cuda
