"""Each operator on numpy arrays: the python backend, and the reference for the compiled kernels.

Inputs are positional and attributes keyword-only. Python numbers and lists take the type that the
operator needs; arrays must have it already.
"""

from onnx_segops.kernels.embedding_bag import embedding_bag
from onnx_segops.kernels.embedding_bags import embedding_bags
from onnx_segops.kernels.farthest_points import farthest_points
from onnx_segops.kernels.fetch import fetch
from onnx_segops.kernels.gather_scatter_reduce import gather_scatter_reduce
from onnx_segops.kernels.group_edges import group_edges
from onnx_segops.kernels.interpolate import interpolate
from onnx_segops.kernels.merge_selected_rows import merge_selected_rows
from onnx_segops.kernels.message_passing import message_passing
from onnx_segops.kernels.neighbors import neighbors
from onnx_segops.kernels.pack_segments import pack_segments
from onnx_segops.kernels.scatter_reduce import scatter_reduce
from onnx_segops.kernels.scatter_softmax import scatter_softmax
from onnx_segops.kernels.search_sorted import search_sorted
from onnx_segops.kernels.segment_ids import segment_ids
from onnx_segops.kernels.segment_mat_mul import segment_mat_mul
from onnx_segops.kernels.segment_reduce import segment_reduce
from onnx_segops.kernels.segment_softmax import segment_softmax
from onnx_segops.kernels.split_by_ref import split_by_ref
from onnx_segops.kernels.unpack_segments import unpack_segments

__all__ = [
    "embedding_bag",
    "embedding_bags",
    "farthest_points",
    "fetch",
    "gather_scatter_reduce",
    "group_edges",
    "interpolate",
    "merge_selected_rows",
    "message_passing",
    "neighbors",
    "pack_segments",
    "scatter_reduce",
    "scatter_softmax",
    "search_sorted",
    "segment_ids",
    "segment_mat_mul",
    "segment_reduce",
    "segment_softmax",
    "split_by_ref",
    "unpack_segments",
]
