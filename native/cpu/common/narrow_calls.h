// The calls that AVX2 serves faster than AVX-512, on processors that have both.
#pragma once

#include <type_traits>

#include "core/op_table.h"
#include "core/plans/interpolate.h"

namespace segops::cpu {

// A row that fills at most half of a 64-byte vector, whose load would fetch a second cache line for nothing.
// Half types are widened as they are loaded, and single columns are vectorised along the rows.
inline bool has_narrow_rows(const Tensor& data) {
  return data.width() > 1 && data.width() <= (size_of(data.type) == 8 ? 4 : 8);
}

// Weights that each cover less than whole 64-byte vectors, as those of attention heads of 8 columns do, are
// picked lane by lane. A narrower vector may need only one.
inline bool has_narrow_heads(const Tensor& data, const Tensor& weights) {
  const int64_t heads = weights.width();
  return heads > 1 && heads < data.width() && data.width() / heads % (size_of(data.type) == 8 ? 8 : 16) != 0;
}

template <class Op>
bool prefers_avx2(const Op&, const Call& call) {
  if constexpr (std::is_same_v<Op, EmbeddingBag>) {
    return has_narrow_rows(call.input(Op::kTable));
  } else if constexpr (std::is_same_v<Op, MergeSelectedRows>) {
    return has_narrow_rows(call.input(Op::kValues));
  } else if constexpr (std::is_same_v<Op, GatherScatterReduce>) {
    const Tensor& data = call.input(Op::kData);
    return has_narrow_rows(data) || has_narrow_heads(data, call.input(Op::kWeights));
  } else if constexpr (std::is_same_v<Op, ScatterReduce> || std::is_same_v<Op, ScatterSoftmax> ||
                       std::is_same_v<Op, SegmentSoftmax>) {
    return has_narrow_rows(call.input(Op::kData));
  } else {
    return false;
  }
}

inline bool prefers_avx2(const EmbeddingBags& op, const Call& call) {
  for (size_t position = op.kTensors; position < call.input_count(); ++position) {
    const Tensor& tensor = call.input(position);
    if (tensor.width() > 8 && tensor.type != DType::kInt32 && tensor.type != DType::kInt64) return false;
  }
  return true;
}

// Shrinking picks elements one by one, which is slower in wide vectors.
inline bool prefers_avx2(const Interpolate& op, const Call& call) {
  const Geometry g = InterpolatePlan(op, call).geometry;
  return g.width.out < g.width.in && g.inner < 16;
}

}  // namespace segops::cpu
