#include "core/plans/pack_segments.h"
#include "cpu/common/runs.h"
#include "cpu/writer.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

// Fills an output of `length` rows per segment: `write_rows(writer, first element, elements)`, then padding.
template <class WriteRows>
void write_padded(Context& context, void* output, const Runs& runs, int64_t length, int64_t width,
                  int64_t size, uint64_t padding, WriteRows write_rows) {
  if (runs.count == 0 || length == 0 || width == 0) return;
  const int64_t slot = length * width;
  write_in_parallel(context, output, runs.count * slot, size,
                    [&](Writer& writer, int64_t begin, int64_t end) {
                      for (int64_t segment = begin / slot; segment * slot < end; ++segment) {
                        const int64_t from = greater<int64_t>(begin - segment * slot, 0),
                                      to = lesser(end - segment * slot, slot);
                        const int64_t filled = std::clamp(runs.length(segment) * width, from, to);
                        if (filled > from)
                          write_rows(writer, runs.offsets[segment] * width + from, filled - from);
                        writer.fill(padding, (to - filled) * size);
                      }
                    });
}

}  // namespace

void run(const PackSegments& op, Context& context) {
  Call& call = context.call;
  const PackPlan plan(op, call);
  const Runs runs = read_runs(context, plan.segments);
  const int64_t longest = longest_run(runs, plan.limit), length = op.max_length < 0 ? longest : op.max_length;
  const int64_t size = size_of(plan.data.type);
  uint64_t padding = plan.default_padding;
  if (const Tensor& pad_value = call.input(op.kPadValue)) {
    with_unsigned_of_size(size, [&](auto bits) { padding = read<decltype(bits)>(pad_value.data); });
  }

  void* packed = call.output(0, plan.packed_shape(length));
  write_padded(context, packed, runs, length, plan.data.width(), size, repeat_element(padding, size),
               [&](Writer& writer, int64_t first, int64_t count) {
                 writer.copy(plan.data.as<char>() + first * size, count * size);
               });
  if (!call.has_output(1)) return;
  write_padded(context, call.output(1, plan.mask_shape(length)), runs, length, 1, 1, 0,
               [](Writer& writer, int64_t, int64_t count) { writer.fill(repeat_element(1, 1), count); });
}

}  // namespace segops::cpu::SEGOPS_ISA
