// Vectors as wide as the instruction set being compiled for, in the compiler's portable notation.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __x86_64__
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#include "core/dtype.h"
#include "core/portable.h"

#ifdef __SANITIZE_ADDRESS__  // With a check at every access, all those copies take many minutes to compile.
#define SEGOPS_INLINE_LAMBDA
#define SEGOPS_UNROLL
#else
#define SEGOPS_INLINE_LAMBDA __attribute__((always_inline))
#define SEGOPS_UNROLL _Pragma("GCC unroll 32")
#endif
#define SEGOPS_INLINE inline SEGOPS_INLINE_LAMBDA
#define SEGOPS_NOINLINE __attribute__((noinline))

// Tests set this to run the widest layout on a processor that lacks its instructions.
#ifndef SEGOPS_VECTOR_BYTES
#if defined(__AVX512F__)
#define SEGOPS_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define SEGOPS_VECTOR_BYTES 32
#else
#define SEGOPS_VECTOR_BYTES 16
#endif
#endif

#if SEGOPS_VECTOR_BYTES == 64 && defined(__AVX512F__)
#define SEGOPS_X86(name) _mm512_##name
#elif SEGOPS_VECTOR_BYTES == 32 && defined(__AVX2__)
#define SEGOPS_X86(name) _mm256_##name
#elif SEGOPS_VECTOR_BYTES == 16 && defined(__aarch64__)
#define SEGOPS_NEON
#endif

namespace segops::cpu::SEGOPS_ISA {

inline constexpr int kVectorBytes = SEGOPS_VECTOR_BYTES;
inline constexpr int kLineBytes = 64;

template <class A, int kCount>
struct VectorType {
  typedef A type __attribute__((vector_size(kCount * sizeof(A))));
};
template <class A, int kCount>
using VectorOf = typename VectorType<A, kCount>::type;

// For elements stored as T: how many a vector holds, that vector, and one of integers of the same shape.
template <class T>
inline constexpr int kLanes = kVectorBytes / sizeof(Acc<T>);
template <class T>
using Vec = VectorOf<Acc<T>, kLanes<T>>;
template <class T>
using LaneInt = std::conditional_t<sizeof(Acc<T>) == 8, int64_t, int32_t>;
template <class T>
using IntVec = VectorOf<LaneInt<T>, kLanes<T>>;

using Floats = Vec<float>;
using Words = Vec<uint32_t>;
using Halves = VectorOf<uint16_t, kLanes<float>>;

template <class V>
SEGOPS_INLINE V read(const void* from) {
  V value;
  std::memcpy(&value, from, sizeof(V));
  return value;
}

template <class V>
SEGOPS_INLINE void write(void* to, V value) {
  std::memcpy(to, &value, sizeof(V));
}

// Subtracting, unlike adding, keeps the sign of a zero.
template <class V, class A>
SEGOPS_INLINE V splat(A value) {
  return value - V{};
}

template <class T>
SEGOPS_INLINE IntVec<T> lane_numbers() {
  IntVec<T> numbers{};
  SEGOPS_UNROLL for (int lane = 0; lane < kLanes<T>; ++lane) numbers[lane] = lane;
  return numbers;
}

// a * b + c, fused where that is one instruction.
template <class V>
SEGOPS_INLINE V multiply_add(V a, V b, V c) {
#ifdef SEGOPS_X86
  if constexpr (std::is_same_v<V, Floats>) return SEGOPS_X86(fmadd_ps)(a, b, c);
  if constexpr (std::is_same_v<V, Vec<double>>) return SEGOPS_X86(fmadd_pd)(a, b, c);
#elif defined(SEGOPS_NEON)
  if constexpr (std::is_same_v<V, Floats>) return vfmaq_f32(c, a, b);
#endif
  return a * b + c;
}

// Lane i of the result is lane `from[i]` of `values`.
template <class V, class I>
SEGOPS_INLINE V permute(V values, I from) {
#ifdef __clang__
  V result;
  for (size_t lane = 0; lane < sizeof(V) / sizeof(values[0]); ++lane) result[lane] = values[from[lane]];
  return result;
#else
  return __builtin_shuffle(values, from);
#endif
}

// The same, with the lanes of `high` numbered after those of `low`.
template <class V, class I>
SEGOPS_INLINE V permute(V low, V high, I from) {
#ifdef __clang__
  constexpr int kCount = sizeof(V) / sizeof(low[0]);
  return from < kCount ? permute(low, from % kCount) : permute(high, from % kCount);
#else
  return __builtin_shuffle(low, high, from);
#endif
}

// Combines all lanes, and gives the result in each.
template <class Reducer, class T>
SEGOPS_INLINE Vec<T> across_lanes(Vec<T> values, Reducer reducer = {}) {
  SEGOPS_UNROLL for (int distance = kLanes<T> / 2; distance > 0; distance /= 2) {
    values = reducer.combine(values, permute(values, lane_numbers<T>() ^ distance));
  }
  return values;
}

SEGOPS_INLINE Words widen(Halves halves) {
#ifdef SEGOPS_X86
  return bit_cast<Words>(
      SEGOPS_X86(cvtepu16_epi32)(bit_cast<VectorOf<long long, kVectorBytes / 16>>(halves)));
#else
  return __builtin_convertvector(halves, Words);
#endif
}

SEGOPS_INLINE Floats from_float16(Halves halves) {
#if defined(SEGOPS_X86)
  return SEGOPS_X86(cvtph_ps)(bit_cast<VectorOf<long long, kVectorBytes / 16>>(halves));
#else
  const Words bits = widen(halves), magnitude = bits & 0x7fff;
  const Words normal = (magnitude << 13) + (magnitude >= 0x7c00 ? splat<Words>(224u << 23) : 112u << 23);
  const Floats subnormal = __builtin_convertvector(bit_cast<IntVec<float>>(magnitude), Floats) * 0x1p-24f;
  return bit_cast<Floats>((magnitude < 0x400 ? bit_cast<Words>(subnormal) : normal) | (bits & 0x8000) << 16);
#endif
}

// Both conversions round to nearest, ties to even.
SEGOPS_INLINE Halves to_float16(Floats values) {
#if defined(SEGOPS_X86)
  return bit_cast<Halves>(SEGOPS_X86(cvtps_ph)(values, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC));
#else
  const Words bits = bit_cast<Words>(values), magnitude = bits & 0x7fffffff;
  // Floats near 0.5 are spaced as float16's subnormals are, so the addition does the rounding.
  const Words subnormal = bit_cast<Words>(bit_cast<Floats>(magnitude) + 0.5f) - bit_cast<uint32_t>(0.5f);
  const Words normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  const Words special = magnitude > 0x7f800000 ? splat<Words>(0x7e00u) : 0x7c00u;
  const Words result = magnitude < 113u << 23 ? subnormal : magnitude < 143u << 23 ? normal : special;
  return __builtin_convertvector(result | (bits >> 16 & 0x8000), Halves);
#endif
}

SEGOPS_INLINE Halves to_bfloat16(Floats values) {
  const Words bits = bit_cast<Words>(values);
  const Words rounded = values != values ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1);
  return __builtin_convertvector(rounded >> 16, Halves);
}

