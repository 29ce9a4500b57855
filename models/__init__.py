"""Graph builders: one per operator, and realistic models that mix them with standard operators.

Each returns a checked ModelProto. ``EXAMPLES`` pairs the realistic ones with inputs for them.
"""

from onnx_segops.models.examples import EXAMPLES, Example
from onnx_segops.models.graph_networks import gat, gcn
from onnx_segops.models.operators import (
    embedding_bag,
    embedding_bags,
    farthest_points,
    fetch,
    gather_scatter_reduce,
    group_edges,
    interpolate,
    merge_selected_rows,
    message_passing,
    neighbors,
    pack_segments,
    scatter_reduce,
    scatter_softmax,
    search_sorted,
    segment_ids,
    segment_mat_mul,
    segment_reduce,
    segment_softmax,
    split_by_ref,
    unpack_segments,
)
from onnx_segops.models.recommenders import dlrm, ragged_attention, sparse_embedding_update
from onnx_segops.models.vision import feature_pyramid

__all__ = [
    "EXAMPLES",
    "Example",
    "dlrm",
    "embedding_bag",
    "embedding_bags",
    "farthest_points",
    "feature_pyramid",
    "fetch",
    "gat",
    "gather_scatter_reduce",
    "gcn",
    "group_edges",
    "interpolate",
    "merge_selected_rows",
    "message_passing",
    "neighbors",
    "pack_segments",
    "ragged_attention",
    "scatter_reduce",
    "scatter_softmax",
    "search_sorted",
    "segment_ids",
    "segment_mat_mul",
    "segment_reduce",
    "segment_softmax",
    "sparse_embedding_update",
    "split_by_ref",
    "unpack_segments",
]
