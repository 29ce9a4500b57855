#include "core/plans/pack_segments.h"
#include "kernels/packs.h"
#include "kernels/survey.h"

namespace segops::cuda {
namespace {

// Rows are `row` packs long, and each segment has `length` of them.
template <class T, int kPack>
struct Padded {
  const T *data, *pad_value;
  T default_padding;
  const int64_t* offsets;
  int64_t row, length;

  SEGOPS_DEVICE Move<Pack<T, kPack>> operator()(int64_t i) const {
    const int64_t segment = i / (length * row), within = i - segment * length * row;
    const int64_t from = offsets[segment] * row + within;
    if (from < offsets[segment + 1] * row) return {load_pack<kPack>(data + from * kPack), i};
    const T padding = pad_value ? *pad_value : default_padding;
    Pack<T, kPack> pack;
    SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) pack.lanes[lane] = padding;
    return {pack, i};
  }
};

struct Presence {
  const int64_t* offsets;
  int64_t length;

  SEGOPS_DEVICE Move<bool> operator()(int64_t i) const {
    const int64_t segment = i / length;
    return {i - segment * length < offsets[segment + 1] - offsets[segment], i};
  }
};

}  // namespace

void run(const PackSegments& op, Context& context) {
  Call& call = context.call;
  const PackPlan plan(op, call);
  Survey survey(context);
  const Runs runs = survey.check_segments(plan.segments, plan.limit);
  const auto longest = static_cast<int64_t>(survey.finish().longest);
  const int64_t length = op.max_length < 0 ? longest : op.max_length, width = plan.data.width();

  void* packed = call.output(0, plan.packed_shape(length));
  with_unsigned_of_size(size_of(plan.data.type), [&](auto element) {
    using T = decltype(element);
    with_pack_size<T>(width, {plan.data.data, packed}, [&](auto pack) {
      constexpr int kPack = decltype(pack)::value;
      const Padded<T, kPack> source{plan.data.as<T>(),
                                    call.input(op.kPadValue).as<T>(),
                                    static_cast<T>(plan.default_padding),
                                    runs.offsets,
                                    width / kPack,
                                    length};
      move_each(context, static_cast<Pack<T, kPack>*>(packed), runs.count * length * source.row, source);
    });
  });
  if (!call.has_output(1)) return;
  bool* mask = static_cast<bool*>(call.output(1, plan.mask_shape(length)));
  move_each(context, mask, runs.count * length, Presence{runs.offsets, length});
}

}  // namespace segops::cuda
