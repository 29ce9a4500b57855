"""The operators in PyTorch, and an ONNX export that uses them.

Each function is the twin of the one in ``onnx_segops.kernels``, on tensors and with autograd. Importing this
package also defines ``torch.ops.segops.*``.
"""

import importlib.util

if _missing := [name for name in ("torch", "onnxscript") if importlib.util.find_spec(name) is None]:
    raise ModuleNotFoundError(
        f"onnx_segops.torch needs {_missing[0]}: install the extra, onnx-segops[torch]", name=_missing[0]
    )

from onnx_segops import kernels as _kernels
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

__all__ = ["export", "translation_table"]
__all__ += _kernels.__all__
