#pragma once

#include <cmath>
#include <cstring>

#include "core/call.h"
#include "core/error.h"
#include "core/ops/interpolate.h"

namespace segops {

// The inputs that one output reads along one axis, and their weights.
template <class A, int kCount>
struct Taps {
  int64_t index[kCount];
  A weight[kCount];
};

struct Window {
  int64_t begin, end;
};

// Positions are float32, rounded after each operation: the build must not fuse multiplies and adds.
struct Axis {
  int64_t in = 1, out = 1;
  float step = 0;
  bool centred = false;

  SEGOPS_SHARED int64_t nearest(int64_t j) const { return clamp(whole(step * static_cast<float>(j))); }

  // 1 tap for an axis that is not there, 2 for the linear modes, 4 for bicubic.
  template <class A, int kCount>
  SEGOPS_SHARED Taps<A, kCount> taps(int64_t j) const {
    const float at = centred ? step * (static_cast<float>(j) + 0.5f) - 0.5f : step * static_cast<float>(j);
    const float position = kCount == 4 ? at : greater(at, 0.0f), below = floorf(position);
    const int64_t first = whole(below);
    const A t = position - below;
    if constexpr (kCount == 1) {
      return {{0}, {1}};
    } else if constexpr (kCount == 2) {
      return {{clamp(first), clamp(first + 1)}, {1 - t, t}};
    } else {
      return {{clamp(first - 1), clamp(first), clamp(first + 1), clamp(first + 2)},
              {far(1 + t), near(t), near(1 - t), far(2 - t)}};
    }
  }

  SEGOPS_SHARED Window window(int64_t j) const {
    if ((in | out) >> 31 == 0) return {j * in / out, ceil_div((j + 1) * in, out)};
    __extension__ using Product = __int128;
    return {static_cast<int64_t>(Product{j} * in / out),
            static_cast<int64_t>(ceil_div<Product>(Product{j + 1} * in, out))};
  }

 private:
  static constexpr float kA = -0.75f;

  static SEGOPS_SHARED int64_t whole(float position) {
    return static_cast<int64_t>(lesser(position, 0x1p62f));
  }
  SEGOPS_SHARED int64_t clamp(int64_t index) const { return greater<int64_t>(0, lesser(index, in - 1)); }
  template <class A>
  static SEGOPS_SHARED A near(A distance) {
    return ((kA + 2) * distance - (kA + 3)) * distance * distance + 1;
  }
  template <class A>
  static SEGOPS_SHARED A far(A distance) {
    return kA * (((distance - 5) * distance + 8) * distance - 4);
  }
};

struct RowPlace {
  int64_t outer, d, h;
};

// X as [outer, depth, height, width, inner], whatever its rank and layout.
struct Geometry {
  int64_t outer = 0, inner = 0;
  Axis depth, height, width;

  // The rows of both tensors are numbered through [outer, depth, height].
  SEGOPS_SHARED int64_t output_rows() const { return outer * depth.out * height.out; }
  SEGOPS_SHARED RowPlace output_row(int64_t row) const {
    const int64_t plane = row / height.out, image = depth.out == 1 ? plane : plane / depth.out;
    return {image, plane - image * depth.out, row - plane * height.out};
  }
  SEGOPS_SHARED int64_t input_row(int64_t image, int64_t d, int64_t h) const {
    return (image * depth.in + d) * height.in + h;
  }
};

struct InterpolatePlan {
  const Tensor& x;
  Shape shape;
  Geometry geometry;

