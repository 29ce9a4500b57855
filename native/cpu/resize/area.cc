#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "cpu/resize/resize.h"
#include "cpu/simd.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

// Windows may hold millions of elements, so they are summed in float64.
template <class T>
using Doubles = VectorOf<double, kLanes<T>>;

// One register's worth of them. The compiler goes through memory for arithmetic on a wider type.
template <class T>
SEGOPS_INLINE Vec<double> part_of(Doubles<T> values, int part) {
  Vec<double> some;
  SEGOPS_UNROLL for (int lane = 0; lane < kLanes<double>; ++lane) some[lane] =
      values[part * kLanes<double> + lane];
  return some;
}

template <class T>
SEGOPS_INLINE void add_row(double* sums, const T* row, int64_t count, bool is_first) {
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) {
    const auto values = __builtin_convertvector(load(row + i), Doubles<T>);
    SEGOPS_UNROLL for (int part = 0; part < kLanes<T> / kLanes<double>; ++part) {
      double* const to = sums + i + part * kLanes<double>;
      store(to, is_first ? part_of<T>(values, part) : load(to) + part_of<T>(values, part));
    }
  }
  for (; i < count; ++i) sums[i] = (is_first ? 0 : sums[i]) + load_one(row + i);
}

// Adds the `pixels` of the input columns in `part` to the sums of the windows that hold them.
void add_columns(const std::vector<Window>& windows, Window part, const double* pixels, int64_t inner,
                 double* sums) {
  auto window = std::partition_point(windows.begin(), windows.end(),
                                     [&](const Window& w) { return w.end <= part.begin; });
  const auto each_window = [&](auto add) {
    for (sums += (window - windows.begin()) * inner; window < windows.end() && window->begin < part.end;
         ++window, sums += inner) {
      add(greater(window->begin, part.begin) - part.begin, lesser(window->end, part.end) - part.begin);
    }
  };
  if (inner > 1) {
    return each_window([&](int64_t begin, int64_t end) {
      for (int64_t w = begin; w < end; ++w) add_row(sums, pixels + w * inner, inner, false);
    });
  }
  each_window([&](int64_t begin, int64_t end) {
    double sum = *sums + pixels[begin];
    for (int64_t w = begin + 1; w < end; ++w) sum += pixels[w];
    *sums = sum;
  });
}

// Writes each sum divided by its size. `size_at(i, A{})` gives one size, or a vector of them, from place i.
template <class T, class SizeAt>
SEGOPS_INLINE void take_means(const double* sums, int64_t count, T* to, SizeAt size_at) {
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) {
    store(to + i, __builtin_convertvector(read<Doubles<T>>(sums + i) / size_at(i, Doubles<T>{}), Vec<T>));
  }
  for (; i < count; ++i) store_one(to + i, static_cast<Acc<T>>(sums[i] / size_at(i, double{})));
}

double length(Window window) { return static_cast<double>(window.end - window.begin); }

// Calls `f(row, is_first)` for each input row under an output row's windows.
template <class T, class F>
SEGOPS_INLINE void each_input_row(const InterpolatePlan& plan, int64_t outer, Window depth, Window height,
                                  F f) {
  const Geometry& g = plan.geometry;
  for (int64_t d = depth.begin; d < depth.end; ++d) {
    for (int64_t h = height.begin; h < height.end; ++h) {
      f(plan.x.as<T>() + g.input_row(outer, d, h) * g.width.in * g.inner,
        d == depth.begin && h == height.begin);
    }
  }
}

// Adds up a window's pixels of a vector or more, a few at a time, in registers.
template <class T>
class PixelSum {
 public:
  explicit PixelSum(int64_t channels) : channels_(channels), sums_(channels + kLanes<T>) {}

  SEGOPS_INLINE void add(const T* pixel) {
    if (waiting_ == kFew) {
      each_vector([sums = sums_.data()](int64_t i, int64_t, const Sums& values) { write(sums + i, values); });
      has_sums_ = true;
    }
    pixels_[waiting_++] = pixel;
  }

  // Writes the mean, and starts anew.
  SEGOPS_INLINE void finish(double size, T* to) {
    each_vector([=, share = 1 / size](int64_t, int64_t at, Sums values) SEGOPS_INLINE_LAMBDA {
      // Narrower types round away the last bit that a product may differ in.
      SEGOPS_UNROLL for (Vec<double>& some : values) some = sizeof(T) < 8 ? some * share : some / size;
      store(to + at, __builtin_convertvector(bit_cast<Doubles<T>>(values), Vec<T>));
    });
    has_sums_ = false;
  }

