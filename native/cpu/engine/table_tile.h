// The inner loops of EmbeddingBags: rows are decoded from the format that stores them, and pooled in float32.
#pragma once

#include "core/plans/embedding_bags.h"
#include "cpu/engine/finish.h"

namespace segops::cpu::SEGOPS_ISA::tables {

inline constexpr int kStep = kLanes<float>;
inline constexpr int kMostVectors = 8;
inline constexpr int64_t kBadIndex = -1;

struct ScaleAndBias {
  float scale, bias;
};

// A format stores `kValues` columns in each `Element`. `decode` gives a vector of elements as that many.
template <class T>
struct FloatRows {
  using Element = T;
  static constexpr int kValues = 1, kTailBytes = 0;

  static SEGOPS_INLINE ScaleAndBias terms(const char*) { return {1, 0}; }
  static SEGOPS_INLINE void decode(const char* from, Floats* values) {
    values[0] = load(reinterpret_cast<const T*>(from));
  }
};

template <int kBits>
struct QuantizedRows {
  using Element = uint8_t;
  static constexpr int kValues = 8 / kBits, kTailBytes = kBits;

  static SEGOPS_INLINE ScaleAndBias terms(const char* tail) {
    if constexpr (kBits == 8) {
      return {read<float>(tail), read<float>(tail + sizeof(float))};
    } else {
#ifdef __F16C__
      const __m128 both = _mm_cvtph_ps(_mm_cvtsi32_si128(read<int>(tail)));
#else
      const Floats both = from_float16(Halves{read<uint16_t>(tail), read<uint16_t>(tail + 2)});
#endif
      return {both[0], both[1]};
    }
  }

  static SEGOPS_INLINE void decode(const char* from, Floats* values) {
    using Ints = IntVec<float>;
#if defined(SEGOPS_X86) && SEGOPS_VECTOR_BYTES == 64
    const Ints bytes = bit_cast<Ints>(_mm512_cvtepu8_epi32(read<__m128i>(from)));
#elif defined(SEGOPS_X86)
    const Ints bytes = bit_cast<Ints>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(read<int64_t>(from))));
#else
    const Ints bytes = __builtin_convertvector(read<VectorOf<uint8_t, kStep> >(from), Ints);
#endif
    values[0] = __builtin_convertvector(kBits == 8 ? bytes : bytes & 15, Floats);
    if constexpr (kBits == 4) values[1] = __builtin_convertvector(bytes >> 4, Floats);
  }
};

struct Table;

// Bags [first, last) of `offsets`, and a pass of their columns.
struct Pass {
  const int64_t* offsets;
  int64_t first, last;
  int64_t end;  // Of the positions that may be prefetched.
  int64_t column;
  float* output;  // Of the first bag's first column in this pass.
  // If the bags are blocks of a long one, they are left unfinished, and their entries are counted here.
  int64_t* entries = nullptr;
};

// Returns the first bag that is longer than a block, having done those before it, or `pass.last`.
// Returns kBadIndex at an index that is out of range.
using PoolFunction = int64_t (*)(const Table&, const Pass&);

struct Table {
  const char* data;
  int64_t rows, row_bytes, width;
  Indices indices;
  const float* weights;
  int64_t shift;  // From a position in the call's offsets to one in `indices`.
  int64_t padding_row;
  bool wraps;
  Reduction reduction;
  float empty_value;
  float* output;
  int64_t pitch;
  int64_t first_bag, end_bag;
  PoolFunction pool = nullptr;
  int64_t pass_columns = 0;
  int64_t ahead = 0;  // How many rows ahead to prefetch, if any.
};

// Copies a row that lies too near the table's end for a whole vector to be read from it.
SEGOPS_NOINLINE inline const char* padded(const char* row, int64_t bytes, char* spare) {
  return static_cast<const char*>(std::memcpy(spare, row, bytes));
}

