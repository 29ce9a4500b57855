#include "core/ops/segment_ids.h"
#include "cpu/common/runs.h"
#include "cpu/writer.h"

namespace segops::cpu::SEGOPS_ISA {

void run(const SegmentIds& op, Context& context) {
  const Runs runs = read_limited_runs(context, {context.call.input(op.kSegments), op.encoding}, {});
  void* output = context.call.output(0, {runs.end()});
  write_in_parallel(context, output, runs.end(), 8, [&](Writer& writer, int64_t begin, int64_t end) {
    for (int64_t segment = runs.find(begin); begin < end; ++segment) {
      const int64_t stop = lesser(runs.offsets[segment + 1], end);
      writer.fill(segment, (stop - begin) * 8);
      begin = stop;
    }
  });
}

}  // namespace segops::cpu::SEGOPS_ISA
