// The inputs of the operators on point clouds.
#pragma once

#include "core/clouds.h"
#include "kernels/packs.h"
#include "kernels/segments.h"

namespace segops::cuda {

// Without segments, all rows are one cloud.
inline Runs read_clouds(Context& context, const std::optional<SegmentsPlan>& plan, int64_t rows) {
  return plan ? read_runs(context, *plan) : Runs::equal(1, rows);
}

// From -1, for a row before the first segment, to their count, for one after the last.
SEGOPS_DEVICE int64_t segment_of(const Runs& runs, int64_t row) {
  return count_below(runs, runs.count + 1, row + 1) - 1;
}

struct WidenHalves {
  const uint16_t* from;
  bool is_ieee;
  float* to;

  SEGOPS_DEVICE void operator()(int64_t i) const {
    to[i] = is_ieee ? widen(Float16{from[i]}) : widen(Bfloat16{from[i]});
  }
};

// The coordinates, in the type that distances have.
template <class A>
const A* widened(Context& context, const Tensor& points) {
  if constexpr (std::is_same_v<A, float>) {
    if (points.type != DType::kFloat32) {
      float* wide = context.scratch<float>(points.elements());
      for_each(context, points.elements(),
               WidenHalves{points.as<uint16_t>(), points.type == DType::kFloat16, wide});
      return wide;
    }
  }
  return points.as<A>();
}

// A point at a squared distance. They order by distance, and then by row.
template <class A>
struct Candidate {
  A square;
  uint32_t row;

  SEGOPS_DEVICE bool operator<(Candidate other) const {
    return square < other.square || (square == other.square && row < other.row);
  }
};

}  // namespace segops::cuda
