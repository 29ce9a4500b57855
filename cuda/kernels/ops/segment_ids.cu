#include "core/ops/segment_ids.h"
#include "kernels/launch.h"
#include "kernels/segments.h"

namespace segops::cuda {
namespace {

struct SegmentOf {
  Runs runs;
  int64_t* ids;

  SEGOPS_DEVICE void operator()(int64_t i) const { ids[i] = count_below(runs, runs.count, i + 1) - 1; }
};

}  // namespace

void run(const SegmentIds& op, Context& context) {
  const Runs runs = measure_runs(context, {context.call.input(op.kSegments), op.encoding}).runs;
  for_each(context, runs.rows, SegmentOf{runs, static_cast<int64_t*>(context.call.output(0, {runs.rows}))});
}

}  // namespace segops::cuda
