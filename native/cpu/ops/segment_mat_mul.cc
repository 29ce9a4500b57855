#include "core/plans/segment_mat_mul.h"

#include "cpu/common/runs.h"
#include "cpu/common/task_context.h"
#include "cpu/simd.h"
#include "cpu/writer.h"

namespace segops::cpu::SEGOPS_ISA {
namespace {

// Rows of `from`, each plus `shift` if there is one, in the type of `to`. That may be `from` itself.
template <class From, class To>
void convert_rows(Context& context, const From* from, const To* shift, To* to, int64_t rows, int64_t width) {
  context.parallel_ranges(rows, width * sizeof(Acc<To>), [=](int64_t begin, int64_t end) {
    for (int64_t at = begin * width; at < end * width; at += width) {
      int64_t c = 0;
      for (; c + kLanes<To> <= width; c += kLanes<To>) {
        store(to + at + c, shift ? load(from + at + c) + load(shift + c) : load(from + at + c));
      }
      for (; c < width; ++c)
        store_one(to + at + c, load_one(from + at + c) + (shift ? load_one(shift + c) : 0));
    }
  });
}

// From [width, rows] to [rows, width].
template <class A>
void transpose(Context& context, const A* from, A* to, int64_t rows, int64_t width) {
  constexpr int64_t kStep = kLineBytes / sizeof(A);
  context.parallel_ranges(ceil_div(width, kStep), rows * kLineBytes, [=](int64_t begin, int64_t end) {
    for (int64_t first = begin * kStep; first < end * kStep; first += kStep) {
      for (int64_t row = 0; row < rows; ++row) {
        for (int64_t c = first; c < lesser(first + kStep, width); ++c)
          to[row * width + c] = from[c * rows + row];
      }
    }
  });
}

// Rows [begin, end), which lie in segments and are not none, one segment after another.
template <class T>
void multiply_rows(Context& context, const SegmentMatMulPlan& plan, const Runs& runs, int64_t begin,
                   int64_t end, T* output) {
  using A = Acc<T>;
  constexpr bool kIsHalf = !std::is_same_v<T, A>;
  constexpr DType kType = sizeof(A) == 8 ? DType::kFloat64 : DType::kFloat32;
  const int64_t inner = plan.inner, columns = plan.columns, longest = end - begin;
  // The half types are widened in blocks of rows, which bounds the scratch memory.
  const int64_t block =
      kIsHalf ? lesser(longest, greater<int64_t>((1 << 19) / (inner + columns), 256)) : longest;
  A *const left = context.scratch<A>(kIsHalf * block * inner), *const right = context.scratch<A>(
                                                                   kIsHalf * inner * columns);
  A* const wide_result = context.scratch<A>(kIsHalf * block * columns);
  // onnxruntime copies its right operand into another layout on each call. For a few rows that costs more
  // than the product, so weights that can serve as the left operand do, and give the transposed result.
  const int64_t most_swapped = plan.is_transposed ? lesser(block, lesser<int64_t>(inner / 4, 256)) : 0;
  A* const swapped = context.scratch<A>(most_swapped * columns);

  const auto widened = [&](const T* from, A* spare, int64_t rows, int64_t width) -> const A* {
    if constexpr (kIsHalf) {
      convert_rows<T, A>(context, from, nullptr, spare, rows, width);
      return spare;
    } else {
      return from;
    }
  };
  for (int64_t segment = runs.find(begin); runs.offsets[segment] < end; ++segment) {
    if (runs.length(segment) == 0) continue;
    const A* const matrix = widened(plan.weights.as<T>() + segment * inner * columns, right, inner, columns);
    const T* const bias = plan.bias ? plan.bias.as<T>() + segment * columns : nullptr;
    const int64_t last = lesser(runs.offsets[segment + 1], end);
    for (int64_t first = greater(runs.offsets[segment], begin); first < last; first += block) {
      const int64_t rows = lesser(block, last - first);
      T* const target = output + first * columns;
      A* const result = kIsHalf ? wide_result : reinterpret_cast<A*>(target);
      const A* const data = widened(plan.data.as<T>() + first * inner, left, rows, inner);
      if (inner == 0) {
        std::fill_n(result, rows * columns, 0);
      } else if (rows > 1 && rows <= most_swapped) {
        context.multiply({kType, matrix, data, swapped, columns, inner, rows, true});
        transpose(context, swapped, result, rows, columns);
      } else {
        context.multiply({kType, data, matrix, result, rows, inner, columns, plan.is_transposed});
      }
      if (kIsHalf || bias) convert_rows(context, result, bias, target, rows, columns);
    }
  }
}

// Threads that share each product must be woken for each, so they take rows or segments of their own if there
// are enough. Only a small matrix is worth reading in several tasks.
template <class T>
void multiply_segments(Context& context, const SegmentMatMulPlan& plan, const Runs& runs, T* output) {
  constexpr int64_t kSmallMatrix = 1 << 15;
  const int64_t rows = runs.end() - runs.begin(), matrix = plan.inner * plan.columns;
  std::vector<int64_t> cuts{runs.begin()};
  if (matrix <= kSmallMatrix) {
    const int64_t parts = lesser(rows, task_count(rows * (plan.inner + plan.columns) * sizeof(T)));
    for (int64_t part = 1; part <= parts; ++part)
      cuts.push_back(runs.begin() + part_start(rows, parts, part));
  } else {
    cuts.resize(runs.count + 1);
    cuts.erase(std::unique_copy(runs.offsets, runs.offsets + runs.count + 1, cuts.begin()), cuts.end());
    // No segment may take more than half of a core's share.
    if (longest_run(runs, {}) > rows / (balancing_tasks() / 8)) cuts.resize(2);
  }
  if (cuts.size() == 2) return multiply_rows(context, plan, runs, runs.begin(), runs.end(), output);
  context.parallel(cuts.size() - 1, [&](int64_t part) {
    TaskContext alone(context);
    multiply_rows(alone, plan, runs, cuts[part], cuts[part + 1], output);
  });
}

}  // namespace

void run(const SegmentMatMul& op, Context& context) {
  const SegmentMatMulPlan plan(op, context.call);
  const Runs runs = read_runs(context, plan.segments);
  char* const output = static_cast<char*>(plan.allocate_output(context.call));
  if (plan.data.rows() == 0 || plan.columns == 0) return;
  const int64_t row = plan.columns * size_of(plan.data.type);
  const auto clear = [&](int64_t first, int64_t last) {
    write_in_parallel(context, output + first * row, (last - first) * row, 1,
                      [](Writer& writer, int64_t begin, int64_t end) { writer.fill(0, end - begin); });
  };
  clear(0, runs.begin());
  clear(runs.end(), plan.data.rows());
  if (runs.begin() == runs.end()) return;
  with_float_type(plan.data.type, [&](auto element) {
    multiply_segments(context, plan, runs, reinterpret_cast<decltype(element)*>(output));
  });
}

}  // namespace segops::cpu::SEGOPS_ISA
