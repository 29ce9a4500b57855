// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.
#pragma once
#include "core/ops/embedding_bag.h"
#include "core/ops/embedding_bags.h"
#include "core/ops/farthest_points.h"
#include "core/ops/fetch.h"
#include "core/ops/gather_scatter_reduce.h"
#include "core/ops/group_edges.h"
#include "core/ops/interpolate.h"
#include "core/ops/merge_selected_rows.h"
#include "core/ops/message_passing.h"
#include "core/ops/neighbors.h"
#include "core/ops/pack_segments.h"
#include "core/ops/scatter_reduce.h"
#include "core/ops/scatter_softmax.h"
#include "core/ops/search_sorted.h"
#include "core/ops/segment_ids.h"
#include "core/ops/segment_mat_mul.h"
#include "core/ops/segment_reduce.h"
#include "core/ops/segment_softmax.h"
#include "core/ops/split_by_ref.h"
#include "core/ops/unpack_segments.h"
namespace segops {
inline constexpr char kOpTableHash[] = "71d021935eeda1bf";
#define SEGOPS_FOR_EACH_OP(X) X(EmbeddingBag) X(EmbeddingBags) X(FarthestPoints) X(Fetch) X(GatherScatterReduce) X(GroupEdges) X(Interpolate) X(MergeSelectedRows) X(MessagePassing) X(Neighbors) X(PackSegments) X(ScatterReduce) X(ScatterSoftmax) X(SearchSorted) X(SegmentIds) X(SegmentMatMul) X(SegmentReduce) X(SegmentSoftmax) X(SplitByRef) X(UnpackSegments)
}
