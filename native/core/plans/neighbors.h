#pragma once

#include "core/call.h"
#include "core/clouds.h"
#include "core/ops/neighbors.h"

namespace segops {

struct NeighborsPlan {
  const Tensor& points;
  const Tensor& queries;
  int64_t axes, k;
  float radius;
  bool skip_self;
  std::optional<SegmentsPlan> point_segments, query_segments;

  NeighborsPlan(const Neighbors& op, const Call& call)
      : points(call.input(op.kPoints)),
        queries(call.input(op.kQueries)),
        axes(points.shape[1]),
        k(lesser(op.k.value_or(INT64_MAX), points.rows())),
        radius(op.radius.value_or(HUGE_VALF)),
        skip_self(op.skip_self) {
    if (!op.k && !op.radius) fail({"has neither k nor radius, expected one or both"});
    check_points(points);
    require_shape("queries", queries, {-1, axes}, "the width of points");
    const Tensor &of_points = call.input(op.kPointSegments), &of_queries = call.input(op.kQuerySegments);
    if (!of_points != !of_queries) {
      fail({"has only one of point_segments and query_segments, expected both or neither"});
    }
    if (!of_points) return;
    require_shape("query_segments", of_queries, of_points.shape, "the shape of point_segments");
    point_segments.emplace(of_points, op.encoding, points.rows(), "points", "point_segments");
    query_segments.emplace(of_queries, op.encoding, queries.rows(), "queries", "query_segments");
  }

  // Squared distances must be below it.
  template <class A>
  A limit() const {
    return static_cast<A>(radius) * static_cast<A>(radius);
  }
};

}  // namespace segops
