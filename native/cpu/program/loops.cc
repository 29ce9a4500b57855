// The vector loop of each kind of step. A row's result never depends on the other rows of its tile.
#include <array>
#include <utility>

#include "cpu/program/functions.h"
#include "cpu/program/steps.h"

namespace segops::cpu::SEGOPS_ISA::program {
namespace {

SEGOPS_INLINE Floats picked(const float* row, int start, Ints lanes) {
  return permute(load(row + start), lanes);
}

template <Opcode kOpcode>
void elementwise(const Step& step, const Rows* operands, float* to, Tile tile) {
  constexpr int kArity = kOpcode == Opcode::kWhere ? 3 : kOpcode >= Opcode::kAdd ? 2 : 1;
  const Rows a = operands[0], b = operands[kArity > 1], c = operands[kArity - 1];
  const auto is_flat = [&](const Rows& x) {
    return x.step == 0 || (x.stride == step.stride && x.index == in_order());
  };
  // Rows that lie end to end are one long row.
  const bool is_one_row = is_flat(a) && is_flat(b) && is_flat(c);
  const int rows = is_one_row ? 1 : tile.rows, length = is_one_row ? tile.rows * step.stride : step.stride;
  for (int r = 0; r < rows; ++r) {
    const float *x = a[r], *y = b[r], *z = c[r], *end = to + length;
    do {
      store(to, apply<kOpcode>(load(x), load(y), load(z)));
      x += a.step, y += b.step, z += c.step, to += kFloats;
    } while (to < end);
  }
}

template <size_t... kNumbers>
constexpr std::array<Loop, sizeof...(kNumbers)> elementwise_loops(std::index_sequence<kNumbers...>) {
  return {elementwise<static_cast<Opcode>(static_cast<size_t>(Opcode::kNeg) + kNumbers)>...};
}

enum class Weight { kNone, kWhole, kSplat, kPicked };

// `kVectors` of each segment's result, from vector `first` on. They stay in registers over the segment.
template <class Reducer, Weight kWeight, int kVectors>
void reduce_vectors(const Step& step, const Rows* operands, float* to, Tile tile, int first) {
  Rows rows = operands[0], weights = operands[kWeight != Weight::kNone];
  rows.base += first * kFloats;
  if (kWeight == Weight::kWhole) weights.base += first * kFloats;
  int starts[kVectors] = {};
  Ints lanes[kVectors] = {};
  SEGOPS_UNROLL for (int v = 0; kWeight >= Weight::kSplat && v < kVectors; ++v) {
    starts[v] = step.windows[first + v].start;
    lanes[v] = read<Ints>(step.windows[first + v].lanes);
  }
  const int stride = step.stride;
  to += first * kFloats;
  for (int segment = 0, r = 0; segment < tile.rows; ++segment, to += stride) {
    const int begin = r, end = static_cast<int>(tile.offsets[segment + 1] - tile.offsets[0]);
    do {
      const bool is_first_block = r == begin;
      Floats sums[kVectors];
      SEGOPS_UNROLL for (Floats& sum : sums) sum =
          all_lanes(begin == end ? 0 : Reducer::template start<float>());
      for (const int stop = lesser<int>(end, r + kBlockRows); r < stop; ++r) {
        const float *row = rows[r], *weight = weights[r];
        if (tile.ahead) prefetch<kVectors * kVectorBytes>(address(rows[r + tile.ahead]));
        SEGOPS_UNROLL for (int v = 0; v < kVectors; ++v) {
          const Floats x = load(row + v * kFloats);
          if constexpr (kWeight == Weight::kNone) sums[v] = Reducer::combine(sums[v], x);
          if constexpr (kWeight == Weight::kWhole)
            sums[v] = multiply_add(x, load(weight + v * kFloats), sums[v]);
          if constexpr (kWeight == Weight::kSplat)
            sums[v] = multiply_add(x, all_lanes(weight[starts[v]]), sums[v]);
          if constexpr (kWeight == Weight::kPicked)
            sums[v] = multiply_add(x, picked(weight, starts[v], lanes[v]), sums[v]);
        }
      }
      SEGOPS_UNROLL for (int v = 0; v < kVectors; ++v) {
        store(to + v * kFloats, is_first_block ? sums[v] : Reducer::combine(load(to + v * kFloats), sums[v]));
      }
    } while (r < end);
  }
}

template <class Reducer, Weight kWeight>
void reduce(const Step& step, const Rows* operands, float* to, Tile tile) {
  constexpr std::array kParts{reduce_vectors<Reducer, kWeight, 1>, reduce_vectors<Reducer, kWeight, 2>,
                              reduce_vectors<Reducer, kWeight, 3>, reduce_vectors<Reducer, kWeight, 4>,
                              reduce_vectors<Reducer, kWeight, 5>, reduce_vectors<Reducer, kWeight, 6>};
  for (int first = 0, left = ceil_div(step.stride, kFloats); left > 0;) {
    const int vectors = left <= 6 ? left : 4;
    kParts[vectors - 1](step, operands, to, tile, first);
    first += vectors, left -= vectors;
  }
}

// Lane i of the result combines elements [i * kCount, (i + 1) * kCount) of `kCount` vectors, from `first` on.
template <class Reducer, int kCount, class VectorAt>
SEGOPS_INLINE Floats fold_neighbours(VectorAt vector_at, int first = 0) {
  if constexpr (kCount == 1) {
    return vector_at(first);
  } else {
    const Floats low = fold_neighbours<Reducer, kCount / 2>(vector_at, first);
    const Floats high = fold_neighbours<Reducer, kCount / 2>(vector_at, first + kCount / 2);
    const Ints even = lane_numbers<float>() * 2;
    return Reducer::combine(permute(low, high, even), permute(low, high, even + 1));
  }
}

// For heads of a power of two, in rows that lie end to end.
template <int kCount>
void fold_flat(const Step& step, const Rows* operands, float* to, Tile tile) {
  const float* from = operands[0].base;
  for (const float* end = to + tile.rows * step.stride; to < end; to += kFloats, from += kCount * kFloats) {
    store(to,
          fold_neighbours<Sum, kCount>([=](int v) SEGOPS_INLINE_LAMBDA { return load(from + v * kFloats); }));
  }
}

// Each head first comes down to one vector, and a square of those to a vector of results. A head has
// `kVectors`, the last perhaps in part, or if that is 0, any number.
template <class Reducer, bool kIsProduct, int kVectors>
void fold_heads(const Step& step, const Rows* operands, float* to, Tile tile) {
  constexpr int kSquares = 4;
  const Rows a = operands[0], b = operands[kIsProduct];
  const int count = step.instruction->count, width = step.width, stride = step.stride;
  const int last = kVectors ? (kVectors - 1) * kFloats : (count - 1) / kFloats * kFloats;
  const Floats neutral = all_lanes(Reducer::template start<float>());
  const auto is_inside = lane_numbers<float>() < count - last;
  const int heads = lesser(stride, kFloats), rows_at_once = kSquares * kFloats / heads;
  alignas(kVectorBytes) float squares[kSquares * kFloats * kFloats];
  for (int first = 0; first < stride; first += kFloats) {
    for (int begin = 0; begin < tile.rows; begin += rows_at_once) {
      const int rows = lesser(rows_at_once, tile.rows - begin), present = lesser(heads, width - first);
      for (int h = 0; h < present; ++h) {
        for (int r = 0, start = (first + h) * count; r < rows; ++r) {
          const float *x = a[begin + r] + start, *y = b[begin + r] + start;
          Floats sum = is_inside ? (kIsProduct ? load(x + last) * load(y + last) : load(x + last)) : neutral;
          for (int k = 0; k < last; k += kFloats) {
            sum =
                kIsProduct ? multiply_add(load(x + k), load(y + k), sum) : Reducer::combine(sum, load(x + k));
          }
          store(squares + (r * heads + h) * kFloats, sum);
        }
      }
      for (int slot = 0; begin == 0 && slot < lesser(kSquares * kFloats, rows * heads + kFloats); ++slot) {
        if (slot >= rows * heads || (slot & (heads - 1)) >= present)
          store(squares + slot * kFloats, Floats{});
      }
      for (int k = 0; k * kFloats < rows * heads; ++k) {
        const auto vector_at = [&](int v) SEGOPS_INLINE_LAMBDA {
          return load(squares + (k * kFloats + v) * kFloats);
        };
        store(to + begin * stride + k * greater(stride, kFloats) + first,
              fold_neighbours<Reducer, kFloats>(vector_at));
      }
    }
  }
}

// For columns that lie apart, as in a mean over the heads.
template <class Reducer>
void fold_apart(const Step& step, const Rows* operands, float* to, Tile tile) {
  const Rows rows = operands[0];
  const int count = step.instruction->count, apart = step.instruction->step, width = step.width,
            stride = step.stride;
  for (int r = 0; r < tile.rows; ++r, to += stride) {
    for (int first = 0; first < width; first += apart) {
      for (int column = 0; column < apart; column += kFloats) {
        const float* from = rows[r] + first * count + column;
        Floats sum = load(from);
        for (int k = 1; k < count; ++k) sum = Reducer::combine(sum, load(from + k * apart));
        store(to + first + column, sum);
      }
    }
  }
}

template <class Reducer>
Loop fold_for(const Step& step) {
  return step.instruction->step > 1 ? fold_apart<Reducer> : fold_heads<Reducer, false, 0>;
}

void pick_columns(const Step& step, const Rows* operands, float* to, Tile tile) {
  const Rows rows = operands[0];
  const int width = step.width, stride = step.stride;
  if (!step.windows) {
    for (int r = 0; r < tile.rows; ++r, to += stride) {
      for (int k = 0; k < stride; ++k) to[k] = k < width ? rows[r][step.columns[k]] : 0;
    }
    return;
  }
  for (int first = 0; first < width; first += kFloats) {
    const int start = step.windows[first / kFloats].start;
    const Ints lanes = read<Ints>(step.windows[first / kFloats].lanes);
    if (step.is_splat) {
      for (int r = 0; r < tile.rows; ++r) store(to + r * stride + first, all_lanes(rows[r][start]));
    } else {
      for (int r = 0; r < tile.rows; ++r) store(to + r * stride + first, picked(rows[r], start, lanes));
    }
  }
}

void concat(const Step& step, const Rows* operands, float* to, Tile tile) {
  const Rows a = operands[0], b = operands[1];
  const int first = step.given_width, second = step.width - first, stride = step.stride;
  for (int r = 0; r < tile.rows; ++r, to += stride) {
    for (int k = 0; k < first; k += kFloats) store(to + k, load(a[r] + k));
    for (int k = 0; k < second; k += kFloats) store(to + first + k, load(b[r] + k));
  }
}

#if SEGOPS_VECTOR_BYTES == 64 || defined(SEGOPS_NEON)
constexpr int kAccumulators = 24;
#else
constexpr int kAccumulators = 12;
#endif

// `kVectors` of each row's product, from column `first` on. The last row stands in for those past the tile.
template <int kVectors>
void multiply_columns(const Step& step, const Rows* operands, float* to, Tile tile, int first) {
  constexpr int kRows = lesser(8, kAccumulators / kVectors);
  const int depth = step.given_width, stride = step.stride;
  const int matrix_stride = step.is_packed ? kVectors * kFloats : stride;
  const bool has_addend = step.arity > 1;
  const float* const first_factors = step.numbers + first * (step.is_packed ? depth : 1);
  const Rows rows = operands[0], addends = operands[step.arity - 1];
  for (int r = 0; r < tile.rows; r += kRows) {
    const float* from[kRows];
    Floats sums[kRows][kVectors];
    SEGOPS_UNROLL for (int i = 0; i < kRows; ++i) {
      const int row = lesser(r + i, tile.rows - 1);
      from[i] = rows[row];
      SEGOPS_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[i][v] = has_addend ? load(addends[row] + (first / kFloats + v) * addends.step) : Floats{};
      }
    }
    const float* matrix = first_factors;
    for (int64_t k = 0; k < depth; ++k, matrix += matrix_stride) {
      Floats factors[kVectors];
      SEGOPS_UNROLL for (int v = 0; v < kVectors; ++v) factors[v] = load(matrix + v * kFloats);
      SEGOPS_UNROLL for (int i = 0; i < kRows; ++i) {
        const Floats x = all_lanes(from[i][k]);
        SEGOPS_UNROLL for (int v = 0; v < kVectors; ++v) sums[i][v] = multiply_add(x, factors[v], sums[i][v]);
      }
    }
    SEGOPS_UNROLL for (int i = 0; i < kRows; ++i) {
      SEGOPS_UNROLL for (int v = 0; v < kVectors; ++v)
          store(to + (r + i) * stride + first + v * kFloats, sums[i][v]);
    }
  }
}

constexpr int kWidestPanel = kAccumulators / 6;

// How many of the vectors that are `left` of a row the next panel of a matrix has.
int panel_vectors(int left) {
  return left <= greater(kWidestPanel, 3) ? left : left == 5 || left == 6 ? 3 : kWidestPanel;
}

void multiply(const Step& step, const Rows* operands, float* to, Tile tile) {
  constexpr std::array kParts{multiply_columns<1>, multiply_columns<2>, multiply_columns<3>,
                              multiply_columns<kWidestPanel>};
  for (int first = 0, left = ceil_div(step.stride, kFloats); left > 0;) {
    const int vectors = panel_vectors(left);
    kParts[vectors - 1](step, operands, to, tile, first);
    first += vectors * kFloats, left -= vectors;
  }
}

// It reads no more than it must, since the next cache line may be far away.
template <int kCount>
void copy_exactly(Rows from, int rows, float* to) {
  for (int r = 0; r < rows; ++r) std::memcpy(to + r * kCount, from[r], kCount * sizeof(float));
}

}  // namespace

