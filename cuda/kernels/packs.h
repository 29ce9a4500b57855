// Elements in groups that move as one access, and arithmetic on the half types.
#pragma once

#include <cuda_fp16.h>

#include <type_traits>

#include "core/dtype.h"
#include "kernels/launch.h"

namespace segops::cuda {

template <class T, int kCount>
struct alignas(sizeof(T) * kCount) Pack {
  T lanes[kCount];
};

template <class T>
inline constexpr int kFullPack = 16 / sizeof(T);

template <int kCount, class T>
SEGOPS_DEVICE Pack<T, kCount> load_pack(const T* from) {
  return *reinterpret_cast<const Pack<T, kCount>*>(from);
}

template <class T, int kCount>
SEGOPS_DEVICE void store_pack(T* to, Pack<T, kCount> pack) {
  *reinterpret_cast<Pack<T, kCount>*>(to) = pack;
}

// Whether every row of these tensors starts on a multiple of 16 bytes.
template <class T>
bool allows_full_packs(int64_t row_elements, std::initializer_list<const void*> tensors) {
  uintptr_t bits = static_cast<uintptr_t>(row_elements) * sizeof(T);
  for (const void* tensor : tensors) bits |= reinterpret_cast<uintptr_t>(tensor);
  return bits % 16 == 0;
}

// Calls `f` with the size of pack, as a constant: a full one if possible, else one element.
template <class T, class F>
void with_pack_size(int64_t row_elements, std::initializer_list<const void*> tensors, F&& f) {
  allows_full_packs<T>(row_elements, tensors) ? f(std::integral_constant<int, kFullPack<T>>{})
                                              : f(std::integral_constant<int, 1>{});
}

template <class T>
SEGOPS_DEVICE Acc<T> widen(T value) {
  if constexpr (std::is_same_v<T, Float16>) {
    return __half2float(__ushort_as_half(value.bits));
  } else if constexpr (std::is_same_v<T, Bfloat16>) {
    return __uint_as_float(uint32_t{value.bits} << 16);
  } else {
    return value;
  }
}

// The build fuses nothing by itself.
SEGOPS_DEVICE float multiply_add(float a, float b, float c) { return fmaf(a, b, c); }
SEGOPS_DEVICE double multiply_add(double a, double b, double c) { return fma(a, b, c); }

// Rounds to nearest, ties to even.
template <class T>
SEGOPS_DEVICE T narrow(Acc<T> value) {
  if constexpr (std::is_same_v<T, Float16>) {
    return {__half_as_ushort(__float2half_rn(value))};
  } else if constexpr (std::is_same_v<T, Bfloat16>) {
    const uint32_t bits = __float_as_uint(value);
    return {
        static_cast<uint16_t>((value != value ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
  } else {
    return value;
  }
}

}  // namespace segops::cuda
