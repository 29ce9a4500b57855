// The loop of each kind of step. A whole block runs it, with neighbouring threads on neighbouring columns.
#pragma once

#include "core/reducers.h"
#include "kernels/packs.h"
#include "kernels/program/code.h"

namespace segops::cuda::program {

template <Opcode kOpcode>
SEGOPS_DEVICE float apply(float a, float b, float c) {
  using O = Opcode;
  switch (kOpcode) {
      // clang-format off
    case O::kNeg: return -a;
    case O::kAbs: return fabsf(a);
    case O::kRelu: return greater(a, 0.f);
    case O::kSqrt: return sqrtf(a);
    case O::kExp: return expf(a);
    case O::kLog: return logf(a);
    case O::kTanh: return tanhf(a);
    case O::kSigmoid: return (a > 0 ? 1 : expf(-fabsf(a))) / (1 + expf(-fabsf(a)));
    case O::kSoftplus: return greater(a, 0.f) + log1pf(expf(-fabsf(a)));
    case O::kErf: return erff(a);
    case O::kAdd: return a + b;
    case O::kSub: return a - b;
    case O::kMul: return a * b;
    case O::kDiv: return a / b;
    case O::kGreaterOf: return Max::combine(a, b);
    case O::kLesserOf: return Min::combine(a, b);
    case O::kLess: return a < b;
    case O::kLessEqual: return a <= b;
    case O::kEqual: return a == b;
    case O::kLeakyRelu: return a < 0 ? a * b : a;
    default: return a == 0 ? c : b;
      // clang-format on
  }
}

// For reductions and folds, which list their kinds in the same order.
enum class Combiner { kSum, kMax, kMin };

SEGOPS_DEVICE Combiner combiner_of(Opcode opcode) {
  return Combiner(static_cast<int>(opcode) -
                  static_cast<int>(is_fold(opcode) ? Opcode::kFoldSum : Opcode::kSum));
}

template <class A>
SEGOPS_DEVICE A combine(Combiner how, A a, A b) {
  return how == Combiner::kSum ? a + b : how == Combiner::kMax ? Max::combine(a, b) : Min::combine(a, b);
}

// Combines `term(i)` for i in [begin, end), or gives 0. The two chains each keep to kBlockRows terms of a
// tile.
template <class F>
SEGOPS_DEVICE float combine_all(Combiner how, int begin, int end, F term) {
  static_assert(kMostTileEdges <= 2 * kBlockRows);
  if (end - begin < 2) return begin < end ? term(begin) : 0;
  float even = term(begin), odd = term(begin + 1);
  SEGOPS_ROLLED for (begin += 2; begin + 1 < end; begin += 2) {
    even = combine(how, even, term(begin));
    odd = combine(how, odd, term(begin + 1));
  }
  return combine(how, begin < end ? combine(how, even, term(begin)) : even, odd);
}

// Rows of the workspace. With `owners`, they are those of each edge's segment.
struct Rows {
  float* base;
  const uint8_t* owners;
  int stride;

  SEGOPS_DEVICE float* operator[](int r) const { return base + (owners ? owners[r] : r) * stride; }
};

// How the threads share rows [begin, end) of a step's result.
struct Grid {
  int begin, end, width;
  int shift;  // `1 << shift` threads go side by side.

  SEGOPS_DEVICE Grid(int begin, int end, int width) : begin(begin), end(end), width(width) {
    shift = width >= kBlock ? 8 : lesser(5, 32 - __clz(width - 1));
  }

  SEGOPS_DEVICE int depth() const { return kBlock >> shift; }

  // Calls `f(r, c)` for this thread's columns of every `kRows`-th of its rows.
  template <int kRows = 1, class F>
  SEGOPS_DEVICE void each(F f) const {
    SEGOPS_ROLLED for (int r = begin + (threadIdx.x >> shift); r < end; r += kRows * depth()) {
      SEGOPS_ROLLED for (int c = threadIdx.x & ((1 << shift) - 1); c < width; c += 1 << shift) f(r, c);
    }
  }
};

// The rows of a tensor that a step reads or writes: `index[r]`, or without one `first + r`. The index may not
// have passed its check yet, so a row that is not below `limit` is skipped.
struct TableRows {
  const int32_t* index;
  int64_t first, limit;