bool folds_flat(const Step& fold, const Step& operand) {
  const int count = fold.instruction->count;
  // Loads and spreads may leave their rows where they are.
  return fold.instruction->step == 1 && operand.opcode > Opcode::kSpread && count > 1 &&
         kFloats % count == 0 && operand.stride == fold.stride * count;
}

Loop loop_for(const Step& step, const Step& operand) {
  using O = Opcode;
  constexpr size_t kFirst = static_cast<size_t>(O::kNeg);
  static constexpr auto kElementwise =
      elementwise_loops(std::make_index_sequence<static_cast<size_t>(O::kWhere) + 1 - kFirst>());
  switch (step.opcode) {
    case O::kSpread:
      return nullptr;
    case O::kSum:
      if (step.arity == 1) return reduce<Sum, Weight::kNone>;
      if (!step.windows) return reduce<Sum, Weight::kWhole>;
      return step.is_splat ? reduce<Sum, Weight::kSplat> : reduce<Sum, Weight::kPicked>;
    case O::kMax:
      return reduce<Max, Weight::kNone>;
    case O::kMin:
      return reduce<Min, Weight::kNone>;
    case O::kFoldSum: {
      constexpr std::array kFlat{fold_flat<2>, fold_flat<4>, fold_flat<8>, fold_flat<16>};
      constexpr std::array kProducts{fold_heads<Sum, true, 1>, fold_heads<Sum, true, 2>,
                                     fold_heads<Sum, true, 0>};
      const int count = step.instruction->count;
      if (step.arity == 2) return kProducts[lesser((count - 1) / kFloats, 2)];
      return folds_flat(step, operand) ? kFlat[__builtin_ctz(count) - 1] : fold_for<Sum>(step);
    }
    case O::kFoldMax:
      return fold_for<Max>(step);
    case O::kFoldMin:
      return fold_for<Min>(step);
    case O::kColumns:
      return pick_columns;
    case O::kConcat:
      return concat;
    case O::kMatmul:
      return multiply;
    default:
      return kElementwise[static_cast<size_t>(step.opcode) - kFirst];
  }
}

