// A vectorised exponential for the softmax.
#pragma once

#include <array>

#include "cpu/simd.h"

namespace segops::cpu::SEGOPS_ISA {

template <class A, int kDegree>
constexpr std::array<A, kDegree + 1> inverse_factorials() {
  std::array<A, kDegree + 1> terms{};
  double factorial = 1;
  for (int k = 0; k <= kDegree; factorial *= ++k) terms[k] = static_cast<A>(1 / factorial);
  return terms;
}

// e^x for x <= 0, to within about an ulp. NaN stays NaN, and what would be subnormal gives 0.
// With x = n ln 2 + r and |r| <= ln 2 / 2, it is 2^n times a short Taylor series in r.
template <class A>
SEGOPS_INLINE Vec<A> exp_nonpositive(Vec<A> x) {
  using V = Vec<A>;
  using Bits = VectorOf<std::make_unsigned_t<LaneInt<A>>, kLanes<A>>;
  constexpr bool kSingle = sizeof(A) == 4;
  constexpr int kDegree = kSingle ? 7 : 13, kFractionBits = kSingle ? 23 : 52, kBias = kSingle ? 127 : 1023;
  constexpr A kLeast = kSingle ? -87 : -708;
  // Adding this leaves n + kBias in the lowest bits.
  constexpr A kRounder = A(3) * A(int64_t{1} << (kFractionBits - 1)) + kBias;
  // ln 2 in two parts, the first so short that multiplying it by n is exact.
  constexpr A kLn2High = A(0.693359375), kLn2Low = A(-2.1219444005469058276787854182e-4);
  constexpr auto kTerms = inverse_factorials<A, kDegree>();

  const V shifted = multiply_add(x, splat<V>(A(1.4426950408889634)), splat<V>(kRounder));
  const V n = shifted - kRounder;
  const V r = multiply_add(n, splat<V>(-kLn2Low), multiply_add(n, splat<V>(-kLn2High), x));
  V series = splat<V>(kTerms[kDegree]);
  SEGOPS_UNROLL for (int k = kDegree - 1; k >= 0; --k) series = multiply_add(series, r, splat<V>(kTerms[k]));
  const V result = series * bit_cast<V>(bit_cast<Bits>(shifted) << kFractionBits);
  return x < kLeast ? V{} : result;
}

}  // namespace segops::cpu::SEGOPS_ISA