// Half of the `kCount` vectors lie at the front of the pass, and half at its back, where they may overlap.
// A single one may be wider than the row.
template <class Format, int kCount, bool kIsSum>
int64_t pool(const Table& given, const Pass& given_pass) {
  constexpr int kValues = Format::kValues, kSize = sizeof(typename Format::Element);
  constexpr int kFront = (kCount + 1) / 2, kVector = kStep * kSize;
  constexpr bool kIsQuantized = Format::kTailBytes > 0;
  const Table table = given;  // Copies, which stores to the output cannot be taken to change.
  const Pass pass = given_pass;
  const int64_t elements = table.pass_columns / kValues, start = pass.column / kValues * kSize;
  const int64_t back = kCount == 1 ? 0 : elements - (kCount - kFront) * kStep;
  const int64_t tail = table.row_bytes - Format::kTailBytes - start;
  const int64_t last_byte = elements * kSize + Format::kTailBytes - 1;
  const bool is_narrow = kCount == 1 && table.row_bytes < kVector;
  const uint64_t in_place =
      is_narrow ? greater<int64_t>(table.rows - (kVector - 1) / table.row_bytes, 0) : table.rows;
  const uint64_t base = address(table.data) + start, pitch = table.row_bytes;
  const AnyReducer reducer{table.reduction};
  // The commonest bags get a loop for each type of index, which asks nothing else of a row.
  const bool is_plain = !table.weights && table.padding_row < 0;
  alignas(float) char spare[kCount == 1 ? kVector : 1] = {};

  for (int64_t bag = pass.first; bag < pass.last; ++bag) {
    const int64_t begin = pass.offsets[bag] + table.shift, end = pass.offsets[bag + 1] + table.shift;
    if (__builtin_expect(end - begin > kBlockRows, 0)) return bag;
    Floats sums[kCount * kValues];
    SEGOPS_UNROLL for (Floats& sum : sums) sum = splat<Floats>(kIsSum ? 0 : reducer.start<float>());
    float biases = 0;
    int64_t count = end - begin;
    const int64_t ahead = lesser(table.ahead, pass.end + table.shift - end);
    const auto add_rows = [&](auto indices) SEGOPS_INLINE_LAMBDA {
      constexpr bool kIsPlain = std::is_pointer_v<decltype(indices)>;
      for (int64_t p = begin; p < end; ++p) {
        if (ahead) {
          const uintptr_t near = base + static_cast<uint64_t>(indices[p + ahead]) * pitch;
          prefetch_front<kCount * kVector + Format::kTailBytes>(near);
          prefetch<1>(near + last_byte);
        }
        uint64_t number = indices[p];
        const char* row = reinterpret_cast<const char*>(base + number * pitch);
        if (__builtin_expect(number >= in_place, 0)) {
          if (table.wraps && static_cast<int64_t>(number) < 0) number += table.rows;
          if (number >= static_cast<uint64_t>(table.rows)) return false;
          row = reinterpret_cast<const char*>(base + number * pitch);
          if (kCount == 1 && number >= in_place) row = padded(row, pitch, spare);
        }
        if (!kIsPlain && static_cast<int64_t>(number) == table.padding_row) {
          --count;
          continue;
        }
        const float weight = !kIsPlain && table.weights ? table.weights[p] : 1;
        const ScaleAndBias terms = Format::terms(row + tail);
        const auto each = [&](auto f) SEGOPS_INLINE_LAMBDA {
          const char* const second_half = row + back * kSize;
          SEGOPS_UNROLL for (int k = 0; k < kCount; ++k) {
            Floats values[kValues];
            Format::decode(k < kFront ? row + k * kVector : second_half + (k - kFront) * kVector, values);
            SEGOPS_UNROLL for (int j = 0; j < kValues; ++j) f(sums[k * kValues + j], values[j]);
          }
        };
        if constexpr (kIsSum) {  // A bias is the same in every column, so they are summed apart.
          const Floats factor = splat<Floats>(kIsQuantized ? terms.scale * weight : weight);
          if (kIsQuantized) biases += terms.bias * weight;
          each([&](Floats& sum, Floats values)
                   SEGOPS_INLINE_LAMBDA { sum = multiply_add(values, factor, sum); });
        } else {
          each([&](Floats& sum, Floats values) SEGOPS_INLINE_LAMBDA {
            sum = reducer.combine(sum, (kIsQuantized ? values * terms.scale + terms.bias : values) * weight);
          });
        }
      }
      return true;
    };
    if constexpr (kIsSum && kCount * kValues > 2) {
      if (!(is_plain ? with_pointer(table.indices, add_rows) : add_rows(table.indices))) return kBadIndex;
    } else if (!add_rows(table.indices)) {
      return kBadIndex;
    }

    float* const output = pass.output + (bag - pass.first) * table.pitch;
    if (kIsSum && kIsQuantized) {
      SEGOPS_UNROLL for (Floats& sum : sums) sum += biases;
    }
    if (pass.entries) {
      *pass.entries += count;
    } else if (count == 0) {
      SEGOPS_UNROLL for (Floats& sum : sums) sum = splat<Floats>(table.empty_value);
    } else if (kIsSum && table.reduction == Reduction::kMean) {
      SEGOPS_UNROLL for (Floats& sum : sums) sum /= static_cast<float>(count);
    }
    SEGOPS_UNROLL for (int k = 0; k < kCount; ++k) {
      const int64_t at = (k < kFront ? k * kStep : back + (k - kFront) * kStep) * kValues;
      SEGOPS_UNROLL for (int j = 0; j < kValues; ++j) {
        Floats values = sums[k * kValues + j];
        if constexpr (kValues == 2) {  // One vector has the even columns, and the other the odd ones.
          const IntVec<float> lanes = lane_numbers<float>(), from = (lanes + j * kStep) >> 1;
          values = (lanes & 1) ? permute(sums[2 * k + 1], from) : permute(sums[2 * k], from);
        }
        const int64_t left = table.pass_columns - j * kStep;
        if (kCount > 1 || left >= kStep) {
          write(output + at + j * kStep, values);
        } else if (left > 0) {
          store_first(output + j * kStep, values, left);
        }
      }
    }
  }
  return pass.last;
}

