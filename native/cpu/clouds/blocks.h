// Sixteen points or boxes, stored by axis, and their squared distances from a query.
#pragma once

#include "cpu/simd.h"

namespace segops::cpu::SEGOPS_ISA {

inline constexpr int kFanBits = 4, kFan = 1 << kFanBits;

// A bit for each lane in which a <= b.
template <class V>
SEGOPS_INLINE unsigned lanes_at_most(V a, V b) {
  constexpr bool kIsFloat = std::is_same_v<V, Floats>;
#if SEGOPS_VECTOR_BYTES == 64 && defined(__AVX512F__)
  if constexpr (kIsFloat) return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ);
  if constexpr (!kIsFloat) return _mm512_cmp_pd_mask(a, b, _CMP_LE_OQ);
#elif defined(SEGOPS_X86)
  if constexpr (kIsFloat) return _mm256_movemask_ps(bit_cast<V>(a <= b));
  if constexpr (!kIsFloat) return _mm256_movemask_pd(bit_cast<V>(a <= b));
#else
  const auto holds = a <= b;
  unsigned bits = 0;
  SEGOPS_UNROLL for (int lane = 0; lane < kVectorBytes / (kIsFloat ? 4 : 8); ++lane) bits |=
      holds[lane] & 1 << lane;
  return bits;
#endif
}

template <class V>
SEGOPS_INLINE V lanewise_max(V a, V b) {
  return a > b ? a : b;
}

template <class A>
struct Squares {
  static constexpr int kParts = kFan / kLanes<A>;

  Vec<A> parts[kParts];

  SEGOPS_INLINE A operator[](int lane) const {
    return read<A>(reinterpret_cast<const char*>(parts) + lane * sizeof(A));
  }

  SEGOPS_INLINE static Squares of(A value) {
    Squares result;
    SEGOPS_UNROLL for (int p = 0; p < kParts; ++p) result.parts[p] = splat<Vec<A>>(value);
    return result;
  }

  // These give a bit for each lane. Neither side holds NaN.
  SEGOPS_INLINE unsigned at_most(const Squares& other) const {
    unsigned bits = 0;
    SEGOPS_UNROLL for (int p = 0; p < kParts; ++p) bits |= lanes_at_most(parts[p], other.parts[p])
                                                           << p * kLanes<A>;
    return bits;
  }
  SEGOPS_INLINE unsigned below(const Squares& other) const {
    return other.at_most(*this) ^ ((1 << kFan) - 1);
  }

  // Adds the square of `term(offset, query[axis])` over the axes, where `offset` is a vector's in its block.
  template <class F>
  SEGOPS_INLINE static Squares sum(const A* query, int64_t axes, F term) {
    Squares result{};
    for (int64_t axis = 0; axis < axes; ++axis) {
      const Vec<A> coordinate = splat<Vec<A>>(query[axis]);
      SEGOPS_UNROLL for (int p = 0; p < kParts; ++p) {
        const Vec<A> difference = term(axis * kFan + p * kLanes<A>, coordinate);
        result.parts[p] += difference * difference;
      }
    }
    return result;
  }
};

template <class A>
struct Block {
  const A *low, *high;  // [axes][kFan]. For points they are the same.
  int64_t axes;

  SEGOPS_INLINE Squares<A> to_points(const A* query) const {
    return Squares<A>::sum(query, axes,
                           [&](int64_t at, Vec<A> q) SEGOPS_INLINE_LAMBDA { return load(low + at) - q; });
  }

  SEGOPS_INLINE Squares<A> to_boxes(const A* query) const {
    return Squares<A>::sum(query, axes, [&](int64_t at, Vec<A> q) SEGOPS_INLINE_LAMBDA {
      return lanewise_max(lanewise_max(load(low + at) - q, q - load(high + at)), Vec<A>{});
    });
  }

  SEGOPS_INLINE Squares<A> to_far_corners(const A* query) const {
    return Squares<A>::sum(query, axes, [&](int64_t at, Vec<A> q) SEGOPS_INLINE_LAMBDA {
      return lanewise_max(q - load(low + at), load(high + at) - q);
    });
  }

  // Several queries share each load, and their sums need not wait for each other.
  static constexpr int kTogether = greater(1, lesser(8, (kVectorBytes == 64 ? 16 : 8) / Squares<A>::kParts));

  SEGOPS_INLINE void to_points(const A* const* queries, Squares<A>* results) const {
    Vec<A> sums[kTogether][Squares<A>::kParts] = {};
    for (int64_t axis = 0; axis < axes; ++axis) {
      SEGOPS_UNROLL for (int q = 0; q < kTogether; ++q) {
        SEGOPS_UNROLL for (int p = 0; p < Squares<A>::kParts; ++p) {
          const Vec<A> difference = load(low + axis * kFan + p * kLanes<A>) - queries[q][axis];
          sums[q][p] += difference * difference;
        }
      }
    }
    SEGOPS_UNROLL for (int q = 0; q < kTogether; ++q) {
      SEGOPS_UNROLL for (int p = 0; p < Squares<A>::kParts; ++p) results[q].parts[p] = sums[q][p];
    }
  }
};

}  // namespace segops::cpu::SEGOPS_ISA
