"""``searchsorted`` and ``bucketize``, as SearchSorted."""

from typing import Any

import onnx_ir as ir
import torch

from onnx_segops.schemas.types import NUMBER
from onnx_segops.torch.registry import translates
from onnx_segops.torch.tensors import TORCH_DTYPES
from onnx_segops.torch.translations.nodes import INT64, Value, cast, constant, op, segop

aten = torch.ops.aten


def _common_type(*operands: Any) -> ir.DataType:
    """The type that torch compares in, or one that holds it."""
    examples = (
        torch.empty([0] * len(x.shape), dtype=TORCH_DTYPES[x.dtype]) if hasattr(x, "dtype") else x
        for x in operands
    )
    common = torch.result_type(*examples)
    return next(ir.DataType(kind) for kind, dtype in TORCH_DTYPES.items() if dtype == common)


@translates(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def searchsorted(
    sequence: Value,
    values: Any,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value = None,
) -> Value:
    common = _common_type(sequence, values)
    values = cast(values, values.dtype, common) if hasattr(values, "dtype") else constant(values, common)
    sequence = cast(sequence, sequence.dtype, common)
    if common not in NUMBER:
        sequence, values = (op.Cast(x, to=ir.DataType.INT32) for x in (sequence, values))
    if sorter is not None:
        sequence = op.GatherElements(sequence, sorter, axis=-1)
    positions = segop("SearchSorted", sequence, values, right=right or side == "right")
    return cast(positions, INT64, ir.DataType.INT32 if out_int32 else INT64)


@translates(aten.bucketize.Tensor, aten.bucketize.Scalar)
def bucketize(values: Any, boundaries: Value, out_int32: bool = False, right: bool = False) -> Value:
    return searchsorted(boundaries, values, out_int32, right)
