#pragma once

#include <vector>

#include "core/ops/group_edges.h"
#include "core/reduction.h"

namespace segops {

struct GroupEdgesPlan {
  // Positions and rows are int32.
  static constexpr int64_t kMost = INT32_MAX - 1;

  int64_t edges;                 // That are given.
  std::optional<int64_t> count;  // Otherwise it is the greatest index, plus 1.
  int64_t loops;                 // That are added.
  IndexRule index;
  std::vector<IndexRule> sources;  // One for each row. A position that one refuses counts from the first row.

  GroupEdgesPlan(const GroupEdges& op, const Call& call) : edges(call.input(op.kIndex).rows()) {
    const Tensor &source = call.input(op.kSource), &counts = call.input(op.kNumSources);
    if (bool{source} != bool{counts}) fail({"source and num_sources come together, and one is missing"});
    if (!source && op.remove_loops) fail({"source is missing, and remove_loops needs it"});
    if (source) {
      if (op.remove_loops || op.add_loops) {
        require_shape("source", source, {edges}, "with loops, the shape of index");
      }
      require_shape("source", source, with_edges(source, edges), "one per element of index");
      require_shape("num_sources", counts, Shape(source.rank() - 1, source.rows()), "one per row of source");
    }
    count = stated_segment_count(call.input(op.kNumSegments));
    if (op.add_loops && !count) fail({"num_segments is missing, and add_loops needs it"});
    if (count > kMost) fail({"num_segments is ", *count, ", expected at most ", kMost});
    loops = op.add_loops ? *count : 0;
    if (edges + loops > kMost) fail({"the number of edges is ", edges + loops, ", expected at most ", kMost});
    for (int64_t row = 0; counts && row < counts.elements(); ++row) {
      const int64_t rows = counts.as<int64_t>()[row];
      if (rows < loops || rows > kMost) {
        fail({element_name("num_sources", counts, row), " is ", rows, ", expected ", loops, " to ", kMost});
      }
      sources.push_back(IndexRule::into("source", source, rows, op.wrap_negative || op.wrap_sources));
    }
    const Tensor& ids = call.input(op.kIndex);
    index = count ? IndexRule::into("index", ids, *count, op.wrap_negative)
                  : IndexRule::non_negative("index", ids, kMost - 1);
    index = index.dropping_negative(op.drop_negative);
  }

  // The shape of the output `sources`.
  static Shape with_edges(const Tensor& source, int64_t edges) {
    return source.rank() == 1 ? Shape{edges} : Shape{source ? source.rows() : 0, edges};
  }
};

}  // namespace segops