// Sums rows of one float32, as the wide part of a recommender has. With so few instructions to a row, the
// processor sees far enough ahead without prefetches.
template <class Index, bool kIsWeighted>
int64_t pool_column(const Table& given, const Pass& given_pass) {
  const Table table = given;
  const Pass pass = given_pass;
  const auto* const values = reinterpret_cast<const float*>(table.data);
  const auto* const indices = static_cast<const Index*>(table.indices.data);
  const uint64_t rows = table.rows;
  for (int64_t bag = pass.first; bag < pass.last; ++bag) {
    const int64_t begin = pass.offsets[bag] + table.shift, end = pass.offsets[bag + 1] + table.shift;
    if (__builtin_expect(end - begin > kBlockRows, 0)) return bag;
    const auto add = [&](float& sum, int64_t p) SEGOPS_INLINE_LAMBDA {
      uint64_t number = indices[p];
      if (__builtin_expect(number >= rows, 0)) {
        if (table.wraps && static_cast<int64_t>(number) < 0) number += rows;
        if (number >= rows) return false;
      }
      sum += kIsWeighted ? values[number] * table.weights[p] : values[number];
      return true;
    };
    float even = 0, odd = 0;
    int64_t p = begin;
    for (; p + 4 <= end; p += 4) {
      if (!add(even, p) || !add(odd, p + 1) || !add(even, p + 2) || !add(odd, p + 3)) return kBadIndex;
    }
    for (; p < end; ++p) {
      if (!add(even, p)) return kBadIndex;
    }
    float result = even + odd;
    if (pass.entries) {
      *pass.entries += end - begin;
    } else if (begin == end) {
      result = table.empty_value;
    } else if (table.reduction == Reduction::kMean) {
      result /= static_cast<float>(end - begin);
    }
    pass.output[(bag - pass.first) * table.pitch] = result;
  }
  return pass.last;
}

// Passes are equally wide, and the last one may overlap the one before it.
template <class Format, bool kIsSum, int kCount = (kIsSum ? kMostVectors : 4) / Format::kValues>
void choose_passes(Table& table) {
  constexpr int64_t kColumns = kStep * Format::kValues;
  const int64_t vectors = ceil_div(table.width, kColumns);
  if constexpr (kCount > 1) {
    if (vectors <= kCount / 2) return choose_passes<Format, kIsSum, kCount / 2>(table);
  }
  table.pass_columns = lesser(ceil_div(vectors, ceil_div<int64_t>(vectors, kCount)) * kColumns, table.width);
  table.pool = pool<Format, kCount, kIsSum>;
}

inline void choose_pool(Table& table, RowFormat format) {
  const bool is_sum = table.reduction == Reduction::kSum || table.reduction == Reduction::kMean;
  if (format == RowFormat::kFloat32 && is_sum && table.width == 1 && table.padding_row < 0) {
    table.pass_columns = 1;
    table.pool = table.indices.wide
                     ? (table.weights ? pool_column<int64_t, true> : pool_column<int64_t, false>)
                     : (table.weights ? pool_column<int32_t, true> : pool_column<int32_t, false>);
    return;
  }
  const auto choose = [&](auto rows) {
    is_sum ? choose_passes<decltype(rows), true>(table) : choose_passes<decltype(rows), false>(table);
  };
  if (format == RowFormat::kFloat32) return choose(FloatRows<float>{});
  if (format == RowFormat::kFloat16) return choose(FloatRows<Float16>{});
  if (format == RowFormat::kBfloat16) return choose(FloatRows<Bfloat16>{});
  format == RowFormat::kInt8 ? choose(QuantizedRows<8>{}) : choose(QuantizedRows<4>{});
}

}  // namespace segops::cpu::SEGOPS_ISA::tables
