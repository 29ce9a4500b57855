#include <algorithm>

#include "cpu/resize/resize.h"
#include "cpu/resize/row_gather.h"
#include "cpu/writer.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

// Resizes the patch's columns of one input row, into the arithmetic type.
template <class T, int kTaps>
class RowResizer {
 public:
  using A = Acc<T>;

  SEGOPS_NOINLINE RowResizer(const Geometry& g, const Patch& patch)
      : inner_(g.inner), count_(patch.columns() * g.inner) {
    taps_.reserve(patch.columns());
    for (int64_t j = patch.first_column; j < patch.end_column; ++j)
      taps_.push_back(g.width.taps<A, kTaps>(j));
    if (inner_ >= kLanes<T>) return;
    weights_.resize(kTaps * padded_count());
    for (int tap = 0; tap < kTaps; ++tap) {
      gathers_.emplace_back(count_, g.width.in * inner_, [&](int64_t i) {
        const int64_t column = inner_ == 1 ? i : i / inner_;
        weights_[tap * padded_count() + i] = taps_[column].weight[tap];
        return taps_[column].index[tap] * inner_ + (i - column * inner_);
      });
      is_close_ &= gathers_.back().is_close();
    }
  }

  int64_t padded_count() const { return ceil_div<int64_t>(count_, kLanes<T>) * kLanes<T>; }

  SEGOPS_NOINLINE void resize(const T* row, A* result) const {
    if (inner_ >= kLanes<T>) return across_channels(row, result);
    is_close_ ? across_columns<true>(row, result) : across_columns<false>(row, result);
  }

 private:
  void across_channels(const T* row, A* result) const {
    const int64_t inner = inner_;
    for (const Taps<A, kTaps> taps : taps_) {
      for (int64_t start = 0; start < inner; start += kLanes<T>) {
        const int64_t c = lesser(start, inner - kLanes<T>);
        Vec<T> sum = load(row + taps.index[0] * inner + c) * taps.weight[0];
        SEGOPS_UNROLL for (int tap = 1; tap < kTaps; ++tap) {
          sum = multiply_add(load(row + taps.index[tap] * inner + c), splat<Vec<T>>(taps.weight[tap]), sum);
        }
        store(result + c, sum);
      }
      result += inner;
    }
  }

  template <bool kClose>
  void across_columns(const T* row, A* result) const {
    typename RowGather<T>::View tables[kTaps];
    SEGOPS_UNROLL for (int tap = 0; tap < kTaps; ++tap) tables[tap] = gathers_[tap].view();
    const A* weights = weights_.data();
    for (int64_t v = 0, stride = padded_count(); v * kLanes<T> < stride; ++v) {
      Vec<T> sum = tables[0].template get<kClose>(row, v) * load(weights + v * kLanes<T>);
      SEGOPS_UNROLL for (int tap = 1; tap < kTaps; ++tap) {
        sum = multiply_add(tables[tap].template get<kClose>(row, v),
                           load(weights + tap * stride + v * kLanes<T>), sum);
      }
      store(result + v * kLanes<T>, sum);
    }
  }

  int64_t inner_, count_;
  std::vector<Taps<A, kTaps>> taps_;
  std::vector<RowGather<T>> gathers_;
  std::vector<A> weights_;
  bool is_close_ = true;
};

// Keeps the resized rows that one output row needs. The next mostly needs the same.
template <class T, int kTaps, int kRows>
class RowCache {
 public:
  RowCache(const InterpolatePlan& plan, const Patch& patch)
      : x_(plan.x.as<T>()),
        row_size_(plan.geometry.width.in * plan.geometry.inner),
        resizer_(plan.geometry, patch),
        storage_(kRows * resizer_.padded_count()) {
    std::fill_n(held_, kRows, -1);
  }

  void get(const int64_t (&wanted)[kRows], const Acc<T>* (&rows)[kRows]) {
    const auto is_wanted = [&](int64_t row) {
      return std::find(wanted, wanted + kRows, row) != wanted + kRows;
    };
    for (int k = 0; k < kRows; ++k) {
      int64_t slot = std::find(held_, held_ + kRows, wanted[k]) - held_;
      if (slot == kRows) {
        slot = std::find_if_not(held_, held_ + kRows, is_wanted) - held_;
        held_[slot] = wanted[k];
        resizer_.resize(x_ + wanted[k] * row_size_, &storage_[slot * resizer_.padded_count()]);
      }
      rows[k] = &storage_[slot * resizer_.padded_count()];
    }
  }

