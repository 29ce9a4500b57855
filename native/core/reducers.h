// How two values combine. `combine` takes scalars, or vectors of them.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "core/choices/reduction.h"
#include "core/dtype.h"
#include "core/portable.h"

namespace segops {

struct Sum {
  template <class A>
  static SEGOPS_SHARED A start() {
    return 0;
  }
  template <class V>
  static SEGOPS_SHARED V combine(V a, V b) {
    return a + b;
  }
};

struct Product {
  template <class A>
  static SEGOPS_SHARED A start() {
    return 1;
  }
  template <class V>
  static SEGOPS_SHARED V combine(V a, V b) {
    return a * b;
  }
};

// A NaN in `a` fails the comparison and stays; one in `b` is taken.
template <bool kMax>
struct Extreme {
  template <class A>
  static SEGOPS_SHARED A start() {
    if constexpr (std::is_floating_point_v<A>) {
      return kMax ? -INFINITY : INFINITY;
    } else {
      constexpr A kMost = static_cast<A>(~std::make_unsigned_t<A>{0} >> 1);
      return kMax ? -kMost - 1 : kMost;
    }
  }
  template <class V>
  static SEGOPS_SHARED V combine(V a, V b) {
    const V best = kMax ? (b > a ? b : a) : (b < a ? b : a);
    return b != b ? b : best;
  }
};
using Max = Extreme<true>;
using Min = Extreme<false>;

// The result for an empty segment, unless the input `empty_value` gives another.
SEGOPS_SHARED constexpr int default_empty_value(Reduction reduction) { return reduction == Reduction::kProd; }

// The type in which the results of a long segment's blocks combine.
template <class T>
using Wide = std::conditional_t<std::is_floating_point_v<Acc<T>>, double, T>;

// A float32 sum of this many terms is within 128 * 2^-24 = 7.7e-6 of the sum of their magnitudes. Longer
// segments are summed in blocks of it, which combine in float64, and so keep the promised 1e-5.
inline constexpr int64_t kBlockRows = 128;

// Calls `f(element, reducer)` with values of the types that do the work. Integers add and multiply as
// unsigned, where overflow wraps.
template <class F>
void with_reducer(DType type, Reduction reduction, F&& f) {
  const auto with_type = [&](auto reducer, auto narrow, auto wide) {
    if (is_float(type)) return with_float_type(type, [&](auto element) { f(element, reducer); });
    return type == DType::kInt32 ? f(narrow, reducer) : f(wide, reducer);
  };
  if (reduction == Reduction::kMax) return with_type(Max{}, int32_t{}, int64_t{});
  if (reduction == Reduction::kMin) return with_type(Min{}, int32_t{}, int64_t{});
  if (reduction == Reduction::kProd) return with_type(Product{}, uint32_t{}, uint64_t{});
  return with_type(Sum{}, uint32_t{}, uint64_t{});
}

}  // namespace segops
