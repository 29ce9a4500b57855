// What the reducing operators ask of an engine, and the checks that they share.
#pragma once

#include <cstdint>
#include <optional>

#include "core/call.h"
#include "core/choices/reduction.h"
#include "core/error.h"
#include "core/indices.h"

namespace segops {

// A row of `stride` weights per entry, broadcast over the row of data.
struct Weights {
  const Tensor* tensor = nullptr;
  int64_t stride = 1;
};

// Everything about a reduction but which rows go to which segment.
struct ReducePlan {
  const Tensor& data;
  Reduction reduction;
  const void* empty_value;  // Null for the default.
  Weights weights;
  const void* initial = nullptr;
  bool include_initial = false;
  bool has_arg = false;

  ReducePlan(const Tensor& data, Reduction reduction, const Tensor& empty_value = {},
             bool is_weighted = false)
      : data(data), reduction(reduction), empty_value(empty_value.data) {
    if (!is_float(data.type) && (is_weighted || reduction == Reduction::kMean)) {
      fail({"data has type ", data.type, ", expected a float type with ",
            is_weighted ? "weights" : "reduction mean"});
    }
  }
};

// Whether the call has the output `arg`, which only the extremes do.
inline bool wants_arg(const Call& call, Reduction reduction) {
  if (call.has_output(1) && reduction != Reduction::kMax && reduction != Reduction::kMin) {
    fail({"attribute reduction is '", kReductionNames[static_cast<int>(reduction)],
          "', expected max or min with output arg"});
  }
  return call.has_output(1);
}

// Which of an entry's weights applies to a column of the flattened row.
inline int64_t weight_of_column(const ReducePlan& plan, int64_t column) {
  const Shape &data = plan.data.shape, &weights = plan.weights.tensor->shape;
  int64_t offset = 0, stride = 1;
  for (size_t axis = data.size(); axis-- > 1; column /= data[axis]) {
    if (axis >= weights.size() || weights[axis] == 1) continue;
    offset += column % data[axis] * stride;
    stride *= weights[axis];
  }
  return offset;
}

// The number of segments of a scatter, if `initial` or `num_segments` states it.
inline std::optional<int64_t> stated_segment_count(const Tensor& num_segments, const Tensor& initial = {}) {
  const int64_t count = num_segments ? *num_segments.as<int64_t>() : -1;
  if (count < -1) fail({"num_segments is ", count, ", expected at least -1"});
  if (!initial) return count < 0 ? std::nullopt : std::optional(count);
  if (count >= 0 && count != initial.rows()) {
    fail({"num_segments is ", count, ", expected ", initial.rows(), " (the rows of initial)"});
  }
  return initial.rows();
}

// A reduction by an unsorted index.
struct ScatterPlan {
  ReducePlan reduce;
  std::optional<int64_t> count;  // Otherwise it is the greatest index, plus 1.
  IndexRule index;

  template <class Op>
  ScatterPlan(const Op& op, const Call& call, const ReducePlan& rows)
      : reduce(rows),
        count(stated_segment_count(call.input(Op::kNumSegments), call.input(Op::kInitial))),
        index(count ? IndexRule::into("index", call.input(Op::kIndex), *count, op.wrap_negative)
                    : IndexRule::non_negative("index", call.input(Op::kIndex), INT64_MAX - 1)) {
    index = index.dropping_negative(op.drop_negative);
    if (const Tensor& initial = call.input(Op::kInitial)) {
      require_shape("initial", initial, reduce.data.with_leading({*count}), "a row of data per segment");
      reduce.initial = initial.data;
      reduce.include_initial = op.include_initial;
    }
  }
};

}  // namespace segops
