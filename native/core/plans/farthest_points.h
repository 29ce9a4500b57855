#pragma once

#include "core/call.h"
#include "core/clouds.h"
#include "core/ops/farthest_points.h"

namespace segops {

// How many points each segment gives.
struct SampleSizes {
  float ratio;
  Indices counts;

  SEGOPS_SHARED int64_t operator()(int64_t segment, int64_t length) const {
    const float share = static_cast<float>(length) * ratio;
    const auto whole = static_cast<int64_t>(share);
    const int64_t wanted = counts.data ? counts[segment] : whole + (static_cast<float>(whole) < share);
    return greater<int64_t>(0, lesser(wanted, length));
  }
};

struct SamplePlan {
  const Tensor& points;
  int64_t axes;
  SampleSizes sizes;
  std::optional<SegmentsPlan> segments, counts;

  SamplePlan(const FarthestPoints& op, const Call& call)
      : points(call.input(op.kPoints)), axes(points.shape[1]), sizes{op.ratio, {}} {
    check_points(points);
    if (const Tensor& given = call.input(op.kSegments))
      segments.emplace(given, op.encoding, points.rows(), "points");
    if (const Tensor& given = call.input(op.kCounts)) {
      require_shape("counts", given, {segments ? segments->count() : 1}, "one per segment");
      sizes.counts = counts.emplace(given, Encoding::kLengths, SegmentsPlan::kAnyRows, "", "counts").values;
    }
  }
};

}  // namespace segops
