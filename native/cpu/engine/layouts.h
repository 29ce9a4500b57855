// The ways to hold a tile of columns, each as up to kCount values of kStride columns.
#pragma once

#include "cpu/simd.h"

namespace segops::cpu::SEGOPS_ISA {

inline constexpr int64_t kTileColumns = 1024;

// Whole vectors, in registers, for a row that fills more than half of them. The front half counts from
// the row's start and the back half from its end; where they overlap, they repeat the same results.
template <class T, int kVectors>
struct Whole {
  using V = Vec<T>;
  static constexpr int kCount = kVectors, kStride = kLanes<T>;
  static constexpr bool kIsUnaligned = false;
  static SEGOPS_INLINE V get(const T* from, const T*) { return load(from); }
  static SEGOPS_INLINE void put(T* to, V values, int64_t) { store(to, values); }
};

// Rows of exactly kVectors that start off a vector boundary, as numpy's do. One more vector covers them,
// so that all but the first and the last are aligned: a load across two cache lines costs as much as two.
template <class T, int kVectors>
struct Unaligned : Whole<T, kVectors + 1> {
  static constexpr bool kIsUnaligned = true;
};

// As many vectors as the row needs, in the cache. Wide rows are still read front to back, which memory
// serves much faster than a pass per set of registers.
template <class T>
using Buffered = Whole<T, kTileColumns / kLanes<T>>;

// A row narrower than a vector. The spare lanes compute on what follows it, and are dropped.
template <class T>
struct Partial {
  using V = Vec<T>;
  static constexpr int kCount = 1, kStride = kLanes<T>;
  static constexpr bool kIsUnaligned = false;
  static SEGOPS_INLINE V get(const T* from, const T* end) { return load_within(from, end); }
  static SEGOPS_INLINE void put(T* to, V values, int64_t width) { store_first(to, values, width); }
};

// A padded copy of the last narrow rows, from which a vector would reach past the data's end.
template <class T>
struct Tail {
  int64_t first_row;
  T values[2 * kLanes<T>] = {};

  Tail(const T* data, int64_t rows, int64_t width)
      : first_row(greater<int64_t>(rows - (kLanes<T> - 1) / width, 0)) {
    if (first_row < rows)
      std::memcpy(values, data + first_row * width, (rows - first_row) * width * sizeof(T));
  }
};

// A row of one element.
template <class T>
struct Single {
  using V = Acc<T>;
  static constexpr int kCount = 1, kStride = 1;
  static constexpr bool kIsUnaligned = false;
  static SEGOPS_INLINE V get(const T* from, const T*) { return load_one(from); }
  static SEGOPS_INLINE void put(T* to, V value, int64_t) { store_one(to, value); }
};

}  // namespace segops::cpu::SEGOPS_ISA
