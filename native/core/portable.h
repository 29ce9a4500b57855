// Marks the functions that kernels on any device share.
#pragma once

#ifdef __CUDACC__
#define SEGOPS_SHARED __host__ __device__ __forceinline__
#else
#define SEGOPS_SHARED inline __attribute__((always_inline))
#endif

namespace segops {

template <class T>
SEGOPS_SHARED constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
SEGOPS_SHARED constexpr T greater(T a, T b) {
  return b > a ? b : a;
}

// For a >= 0 and b > 0, without overflow.
template <class T>
SEGOPS_SHARED constexpr T ceil_div(T a, T b) {
  return a / b + (a % b != 0);
}

template <class To, class From>
SEGOPS_SHARED To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(&to, &from, sizeof(To));
  return to;
}

}  // namespace segops