template <class T>
SEGOPS_INLINE Vec<T> load(const T* from) {
  if constexpr (std::is_same_v<T, Float16>) {
    return from_float16(read<Halves>(from));
  } else if constexpr (std::is_same_v<T, Bfloat16>) {
    return bit_cast<Floats>(widen(read<Halves>(from)) << 16);
  } else {
    return read<Vec<T>>(from);
  }
}

template <class T>
SEGOPS_INLINE void store(T* to, Vec<T> values) {
  if constexpr (std::is_same_v<T, Float16>) {
    write(to, to_float16(values));
  } else if constexpr (std::is_same_v<T, Bfloat16>) {
    write(to, to_bfloat16(values));
  } else {
    write(to, values);
  }
}

template <class T>
SEGOPS_INLINE Acc<T> load_one(const T* from) {
  if constexpr (std::is_same_v<T, Float16>) {
    return from_float16(Halves{from->bits})[0];
  } else if constexpr (std::is_same_v<T, Bfloat16>) {
    return bit_cast<float>(uint32_t{from->bits} << 16);
  } else {
    return *from;
  }
}

template <class T>
SEGOPS_INLINE void store_one(T* to, Acc<T> value) {
  if constexpr (std::is_same_v<T, Float16>) {
    to->bits = to_float16(Floats{value})[0];
  } else if constexpr (std::is_same_v<T, Bfloat16>) {
    to->bits = to_bfloat16(Floats{value})[0];
  } else {
    *to = value;
  }
}

// Copies fewer than 2 * kPiece bytes, as two pieces that overlap.
template <int kPiece>
SEGOPS_INLINE void copy_short(void* to, const void* from, int64_t bytes) {
  if (bytes >= kPiece) {
    std::memcpy(to, from, kPiece);
    std::memcpy(static_cast<char*>(to) + bytes - kPiece, static_cast<const char*>(from) + bytes - kPiece,
                kPiece);
  } else if constexpr (kPiece > 1) {
    copy_short<kPiece / 2>(to, from, bytes);
  }
}

template <class T>
SEGOPS_NOINLINE Vec<T> load_tail(const T* from, const T* end) {
  T lanes[kLanes<T>] = {};
  std::memcpy(lanes, from, (end - from) * sizeof(T));
  return load(lanes);
}

// For rows narrower than a vector: the other lanes hold whatever follows, as far as the tensor's `end`.
template <class T>
SEGOPS_INLINE Vec<T> load_within(const T* from, const T* end) {
  return __builtin_expect(end - from >= kLanes<T>, 1) ? load(from) : load_tail(from, end);
}

// Stores `count` lanes, fewer than all.
template <class T>
SEGOPS_INLINE void store_first(T* to, Vec<T> values, int64_t count) {
  T lanes[kLanes<T>];
  store(lanes, values);
  copy_short<sizeof(lanes) / 2>(to, lanes, count * sizeof(T));
}

// Asks for [from, from + kBytes), all but a last line that what follows shares. The address need not be
// valid.
template <int kBytes>
SEGOPS_INLINE void prefetch_front(uintptr_t from) {
  SEGOPS_UNROLL for (int offset = 0; offset < kBytes; offset += kLineBytes) {
    __builtin_prefetch(reinterpret_cast<const void*>(from + offset));
  }
}

// Asks for every cache line of it.
template <int kBytes>
SEGOPS_INLINE void prefetch(uintptr_t from) {
  prefetch_front<kBytes>(from);
  if (kBytes > 8) prefetch_front<1>(from + kBytes - 1);
}

// Asks for a line that will be read once, and need not stay in the cache.
SEGOPS_INLINE void prefetch_once(uintptr_t from) {
  __builtin_prefetch(reinterpret_cast<const void*>(from), 0, 0);
}

// Hides where a value came from, so that the compiler keeps it in one register and adds constants to that.
template <class A>
SEGOPS_INLINE A opaque(A value) {
  asm("" : "+r"(value));
  return value;
}

SEGOPS_INLINE uintptr_t address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

}  // namespace segops::cpu::SEGOPS_ISA
