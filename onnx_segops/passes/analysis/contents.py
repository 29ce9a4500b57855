"""The elements of tensors: those computed from shapes, those that are all alike, and plain copies."""

import operator
from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.passes.analysis import sizes
from onnx_segops.passes.analysis.nodes import RESHAPES, attribute, either_order, kind
from onnx_segops.passes.analysis.shapes import Inputs, slices
from onnx_segops.passes.analysis.sizes import Size
from onnx_segops.passes.analysis.tensor import Tensor
from onnx_segops.schemas.types import DTYPES, FLOAT, HALF, INDEX

CASTS = ("Cast", "CastLike")
_LOSSLESS = {
    (TensorProto.INT32, TensorProto.INT64),
    (TensorProto.FLOAT, TensorProto.DOUBLE),
    *((half, wide) for half in HALF for wide in (TensorProto.FLOAT, TensorProto.DOUBLE)),
}


def is_lossless(source: int, target: int) -> bool:
    return (source, target) in _LOSSLESS


def overflows(item: Size, element_type: int) -> bool:
    """Whether the type cannot hold the number, which a run would wrap around."""
    limit = 2**31 if element_type == TensorProto.INT32 else 2**63
    return isinstance(item, int) and not -limit <= item < limit


def _less(a: Size, b: Size) -> int | None:
    return 1 if sizes.never_negative(b - a - 1) else 0 if sizes.never_negative(a - b) else None


def _where(condition: Size, a: Size, b: Size) -> Size | None:
    return (a if condition else b) if isinstance(condition, int) else a if a == b else None


def _greatest(*items: Size) -> Size | None:
    return next((a for a in items if all(sizes.never_negative(a - b) for b in items)), None)


def _divided(a: Size, b: Size) -> Size | None:
    if isinstance(a, int) and isinstance(b, int) and a >= 0 and b > 0:
        return a // b
    return sizes.quotient(a, b)


_ELEMENTWISE: dict[str, Callable[..., Size | None]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divided,
    "Abs": lambda a: a if sizes.never_negative(a) else None,
    "Not": lambda a: 1 - a,
    "Less": _less,
    "Greater": lambda a, b: _less(b, a),
    "Equal": lambda a, b: 1 if a == b else 0 if _less(a, b) or _less(b, a) else None,
    "Where": _where,
    "Max": _greatest,
}


def content_of(node: ir.Node, inputs: Sequence[Tensor], output: Tensor) -> Sequence[Size | None] | None:
    """The elements of a small integer output, with None for each that is unknown."""
    op, first = kind(node), inputs[0]
    if op == "Shape" and first.shape is not None:
        return first.shape[attribute(node, "start", 0) : attribute(node, "end")]
    if op == "Size":
        return [first.size]
    known = [tensor.content for tensor in inputs if tensor.content is not None]
    if len(known) < len(inputs):
        return None
    content = known[0]
    if op in RESHAPES:
        return content
    if op in CASTS and output.element_type == TensorProto.INT64:
        return content
    if op in CASTS and output.element_type == TensorProto.INT32:
        fits = [abs(x) < 2**31 if isinstance(x, int) else sizes.never_negative(x) for x in content]
        return content if all(fits) else None
    if any(len(tensor.shape or ()) > 1 for tensor in inputs):
        return None
    if op in _ELEMENTWISE and isinstance(output.size, int):
        columns = [items * output.size if len(items) == 1 else items for items in known]
        return [_ELEMENTWISE[op](*row) for row in zip(*columns, strict=False)]
    if op == "Concat":
        return [item for items in known for item in items]
    if op == "ReduceProd" and output.size == 1:
        return [sizes.product(content)]
    if op == "Gather" and (positions := inputs[1].ints) is not None:
        return [content[k] if -len(content) <= k < len(content) else None for k in positions]
    if op == "Slice" and None not in node.inputs and (cuts := slices(inputs, 1)):
        start, end, step = cuts[0]
        return (
            content[start:end:step] if isinstance(start, int) and isinstance(end, int) and step > 0 else None
        )
    return None


def fill_of(node: ir.Node, inputs: Sequence[Tensor], output: Tensor) -> float | None:
    """The one value of all the output's elements."""
    op = kind(node)
    if op == "ConstantOfShape":
        value = attribute(node, "value")
        return (
            0.0 if value is None else None if isinstance(value, ir.ExternalTensor) else value.numpy().item()
        )
    if op in (*RESHAPES, "Expand", "Tile", "Slice", "Transpose"):
        return inputs[0].fill
    if op not in (*CASTS, "Add", "Sub", "Mul") or output.element_type not in DTYPES:
        return None
    fills = []
    for tensor in inputs[: 1 if op in CASTS else 2]:
        if tensor.fill is None or tensor.element_type not in DTYPES:
            return None
        fills.append(np.array(tensor.fill, DTYPES[tensor.element_type]))
    with np.errstate(all="ignore"):
        result = np.asarray(fills[0] if op in CASTS else _ELEMENTWISE[op](*fills))
        return result.astype(DTYPES[output.element_type]).item()


def copied_input(node: ir.Node, inputs: Inputs, output: Tensor) -> Tensor | None:
    """The input that the node hands on unchanged."""
    op, first = kind(node), inputs[0]
    if op == "Identity" or (op in ("Concat", "Max", "Min", "Sum") and len(inputs) == 1):
        return first
    if first is None or output.element_type not in (*FLOAT, *INDEX, TensorProto.BOOL):
        return None
    if op in CASTS:
        return first if first.element_type == output.element_type else None
    if output.shape is None:
        return None
    if op in (*RESHAPES, "Expand", "Tile") and first.shape == output.shape:
        return first
    if op == "Slice" and first.shape == output.shape and (cuts := slices(inputs, len(output.shape))):
        return first if all(step == 1 for _, _, step in cuts.values()) else None
    if op == "Transpose" and list(attribute(node, "perm", [0])) == list(range(len(output.shape))):
        return first
    if op == "Where" and inputs[1] and inputs[2] and inputs[1].same is inputs[2].same:
        return inputs[1] if inputs[1].shape == output.shape else None
    if op in ("Add", "Mul") and either_order(node):
        for kept, other in (inputs, inputs[::-1]):
            if kept and other and kept.shape == output.shape and other.fill == int(op == "Mul"):
                return kept
    return None
