// A thread owns a pack of the output's columns, and goes down a strip of its rows. It finds the columns' taps
// once, and keeps the input rows that it has blended across, which the next output row mostly needs again.
#include "core/plans/interpolate.h"
#include "kernels/packs.h"

namespace segops::cuda {
namespace {

// What the lanes of a thread's pack are.
enum class Lanes { kOne, kPixels, kChannels };

struct Strips {
  Geometry g;
  int64_t packs;  // In a row.
  int rows;       // In a strip.
  int64_t count;
};

// With one tap on each axis, this is nearest, and elements are moved as they are.
template <class T, int kDepthTaps, int kHeightTaps, int kWidthTaps>
struct Filter {
  using Element = T;
  static constexpr int kDepth = kDepthTaps, kHeight = kHeightTaps, kWidth = kWidthTaps;
  static constexpr bool kIsNearest = kWidth == 1;

  template <int kTaps>
  static SEGOPS_DEVICE auto taps(const Axis& axis, int64_t j) {
    if constexpr (kIsNearest) {
      return Taps<T, 1>{{axis.nearest(j)}, {1}};
    } else {
      return axis.taps<Acc<T>, kTaps>(j);
    }
  }
};

// The taps across a row, for a thread's pack. Channels of one pixel share theirs.
template <class K, Lanes kLanes, int kPack>
struct Columns {
  using T = typename K::Element;
  using A = Acc<T>;
  using Offset = std::conditional_t<kLanes == Lanes::kPixels, uint32_t, int64_t>;
  static constexpr int kPixels = kLanes == Lanes::kPixels ? kPack : 1, kChannels = kPack / kPixels;

  Offset offsets[kPixels][K::kWidth];
  A weights[kPixels][K::kWidth];

  SEGOPS_DEVICE Columns(const Geometry& g, int64_t first) {
    const int64_t inner = kLanes == Lanes::kPixels ? 1 : g.inner, pixel = first / inner;
    SEGOPS_UNROLLED for (int p = 0; p < kPixels; ++p) {
      const auto taps = K::template taps<K::kWidth>(g.width, pixel + p);
      SEGOPS_UNROLLED for (int tap = 0; tap < K::kWidth; ++tap) {
        offsets[p][tap] = static_cast<Offset>((taps.index[tap] - pixel) * inner + first);
        weights[p][tap] = taps.weight[tap];
      }
    }
  }

