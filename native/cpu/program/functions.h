// The elementwise instructions, on vectors. The transcendental ones are within a few ulps over all of
// float32.
#pragma once

#include <cmath>

#include "core/program.h"
#include "core/reducers.h"
#include "cpu/exp.h"

namespace segops::cpu::SEGOPS_ISA {

using Ints = IntVec<float>;

SEGOPS_INLINE Floats all_lanes(float value) { return splat<Floats>(value); }
SEGOPS_INLINE Floats magnitude(Floats x) { return bit_cast<Floats>(bit_cast<Words>(x) & 0x7fffffff); }
SEGOPS_INLINE Floats with_sign_of(Floats x, Floats sign) {
  return bit_cast<Floats>(bit_cast<Words>(magnitude(x)) | (bit_cast<Words>(sign) & 0x80000000));
}

// These two keep a NaN in `x`.
SEGOPS_INLINE Floats at_least(Floats x, float least) { return all_lanes(least) > x ? all_lanes(least) : x; }
SEGOPS_INLINE Floats at_most(Floats x, float most) { return all_lanes(most) < x ? all_lanes(most) : x; }

template <size_t kCount>
SEGOPS_INLINE Floats polynomial(Floats x, const float (&terms)[kCount]) {
  Floats sum = all_lanes(terms[kCount - 1]);
  SEGOPS_UNROLL for (int k = kCount - 2; k >= 0; --k) sum = multiply_add(sum, x, all_lanes(terms[k]));
  return sum;
}

// e^x as 2^n (1 + fraction), for |x| below about 100.
struct Exponential {
  Floats fraction;
  Words n;

  SEGOPS_INLINE explicit Exponential(Floats x) {
    constexpr float kRounder = 0x1.8p23f;
    const Floats shifted = multiply_add(x, all_lanes(1.44269504f), all_lanes(kRounder));
    const Floats whole = shifted - kRounder;
    // ln 2 in two parts, the first so short that multiplying it is exact.
    const Floats r =
        multiply_add(whole, all_lanes(2.12194440e-4f), multiply_add(whole, all_lanes(-0.693359375f), x));
    fraction =
        multiply_add(r * r, polynomial(r, {1 / 2.f, 1 / 6.f, 1 / 24.f, 1 / 120.f, 1 / 720.f, 1 / 5040.f}), r);
    n = bit_cast<Words>(shifted) - bit_cast<uint32_t>(kRounder);
  }

  static SEGOPS_INLINE Floats power_of_two(Words n) { return bit_cast<Floats>((n + 127) << 23); }
};

// It scales in two steps, which reach the subnormal numbers and infinity.
SEGOPS_INLINE Floats vector_exp(Floats x) {
  const Exponential e(at_most(at_least(x, -104.5f), 89));
  const Words half = bit_cast<Words>(bit_cast<Ints>(e.n) >> 1);
  const Floats first = e.power_of_two(half);
  return multiply_add(e.fraction, first, first) * e.power_of_two(e.n - half);
}

// e^x - 1, for x in [-80, 80].
SEGOPS_INLINE Floats vector_expm1(Floats x) {
  const Exponential e(x);
  const Floats scale = e.power_of_two(e.n);
  return multiply_add(e.fraction, scale, scale - 1);
}

// log((1 + s) / (1 - s)), for |s| <= 1/3.
SEGOPS_INLINE Floats twice_atanh(Floats s) {
  const Floats square = s * s;
  const Floats rest = polynomial(square, {2 / 3.f, 2 / 5.f, 2 / 7.f, 2 / 9.f, 2 / 11.f, 2 / 13.f});
  return multiply_add(s * square, rest, s + s);
}

// With x = 2^n m and m within a factor of the root of 2 from 1, it is n ln 2 + log m.
SEGOPS_INLINE Floats vector_log(Floats x) {
  const auto is_subnormal = x < 0x1p-126f;
  const Words bits = bit_cast<Words>(is_subnormal ? x * 0x1p24f : x);
  const Ints exponent = bit_cast<Ints>(bits - bit_cast<uint32_t>(0.70710678f)) >> 23;
  const Floats m = bit_cast<Floats>(bits - (bit_cast<Words>(exponent) << 23));
  const Floats n = __builtin_convertvector(exponent, Floats) - (is_subnormal ? all_lanes(24) : Floats{});
  const Floats result = multiply_add(n, all_lanes(0.693147181f), twice_atanh((m - 1) / (m + 1)));
  const Floats finite = x > 0 ? result : x == 0 ? all_lanes(-INFINITY) : all_lanes(NAN);
  return x == INFINITY ? x : finite;
}

// -log(1 - erf x) / x is smooth. These terms were fitted to it on [0, 4], for the least relative error in
// erf.
SEGOPS_INLINE Floats vector_erf(Floats x) {
  const Floats a = at_most(magnitude(x), 4);
  const Floats slope = polynomial(a, {1.12837921f, 0.636616495f, 0.102814427f, -0.0193217736f,
                                      0.000205805624f, 0.00125167841f, -0.000380975889f, 4.07045248e-05f});
  return with_sign_of(vector_expm1(-a * slope), x);
}

SEGOPS_INLINE Floats vector_sqrt(Floats x) {
#if defined(SEGOPS_X86)
  return SEGOPS_X86(sqrt_ps)(x);
#elif defined(SEGOPS_NEON)
  return vsqrtq_f32(x);
#else
  for (int lane = 0; lane < kLanes<float>; ++lane) x[lane] = std::sqrt(x[lane]);
  return x;
#endif
}

template <Opcode kOpcode>
SEGOPS_INLINE Floats apply(Floats a, Floats b, Floats c) {
  using O = Opcode;
  const Floats zero{}, one = all_lanes(1);
  if constexpr (kOpcode == O::kNeg) return -a;
  if constexpr (kOpcode == O::kAbs) return magnitude(a);
  if constexpr (kOpcode == O::kRelu) return at_least(a, 0);
  if constexpr (kOpcode == O::kSqrt) return vector_sqrt(a);
  if constexpr (kOpcode == O::kExp) return vector_exp(a);
  if constexpr (kOpcode == O::kLog) return vector_log(a);
  if constexpr (kOpcode == O::kErf) return vector_erf(a);
  if constexpr (kOpcode == O::kTanh) {
    const Floats rise = vector_expm1(at_most(magnitude(a), 10) * 2);
    return with_sign_of(rise / (rise + 2), a);
  }
  if constexpr (kOpcode == O::kSigmoid || kOpcode == O::kSoftplus) {
    const Floats small = vector_exp(-magnitude(a));
    if constexpr (kOpcode == O::kSigmoid) return (a > 0 ? one : small) / (small + 1);
    return at_least(a, 0) + twice_atanh(small / (small + 2));
  }
  if constexpr (kOpcode == O::kAdd) return a + b;
  if constexpr (kOpcode == O::kSub) return a - b;
  if constexpr (kOpcode == O::kMul) return a * b;
  if constexpr (kOpcode == O::kDiv) return a / b;
  if constexpr (kOpcode == O::kGreaterOf) return Max::combine(a, b);
  if constexpr (kOpcode == O::kLesserOf) return Min::combine(a, b);
  if constexpr (kOpcode == O::kLess) return a < b ? one : zero;
  if constexpr (kOpcode == O::kLessEqual) return a <= b ? one : zero;
  if constexpr (kOpcode == O::kEqual) return a == b ? one : zero;
  if constexpr (kOpcode == O::kLeakyRelu) return a < 0 ? a * b : a;
  return a == 0 ? c : b;
}

}  // namespace segops::cpu::SEGOPS_ISA