 private:
  static constexpr int kFew = 4, kParts = kLanes<T> / kLanes<double>;
  using Sums = std::array<Vec<double>, kParts>;

  // Calls `f(place in sums_, first channel, sums)` with the waiting pixels added. The last vector may
  // overlap.
  template <class F>
  SEGOPS_INLINE void each_vector(F f) {
    const int waiting = std::exchange(waiting_, 0);
    const auto pixels = pixels_;
    const double* const sums = has_sums_ ? sums_.data() : nullptr;
    for (int64_t i = 0, channels = channels_; i < channels; i += kLanes<T>) {
      const int64_t at = lesser<int64_t>(i, channels - kLanes<T>);
      Sums values;
      SEGOPS_UNROLL for (int part = 0; part < kParts; ++part) values[part] =
          sums ? load(sums + i + part * kLanes<double>) : -Vec<double>{};
      SEGOPS_UNROLL for (int n = 0; n < kFew && n < waiting; ++n) {
        prefetch<1>(address(pixels[n] + at) + 1024);
        const auto pixel = __builtin_convertvector(load(pixels[n] + at), Doubles<T>);
        SEGOPS_UNROLL for (int part = 0; part < kParts; ++part) values[part] += part_of<T>(pixel, part);
      }
      f(i, at, values);
    }
  }

  int64_t channels_;
  std::vector<double> sums_;
  bool has_sums_ = false;
  std::array<const T*, kFew> pixels_{};
  int waiting_ = 0;
};

template <class T>
void average_wide(const InterpolatePlan& plan, const Patch& patch, const std::vector<Window>& windows, T* y) {
  const Geometry& g = plan.geometry;
  const int64_t inner = g.inner;
  PixelSum<T> sum(inner);
  patch.each_row(g, [&](int64_t row, int64_t outer, int64_t out_d, int64_t out_h) {
    const Window depth = g.depth.window(out_d), height = g.height.window(out_h);
    T* to = y + (row * g.width.out + patch.first_column) * inner;
    for (const Window window : windows) {
      each_input_row<T>(plan, outer, depth, height, [&](const T* from, bool) SEGOPS_INLINE_LAMBDA {
        for (int64_t w = window.begin; w < window.end; ++w) sum.add(from + w * inner);
      });
      sum.finish(length(depth) * length(height) * length(window), to);
      to += inner;
    }
  });
}

// For narrower ones the input rows are added up first, which vectorises, a part of their columns at a time.
template <class T>
void average_narrow(const InterpolatePlan& plan, const Patch& patch, const std::vector<Window>& windows,
                    T* y) {
  constexpr int64_t kPartElements = 2048;
  const Geometry& g = plan.geometry;
  const int64_t inner = g.inner, count = patch.columns() * inner;
  const Window all{windows.front().begin, windows.back().end};
  const int64_t step = lesser(kPartElements / inner, all.end - all.begin);
  std::vector<double> pixels(step * inner), sums(count), widths;
  for (const Window window : windows) widths.insert(widths.end(), inner, length(window));

  patch.each_row(g, [&](int64_t row, int64_t outer, int64_t out_d, int64_t out_h) {
    const Window depth = g.depth.window(out_d), height = g.height.window(out_h);
    std::fill(sums.begin(), sums.end(), 0.0);
    for (int64_t begin = all.begin; begin < all.end; begin += step) {
      const Window part{begin, lesser(begin + step, all.end)};
      each_input_row<T>(plan, outer, depth, height, [&](const T* from, bool is_first) {
        add_row(pixels.data(), from + begin * inner, (part.end - begin) * inner, is_first);
      });
      add_columns(windows, part, pixels.data(), inner, sums.data());
    }
    take_means(sums.data(), count, y + (row * g.width.out + patch.first_column) * inner,
               [width = widths.data(), rows = length(depth) * length(height)](int64_t i, auto zero) {
                 return read<decltype(zero)>(width + i) * rows;
               });
  });
}

}  // namespace

void resize_area(Context& context, const InterpolatePlan& plan, void* y) {
  const Geometry& g = plan.geometry;
  with_float_type(plan.x.type, [&](auto element) {
    using T = decltype(element);
    for_each_patch(context, g, sizeof(T), [&](const Patch& patch) {
      std::vector<Window> windows;
      for (int64_t j = patch.first_column; j < patch.end_column; ++j) windows.push_back(g.width.window(j));
      (g.inner < kLanes<T> ? average_narrow<T> : average_wide<T>)(plan, patch, windows, static_cast<T*>(y));
    });
  });
}

}  // namespace segops::cpu::SEGOPS_ISA
