"""The operators in PyTorch, and an ONNX export that uses them.

Each function is the twin of the one in ``onnx_segops.kernels``, on tensors and with autograd. Importing this
package also defines ``torch.ops.segops.*``.
"""

import importlib.util

if not all(map(importlib.util.find_spec, ("torch", "onnxscript"))):
    raise ModuleNotFoundError("onnx_segops.torch needs torch and onnxscript: install onnx-segops[torch]")

from onnx_segops.torch.exporter import export
from onnx_segops.torch.functions import function as _function
from onnx_segops.torch.translations import translation_table

embedding_bag = _function("EmbeddingBag")
fetch = _function("Fetch")
gather_scatter_reduce = _function("GatherScatterReduce")
interpolate = _function("Interpolate")
merge_selected_rows = _function("MergeSelectedRows")
pack_segments = _function("PackSegments")
scatter_reduce = _function("ScatterReduce")
scatter_softmax = _function("ScatterSoftmax")
segment_ids = _function("SegmentIds")
segment_reduce = _function("SegmentReduce")
segment_softmax = _function("SegmentSoftmax")
split_by_ref = _function("SplitByRef")
unpack_segments = _function("UnpackSegments")

__all__ = [
    "embedding_bag",
    "export",
    "fetch",
    "gather_scatter_reduce",
    "interpolate",
    "merge_selected_rows",
    "pack_segments",
    "scatter_reduce",
    "scatter_softmax",
    "segment_ids",
    "segment_reduce",
    "segment_softmax",
    "split_by_ref",
    "translation_table",
    "unpack_segments",
]
