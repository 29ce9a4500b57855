// What the operators on point clouds share on any device.
#pragma once

#include <optional>

#include "core/segments.h"

namespace segops {

// Kernels keep a point's row in 32 bits.
inline void check_points(const Tensor& points) {
  if (points.rows() > UINT32_MAX) {
    fail({"points has shape ", points.shape, ", expected at most ", UINT32_MAX, " rows"});
  }
}

// Whether so many points are enough for a tree's boxes to exclude most of them.
inline bool repays_a_tree(int64_t points, int64_t axes) { return axes < 24 && points > int64_t{32} << axes; }

template <class A>
SEGOPS_SHARED bool is_finite(const A* coordinates, int64_t axes) {
  A zero = 0;
  for (int64_t axis = 0; axis < axes; ++axis) zero += coordinates[axis] * 0;
  return zero == 0;
}

// The definition: axis by axis, with a rounding after each operation. Every step is monotonic, so the same
// steps over the gaps to a box give a bound that holds for each point in it.
template <class A>
SEGOPS_SHARED A squared_distance(const A* a, const A* b, int64_t axes) {
  A sum = 0;
  for (int64_t axis = 0; axis < axes; ++axis) sum += (a[axis] - b[axis]) * (a[axis] - b[axis]);
  return sum;
}

// The bits of a number that is not NaN, made to ascend as it does.
template <class Bits, class A>
SEGOPS_SHARED Bits ascending_bits(A value) {
  constexpr Bits kSign = Bits{1} << (8 * sizeof(A) - 1);
  const Bits bits = bit_cast<Bits>(value + 0);  // Which makes -0 into 0.
  return bits ^ (bits & kSign ? ~Bits{0} : kSign);
}

}  // namespace segops