  SEGOPS_DEVICE int64_t operator[](int r) const {
    const int64_t row = index ? index[r] : first + r;
    return row < limit ? row : -1;
  }
};

// Rows that one thread works on together, so that their loads overlap.
inline constexpr int kRowsTogether = 4;

template <class T>
SEGOPS_DEVICE void load_rows(Grid grid, const T* table, TableRows from, Rows to) {
  grid.each<kRowsTogether>([&](int r, int c) {
    int64_t rows[kRowsTogether];
    T values[kRowsTogether];
    SEGOPS_UNROLLED for (int k = 0; k < kRowsTogether; ++k) {
      rows[k] = from[lesser(r + k * grid.depth(), grid.end - 1)];
    }
    SEGOPS_UNROLLED for (int k = 0; k < kRowsTogether; ++k) {
      values[k] = rows[k] < 0 ? T{} : table[rows[k] * grid.width + c];
    }
    SEGOPS_UNROLLED for (int k = 0; k < kRowsTogether; ++k) {
      if (r + k * grid.depth() < grid.end) to[r + k * grid.depth()][c] = widen(values[k]);
    }
  });
}

template <class T>
SEGOPS_DEVICE void store_rows(Grid grid, Rows from, T* table, TableRows to) {
  grid.each([&](int r, int c) {
    if (const int64_t row = to[r]; row >= 0) table[row * grid.width + c] = narrow<T>(from[r][c]);
  });
}

template <class T>
SEGOPS_DEVICE void multiply_rows(Grid grid, Rows from, int depth, const T* matrix, Rows to) {
  grid.each<kRowsTogether>([&](int r, int c) {
    int starts[kRowsTogether];
    float sums[kRowsTogether] = {};
    SEGOPS_UNROLLED for (int k = 0; k < kRowsTogether; ++k) {
      starts[k] = static_cast<int>(from[lesser(r + k * grid.depth(), grid.end - 1)] - from.base);
    }
    SEGOPS_ROLLED for (int i = 0; i < depth; ++i) {
      const float factor = widen(matrix[i * grid.width + c]);
      SEGOPS_UNROLLED for (int k = 0; k < kRowsTogether; ++k) {
        sums[k] = multiply_add(from.base[starts[k] + i], factor, sums[k]);
      }
    }
    SEGOPS_UNROLLED for (int k = 0; k < kRowsTogether; ++k) {
      if (r + k * grid.depth() < grid.end) to[r + k * grid.depth()][c] = sums[k];
    }
  });
}

// An operand of one column serves them all.
struct Operand {
  Rows rows;
  int width;

  SEGOPS_DEVICE float operator()(int r, int c) const { return rows[r][width > 1 ? c : 0]; }
};

// Finds the opcode's own loop among those in [kFirst, kLast].
template <int kFirst = static_cast<int>(Opcode::kNeg), int kLast = static_cast<int>(Opcode::kWhere)>
SEGOPS_DEVICE void elementwise(Opcode opcode, Grid grid, Operand a, Operand b, Operand c, Rows to) {
  if constexpr (kFirst < kLast) {
    constexpr int kMiddle = (kFirst + kLast) / 2;
    static_cast<int>(opcode) <= kMiddle ? elementwise<kFirst, kMiddle>(opcode, grid, a, b, c, to)
                                        : elementwise<kMiddle + 1, kLast>(opcode, grid, a, b, c, to);
  } else {
    constexpr auto kOpcode = static_cast<Opcode>(kFirst);
    grid.each([&](int r, int column) {
      to[r][column] = apply<kOpcode>(a(r, column), kOpcode >= Opcode::kAdd ? b(r, column) : 0,
                                     kOpcode == Opcode::kWhere ? c(r, column) : 0);
    });
  }
}

template <class F>
SEGOPS_DEVICE void with_element(DType type, F f) {
  type == DType::kFloat32 ? f(float{}) : type == DType::kFloat16 ? f(Float16{}) : f(Bfloat16{});
}

}  // namespace segops::cuda::program