 private:
  const T* x_;
  int64_t row_size_;
  RowResizer<T, kTaps> resizer_;
  std::vector<Acc<T>> storage_;
  int64_t held_[kRows];
};

template <class T, int kRows>
SEGOPS_INLINE void blend_rows(const Acc<T>* const (&rows)[kRows], const Acc<T> (&weights)[kRows],
                              int64_t count, T* to, bool streaming, Writer& writer) {
  const Acc<T>* from[kRows];
  Vec<T> factors[kRows];
  SEGOPS_UNROLL for (int k = 0; k < kRows; ++k) {
    from[k] = rows[k];
    factors[k] = splat<Vec<T>>(weights[k]);
  }
  const auto blend = [&](int64_t i) {
    Vec<T> sum = load(from[0] + i) * factors[0];
    SEGOPS_UNROLL for (int k = 1; k < kRows; ++k) sum = multiply_add(load(from[k] + i), factors[k], sum);
    return sum;
  };
  if constexpr (std::is_same_v<T, Acc<T>>) {
    if (streaming && (address(to) | count * sizeof(T)) % kLineBytes == 0) {
      for (int64_t i = 0; i < count; i += kLanes<T>) stream(to + i, bit_cast<Floats>(blend(i)));
      return;
    }
  }
  writer.seek(to);
  constexpr int64_t kPiece = Writer::kMostReserved / sizeof(T);
  for (int64_t begin = 0; begin < count; begin += kPiece) {
    const int64_t size = lesser(count - begin, kPiece);
    T* piece = reinterpret_cast<T*>(writer.reserve(size * sizeof(T)));
    int64_t i = 0;
    for (; i + kLanes<T> <= size; i += kLanes<T>) store(piece + i, blend(begin + i));
    if (i < size) store_first(piece + i, blend(begin + i), size - i);
  }
}

// Interpolation is separable: rows are resized one by one, and then blended.
template <class T, int kDepthTaps, int kHeightTaps, int kWidthTaps>
void blend(Context& context, const InterpolatePlan& plan, T* y) {
  constexpr int kRows = kDepthTaps * kHeightTaps;
  const Geometry& g = plan.geometry;
  const bool streaming = should_stream(y, g.output_rows() * g.width.out * g.inner * sizeof(T));
  for_each_patch(context, g, sizeof(T), [&](const Patch& patch) {
    RowCache<T, kWidthTaps, kRows> cache(plan, patch);
    Writer writer(y, streaming);
    patch.each_row(g, [&](int64_t row, int64_t outer, int64_t d, int64_t h) {
      const auto depth = g.depth.taps<Acc<T>, kDepthTaps>(d);
      const auto height = g.height.taps<Acc<T>, kHeightTaps>(h);
      int64_t wanted[kRows];
      Acc<T> weights[kRows];
      SEGOPS_UNROLL for (int k = 0; k < kRows; ++k) {
        wanted[k] = g.input_row(outer, depth.index[k / kHeightTaps], height.index[k % kHeightTaps]);
        weights[k] = depth.weight[k / kHeightTaps] * height.weight[k % kHeightTaps];
      }
      const Acc<T>* rows[kRows];
      cache.get(wanted, rows);
      T* to = y + (row * g.width.out + patch.first_column) * g.inner;
      blend_rows(rows, weights, patch.columns() * g.inner, to, streaming, writer);
    });
  });
}

}  // namespace

void resize_blend(Context& context, const InterpolatePlan& plan, Mode mode, void* output) {
  with_float_type(plan.x.type, [&](auto element) {
    using T = decltype(element);
    T* y = static_cast<T*>(output);
    if (mode == Mode::kLinear) return blend<T, 1, 1, 2>(context, plan, y);
    if (mode == Mode::kBilinear) return blend<T, 1, 2, 2>(context, plan, y);
    if (mode == Mode::kBicubic) return blend<T, 1, 4, 4>(context, plan, y);
    blend<T, 2, 2, 2>(context, plan, y);
  });
}

}  // namespace segops::cpu::SEGOPS_ISA
