#include "core/plans/interpolate.h"
#include "kernels/packs.h"

namespace segops::cuda {
namespace {

template <class T>
struct Image {
  const T* x;
  Geometry g;

  SEGOPS_DEVICE const T* row(int64_t outer, int64_t d, int64_t h) const {
    return x + g.input_row(outer, d, h) * g.width.in * g.inner;
  }
};

// A sampler gives kCount channels, from channel `c` on, of the output's pixel `w` in a row.

template <class T>
struct Nearest : Image<T> {
  template <int kCount>
  SEGOPS_DEVICE Pack<T, kCount> sample(RowPlace at, int64_t w, int64_t c) const {
    const Geometry& g = this->g;
    return load_pack<kCount>(this->row(at.outer, g.depth.nearest(at.d), g.height.nearest(at.h)) +
                             g.width.nearest(w) * g.inner + c);
  }
};

template <class T, int kDepthTaps, int kHeightTaps, int kWidthTaps>
struct Blend : Image<T> {
  template <int kCount>
  SEGOPS_DEVICE Pack<T, kCount> sample(RowPlace at, int64_t w, int64_t c) const {
    using A = Acc<T>;
    const Geometry& g = this->g;
    const auto depth = g.depth.template taps<A, kDepthTaps>(at.d);
    const auto height = g.height.template taps<A, kHeightTaps>(at.h);
    const auto width = g.width.template taps<A, kWidthTaps>(w);
    A sums[kCount] = {};
    SEGOPS_UNROLLED for (int k = 0; k < kDepthTaps * kHeightTaps; ++k) {
      const T* from = this->row(at.outer, depth.index[k / kHeightTaps], height.index[k % kHeightTaps]) + c;
      SEGOPS_UNROLLED for (int tap = 0; tap < kWidthTaps; ++tap) {
        const A weight = depth.weight[k / kHeightTaps] * height.weight[k % kHeightTaps] * width.weight[tap];
        const Pack<T, kCount> pack = load_pack<kCount>(from + width.index[tap] * g.inner);
        SEGOPS_UNROLLED for (int lane = 0; lane < kCount; ++lane) sums[lane] +=
            widen(pack.lanes[lane]) * weight;
      }
    }
    Pack<T, kCount> result;
    SEGOPS_UNROLLED for (int lane = 0; lane < kCount; ++lane) result.lanes[lane] = narrow<T>(sums[lane]);
    return result;
  }
};

template <class T>
struct Area : Image<T> {
  template <int kCount>
  SEGOPS_DEVICE Pack<T, 1> sample(RowPlace at, int64_t w, int64_t c) const {
    const Geometry& g = this->g;
    const Window depth = g.depth.window(at.d), height = g.height.window(at.h), width = g.width.window(w);
    double sum = 0;
    for (int64_t d = depth.begin; d < depth.end; ++d) {
      for (int64_t h = height.begin; h < height.end; ++h) {
        const T* from = this->row(at.outer, d, h) + c;
        for (int64_t j = width.begin; j < width.end; ++j) sum += widen(from[j * g.inner]);
      }
    }
    const int64_t count = (depth.end - depth.begin) * (height.end - height.begin) * (width.end - width.begin);
    return {{narrow<T>(static_cast<Acc<T>>(sum / static_cast<double>(count)))}};
  }
};

// A thread writes one pack: of channels if `kOfChannels`, and otherwise of neighbouring pixels.
template <class T, int kPack, bool kOfChannels, class Sampler>
struct WritePack {
  Sampler sampler;
  T* y;

  SEGOPS_DEVICE void operator()(int64_t i) const {
    const Geometry& g = sampler.g;
    const int64_t row_packs = g.width.out * g.inner / kPack, row = i / row_packs,
                  first = (i - row * row_packs) * kPack;
    const RowPlace at = g.output_row(row);
    Pack<T, kPack> pack;
    if constexpr (kOfChannels) {
      pack = sampler.template sample<kPack>(at, first / g.inner, first % g.inner);
    } else {
      SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) pack.lanes[lane] =
          sampler.template sample<1>(at, first + lane, 0).lanes[0];
    }
    store_pack(y + i * kPack, pack);
  }
};

// `kMostPixels` keeps the samplers with many taps within their registers. With 0, nothing is packed.
template <class Sampler, int kMostPixels = 16, class T>
void resize(const Context& context, const InterpolatePlan& plan, T* y) {
  const Geometry& g = plan.geometry;
  const Sampler sampler{{plan.x.as<T>(), g}};
  const int64_t elements = g.output_rows() * g.width.out * g.inner;
  if constexpr (kMostPixels > 0) {
    constexpr int kPack = kFullPack<T>, kPixels = kMostPixels < kPack ? kMostPixels : kPack;
    if (g.inner == 1 && allows_full_packs<T>(g.width.out, {y})) {
      return for_each(context, elements / kPixels, WritePack<T, kPixels, false, Sampler>{sampler, y});
    }
    if (allows_full_packs<T>(g.inner, {plan.x.data, y})) {
      return for_each(context, elements / kPack, WritePack<T, kPack, true, Sampler>{sampler, y});
    }
  }
  for_each(context, elements, WritePack<T, 1, true, Sampler>{sampler, y});
}

}  // namespace

void run(const Interpolate& op, Context& context) {
  const InterpolatePlan plan(op, context.call);
  void* output = context.call.output(0, plan.shape);
  if (plan.x.elements() == 0) return;
  if (plan.shape == plan.x.shape) return context.copy(output, plan.x.data, plan.x.bytes());
  if (op.mode == Mode::kNearest) {
    return with_unsigned_of_size(size_of(plan.x.type), [&](auto element) {
      resize<Nearest<decltype(element)>>(context, plan, static_cast<decltype(element)*>(output));
    });
  }
  with_float_type(plan.x.type, [&](auto element) {
    using T = decltype(element);
    T* y = static_cast<T*>(output);
    if (op.mode == Mode::kLinear) return resize<Blend<T, 1, 1, 2>>(context, plan, y);
    if (op.mode == Mode::kBilinear) return resize<Blend<T, 1, 2, 2>>(context, plan, y);
    if (op.mode == Mode::kBicubic) return resize<Blend<T, 1, 4, 4>, 2>(context, plan, y);
    if (op.mode == Mode::kTrilinear) return resize<Blend<T, 2, 2, 2>, 2>(context, plan, y);
    resize<Area<T>, 0>(context, plan, y);
  });
}

}  // namespace segops::cuda