  InterpolatePlan(const Interpolate& op, const Call& call) : x(call.input(op.kX)), shape(x.shape) {
    const Tensor &scale = call.input(op.kScale), &size = call.input(op.kSize);
    check_node(op, scale, size);
    check_values(scale, size);
    const bool channels_last = op.data_format && format_name(op)[x.rank() - 1] == 'C';
    const size_t first = channels_last ? 1 : 2, count = x.rank() - 2;
    for (size_t axis = first; axis < first + count; ++axis) {
      if (x.shape[axis] == 0) fail({"X has shape ", x.shape, ", expected no empty spatial axis"});
    }
    if (size && size.rows() != static_cast<int64_t>(count)) {
      fail({"size has ", size.rows(), " values, expected ", count, " (one per spatial axis)"});
    }
    if (scale && scale.elements() != 1 && scale.elements() != static_cast<int64_t>(count)) {
      fail({"scale has ", scale.elements(), " values, expected 1 or one per spatial axis (", count, ")"});
    }

    Axis* const axes[] = {&geometry.depth, &geometry.height, &geometry.width};
    for (size_t i = 0; i < count; ++i) {
      const float factor = scale ? scale.as<float>()[scale.elements() == 1 ? 0 : i] : 0;
      shape[first + i] = size ? size.as<int64_t>()[i] : scaled_size(first + i, factor);
      *axes[3 - count + i] = plan_axis(op, x.shape[first + i], shape[first + i], factor);
    }
    if (x.elements() == 0) return;
    geometry.outer = channels_last ? x.shape[0] : x.shape[0] * x.shape[1];
    geometry.inner = channels_last ? x.shape.back() : 1;
  }

 private:
  static const char* mode_name(const Interpolate& op) { return kModeNames[static_cast<int>(op.mode)]; }
  static const char* format_name(const Interpolate& op) {
    return kDataFormatNames[static_cast<int>(*op.data_format)];
  }

  static size_t rank_of(Mode mode) {
    if (mode == Mode::kBilinear || mode == Mode::kBicubic) return 4;
    return mode == Mode::kLinear ? 3 : mode == Mode::kTrilinear ? 5 : 0;
  }

  void check_node(const Interpolate& op, const Tensor& scale, const Tensor& size) const {
    if (bool{scale} == bool{size}) {
      fail({"has ", scale ? "both scale and size" : "neither scale nor size",
            ", expected exactly one of them"});
    }
    if (op.mode == Mode::kNearest && op.align_corners) {
      fail({"attribute align_corners is 1, expected 0 with mode nearest"});
    }
    const size_t by_mode = rank_of(op.mode), by_format = op.data_format ? std::strlen(format_name(op)) : 0;
    if (by_mode && by_format && by_mode != by_format) {
      fail({"attribute data_format is '", format_name(op), "', expected one of rank ", by_mode, " with mode ",
            mode_name(op)});
    }
    if (const size_t rank = by_mode ? by_mode : by_format; rank && rank != x.rank()) {
      fail({"X has shape ", x.shape, ", expected rank ", rank, by_mode ? " with mode " : " with data_format ",
            by_mode ? mode_name(op) : format_name(op)});
    }
    if (op.mode != Mode::kNearest && !is_float(x.type)) {
      fail({"X has type ", x.type, ", expected a float type with mode ", mode_name(op)});
    }
  }

  static void check_values(const Tensor& scale, const Tensor& size) {
    for (int64_t i = 0; scale && i < scale.elements(); ++i) {
      if (const double factor = scale.as<float>()[i]; !(std::isfinite(factor) && factor > 0)) {
        fail({element_name("scale", scale, i), " is ", factor, ", expected a finite value above 0"});
      }
    }
    for (int64_t i = 0; size && i < size.elements(); ++i) {
      if (size.as<int64_t>()[i] < 1)
        fail({"size[", i, "] is ", size.as<int64_t>()[i], ", expected at least 1"});
    }
  }

  int64_t scaled_size(size_t axis, float factor) const {
    const double size = std::trunc(static_cast<float>(x.shape[axis]) * factor);
    if (size < 1 || size >= 0x1p63) {
      fail({"scale ", double{factor}, " takes axis ", axis, " of X from ", x.shape[axis], " to ", size,
            ", expected a size from 1 to ", INT64_MAX});
    }
    return static_cast<int64_t>(size);
  }

  // `factor` is 0 when a size was given.
  static Axis plan_axis(const Interpolate& op, int64_t in, int64_t out, float factor) {
    const auto ratio = [](int64_t a, int64_t b) { return static_cast<float>(a) / static_cast<float>(b); };
    float step = 0;
    if (out > 1) step = op.align_corners ? ratio(in - 1, out - 1) : factor > 0 ? 1 / factor : ratio(in, out);
    return {in, out, step, !op.align_corners && (op.mode == Mode::kBicubic || !op.align_mode)};
  }
};

}  // namespace segops
