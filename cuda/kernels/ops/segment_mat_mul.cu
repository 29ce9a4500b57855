// The host reads the segments, and enqueues a product for each that has rows.
#include "core/plans/segment_mat_mul.h"
#include "kernels/blas.h"
#include "kernels/launch.h"
#include "kernels/segments.h"

namespace segops::cuda {
namespace {

struct WriteOffsets {
  Runs runs;
  int64_t* offsets;

  SEGOPS_DEVICE void operator()(int64_t i) const { offsets[i] = runs[i]; }
};

// Gives each row its segment's bias, in half words, of which every float type is a number.
struct SpreadBias {
  Runs runs;
  int64_t first_row, row;
  const uint16_t* bias;
  uint16_t* output;

  SEGOPS_DEVICE void operator()(int64_t i) const {
    const int64_t segment = count_below(runs, runs.count, first_row + i / row + 1) - 1;
    output[first_row * row + i] = bias[segment * row + i % row];
  }
};

}  // namespace

void run(const SegmentMatMul& op, Context& context) {
  const SegmentMatMulPlan plan(op, context.call);
  context.prepare_to_wait("waits for the sizes of its products, which depend on the data");
  const Runs runs = read_runs(context, plan.segments);
  std::vector<int64_t> offsets(runs.count + 1);
  int64_t* const on_device = context.scratch<int64_t>(runs.count + 1);
  for_each(context, runs.count + 1, WriteOffsets{runs, on_device});
  context.copy_and_wait(offsets.data(), on_device, offsets.size() * sizeof(int64_t), cudaMemcpyDeviceToHost);

  char* const output = static_cast<char*>(plan.allocate_output(context.call));
  if (plan.data.rows() == 0 || plan.columns == 0) return;
  const int64_t size = size_of(plan.data.type), row = plan.columns * size, begin = offsets.front(),
                end = offsets.back();
  context.clear(output, begin * row);
  context.clear(output + end * row, (plan.data.rows() - end) * row);
  if (plan.bias) {
    for_each(context, (end - begin) * row / 2,
             SpreadBias{runs, begin, row / 2, plan.bias.as<uint16_t>(), reinterpret_cast<uint16_t*>(output)});
  }
  if (plan.inner == 0) return context.clear(output + begin * row, plan.bias ? 0 : (end - begin) * row);
  for (int64_t segment = 0; segment < runs.count; ++segment) {
    const int64_t first = offsets[segment], rows = offsets[segment + 1] - first;
    if (rows == 0) continue;
    multiply(context,
             {plan.data.type, plan.data.as<char>() + first * plan.inner * size,
              plan.weights.as<char>() + segment * plan.inner * row, output + first * row, rows, plan.inner,
              plan.columns, plan.is_transposed},
             bool{plan.bias});
  }
}

}  // namespace segops::cuda