  SEGOPS_DEVICE Pack<A, kPack> blend(const T* row) const {
    Pack<A, kPack> blended;
    SEGOPS_UNROLLED for (int p = 0; p < kPixels; ++p) {
      SEGOPS_UNROLLED for (int tap = 0; tap < K::kWidth; ++tap) {
        const Pack<T, kChannels> read = load_pack<kChannels>(row + offsets[p][tap]);
        SEGOPS_UNROLLED for (int c = 0; c < kChannels; ++c) {
          A& sum = blended.lanes[p + c];
          if constexpr (K::kIsNearest) {
            sum = read.lanes[c];
          } else {
            sum = tap ? multiply_add(widen(read.lanes[c]), weights[p][tap], sum)
                      : widen(read.lanes[c]) * weights[p][tap];
          }
        }
      }
    }
    return blended;
  }
};

// The sum of `rows[k] * weights[k]`.
template <class A, int kPack, int kCount>
SEGOPS_DEVICE Pack<A, kPack> mix(const Pack<A, kPack> (&rows)[kCount], const A (&weights)[kCount]) {
  Pack<A, kPack> sum = rows[0];
  if constexpr (kCount > 1) {
    SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) {
      sum.lanes[lane] *= weights[0];
      SEGOPS_UNROLLED for (int k = 1; k < kCount; ++k) sum.lanes[lane] =
          multiply_add(rows[k].lanes[lane], weights[k], sum.lanes[lane]);
    }
  }
  return sum;
}

template <class K, Lanes kLanes, int kPack, class T = typename K::Element>
SEGOPS_KERNEL_OF(K::kDepth* K::kHeight > 2 ? 1 : 2)
resize_kernel(Strips strips, const T* __restrict__ x, T* __restrict__ y) {
  using Row = Pack<Acc<T>, kPack>;
  const Geometry& g = strips.g;
  const int64_t strip = thread_number() / strips.packs,
                first = (thread_number() - strip * strips.packs) * kPack;
  if (strip >= strips.count) return;
  const Columns<K, kLanes, kPack> columns(g, first);
  const int64_t row_elements = g.width.in * g.inner;
  int64_t row = strip * strips.rows;
  y += row * strips.packs * kPack + first;

  // A strip may go on into the next plane, where nothing that is kept applies.
  SEGOPS_ROLLED for (int left = static_cast<int>(lesser<int64_t>(strips.rows, g.output_rows() - row));
                     left > 0;) {
    const RowPlace at = g.output_row(row);
    const int count = static_cast<int>(lesser<int64_t>(left, g.height.out - at.h));
    const auto depth = K::template taps<K::kDepth>(g.depth, at.d);
    Row kept[K::kHeight] = {};
    int64_t kept_rows[K::kHeight];
    SEGOPS_UNROLLED for (int k = 0; k < K::kHeight; ++k) kept_rows[k] = -1;

    SEGOPS_ROLLED for (int step = 0; step < count; ++step, y += strips.packs * kPack) {
      const auto height = K::template taps<K::kHeight>(g.height, at.h + step);
      SEGOPS_UNROLLED for (int k = 0; k < K::kHeight; ++k) {
        const int next = lesser(k + 1, K::kHeight - 1);
        if (height.index[k] == kept_rows[k]) continue;
        if (height.index[k] == kept_rows[next]) {
          kept[k] = kept[next];
        } else {
          Row planes[K::kDepth];
          SEGOPS_UNROLLED for (int d = 0; d < K::kDepth; ++d) {
            planes[d] =
                columns.blend(x + g.input_row(at.outer, depth.index[d], height.index[k]) * row_elements);
          }
          kept[k] = mix(planes, depth.weight);
        }
        kept_rows[k] = height.index[k];
      }
      const Row mixed = mix(kept, height.weight);
      Pack<T, kPack> pack;
      SEGOPS_UNROLLED for (int lane = 0; lane < kPack; ++lane) pack.lanes[lane] =
          narrow<T>(mixed.lanes[lane]);
      store_pack(y, pack);
    }
    row += count;
    left -= count;
  }
}

template <class K, Lanes kLanes, int kPack, class T>
void resize_in_packs(const Context& context, const InterpolatePlan& plan, T* y) {
  constexpr int64_t kLongestStrip = 32, kEnoughThreads = 1 << 18;
  const Geometry& g = plan.geometry;
  const int64_t packs = g.width.out * g.inner / kPack;
  const int64_t rows = lesser(kLongestStrip, ceil_div(g.output_rows() * packs, kEnoughThreads));
  const Strips strips{g, packs, static_cast<int>(rows), ceil_div(g.output_rows(), rows)};
  launch_blocks(context.stream, resize_kernel<K, kLanes, kPack>, blocks_for(strips.count * packs), strips,
                plan.x.as<T>(), y);
}

template <class K, class T>
void resize(const Context& context, const InterpolatePlan& plan, T* y) {
  // Bicubic's taps for more pixels would not fit in the registers.
  constexpr int kPack = kFullPack<T>, kPixels = K::kWidth > 2 ? lesser(kPack, 4) : kPack;
  const Geometry& g = plan.geometry;
  if (g.inner == 1 && g.width.in <= INT32_MAX && allows_full_packs<T>(g.width.out, {y})) {
    resize_in_packs<K, Lanes::kPixels, kPixels>(context, plan, y);
  } else if (allows_full_packs<T>(g.inner, {plan.x.data, y})) {
    resize_in_packs<K, Lanes::kChannels, kPack>(context, plan, y);
  } else {
    resize_in_packs<K, Lanes::kOne, 1>(context, plan, y);
  }
}

template <class T>
struct AverageWindow {
  Geometry g;
  const T* x;
  T* y;

  SEGOPS_DEVICE void operator()(int64_t i) const {
    const int64_t pixel = i / g.inner, row = pixel / g.width.out;
    const RowPlace at = g.output_row(row);
    const Window depth = g.depth.window(at.d), height = g.height.window(at.h);
    const Window width = g.width.window(pixel - row * g.width.out);
    double sum = 0;
    for (int64_t d = depth.begin; d < depth.end; ++d) {
      for (int64_t h = height.begin; h < height.end; ++h) {
        const T* from = x + g.input_row(at.outer, d, h) * g.width.in * g.inner + (i - pixel * g.inner);
        for (int64_t j = width.begin; j < width.end; ++j) sum += widen(from[j * g.inner]);
      }
    }
    const int64_t count = (depth.end - depth.begin) * (height.end - height.begin) * (width.end - width.begin);
    y[i] = narrow<T>(static_cast<Acc<T>>(sum / static_cast<double>(count)));
  }
};

}  // namespace

void run(const Interpolate& op, Context& context) {
  const InterpolatePlan plan(op, context.call);
  void* output = context.call.output(0, plan.shape);
  if (plan.x.elements() == 0) return;
  if (plan.shape == plan.x.shape) return context.copy(output, plan.x.data, plan.x.bytes());
  if (op.mode == Mode::kNearest) {
    return with_unsigned_of_size(size_of(plan.x.type), [&](auto element) {
      resize<Filter<decltype(element), 1, 1, 1>>(context, plan, static_cast<decltype(element)*>(output));
    });
  }
  with_float_type(plan.x.type, [&](auto element) {
    using T = decltype(element);
    T* y = static_cast<T*>(output);
    const Geometry& g = plan.geometry;
    if (op.mode == Mode::kLinear) return resize<Filter<T, 1, 1, 2>>(context, plan, y);
    if (op.mode == Mode::kBilinear) return resize<Filter<T, 1, 2, 2>>(context, plan, y);
    if (op.mode == Mode::kBicubic) return resize<Filter<T, 1, 4, 4>>(context, plan, y);
    if (op.mode == Mode::kTrilinear) return resize<Filter<T, 2, 2, 2>>(context, plan, y);
    for_each(context, g.output_rows() * g.width.out * g.inner, AverageWindow<T>{g, plan.x.as<T>(), y});
  });
}

}  // namespace segops::cuda
