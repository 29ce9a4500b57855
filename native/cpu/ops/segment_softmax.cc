#include "core/ops/segment_softmax.h"
#include "cpu/engine/softmax.h"
#include "cpu/writer.h"

namespace segops::cpu::SEGOPS_ISA {

void run(const SegmentSoftmax& op, Context& context) {
  const Tensor& data = context.call.input(op.kData);
  const Runs runs = read_runs(context, {context.call.input(op.kSegments), op.encoding, data.rows()});
  char* output = static_cast<char*>(context.call.output(0, data.shape));
  const int64_t row = data.width() * size_of(data.type);
  const auto clear = [&](int64_t first, int64_t last) {
    write_in_parallel(context, output + first * row, (last - first) * row, 1,
                      [](Writer& writer, int64_t begin, int64_t end) { writer.fill(0, end - begin); });
  };
  clear(0, runs.begin());
  clear(runs.end(), data.rows());
  softmax(context, data, {runs, {}}, output);
}

}  // namespace segops::cpu::SEGOPS_ISA
