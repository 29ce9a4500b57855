#pragma once

#include "core/ops/scatter_softmax.h"
#include "core/reduction.h"

namespace segops {

inline IndexRule plan_index(const ScatterSoftmax& op, const Call& call) {
  const Tensor& index = call.input(op.kIndex);
  require_shape("index", index, {call.input(op.kData).rows()}, "one per row of data");
  const std::optional<int64_t> count = stated_segment_count(call.input(op.kNumSegments));
  const IndexRule rule = count ? IndexRule::into("index", index, *count, op.wrap_negative)
                               : IndexRule::non_negative("index", index, INT64_MAX);
  return rule.dropping_negative(op.drop_negative);
}

}  // namespace segops
