#include "kernels/launch.h"
#include "kernels/survey.h"

namespace segops::cuda {
namespace {

struct SegmentOf {
  Runs runs;

  SEGOPS_DEVICE Move<int64_t> operator()(int64_t i) const {
    return {count_below(runs.offsets, runs.count, i + 1) - 1, i};
  }
};

}  // namespace

void run(const SegmentIds& op, Context& context) {
  Survey survey(context);
  const Runs runs = survey.check_segments({context.call.input(op.kSegments), op.encoding}, {}, true);
  const auto rows = static_cast<int64_t>(survey.finish().end);
  move_each(context, static_cast<int64_t*>(context.call.output(0, {rows})), rows, SegmentOf{runs});
}

}  // namespace segops::cuda