void pack_matrix(const Tensor& matrix, const Step& step, float* to) {
  const int depth = step.given_width, width = step.width;
  with_narrow_float_type(matrix.type, [&](auto element) {
    const auto *from = matrix.as<decltype(element)>(), *end = from + int64_t{depth} * width;
    for (int first = 0, left = ceil_div(width, kFloats); left > 0;) {
      const int vectors = panel_vectors(left), columns = vectors * kFloats;
      for (int k = 0; k < columns; k += kFloats) {
        const auto is_inside = lane_numbers<float>() < width - first - k;
        for (int row = 0; row < depth; ++row)
          store(to + row * columns + k,
                is_inside ? load_within(from + row * width + first + k, end) : Floats{});
      }
      to += depth * columns, first += columns, left -= vectors;
    }
  });
}

void copy_narrow(Rows from, int rows, int stride, float* to) {
  constexpr std::array kCopies{copy_exactly<1>, copy_exactly<2>, copy_exactly<4>, copy_exactly<8>};
  kCopies[__builtin_ctz(stride)](from, rows, to);
}

void copy_in(DType type, const void* table, const void* end, const int32_t* index, int rows, const Step& step,
             float* to) {
  const int64_t stride = step.stride, table_stride = step.width;
  with_narrow_float_type(type, [=](auto element) {
    using T = decltype(element);
    for (int r = 0; r < rows; ++r) {
      const T* row = static_cast<const T*>(table) + index[r] * table_stride;
      for (int k = 0; k < stride; k += kFloats)
        store(to + r * stride + k, load_within(row + k, static_cast<const T*>(end)));
    }
  });
}

void copy_out(Rows from, int rows, int width, DType type, void* table, const int32_t* index) {
  with_narrow_float_type(type, [&](auto element) {
    using T = decltype(element);
    const bool is_one_row = from.stride == width && from.index == in_order() && index == in_order();
    const int length = is_one_row ? rows * width : width;
    for (int r = 0; r < (is_one_row ? 1 : rows); ++r) {
      const float* row = from[r];
      T* to = static_cast<T*>(table) + int64_t{index[r]} * width;
      int k = 0;
      for (; k + kFloats <= length; k += kFloats) store(to + k, load(row + k));
      if (k < length) store_first(to + k, load(row + k), length - k);
    }
  });
}

}  // namespace segops::cpu::SEGOPS_ISA::program
