"""Shape rules for the operators whose sizes onnx's own inference cannot relate to each other."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import onnx_ir as ir

from onnx_segops.passes.analysis import sizes
from onnx_segops.passes.analysis.nodes import attribute, kind
from onnx_segops.passes.analysis.sizes import Size, Sizes
from onnx_segops.passes.analysis.tensor import Tensor

Inputs = Sequence[Tensor | None]
# A rule gives the shape of the first output, with None for what it cannot tell.
_Shape = Sequence[Size | None] | None

# The key in a node's ``meta`` that says that its num_segments is never -1.
COUNTED = "segops.counted"
TO_THE_END = 2**63 - 1
# What tf2onnx and paddle2onnx write for a slice without an end.
_OPEN_ENDS = (10**9, 2**31 - 1)
_BROADCASTING = """
    Add Sub Mul Div Pow Mod Max Min Sum Mean PRelu Where
    Equal Less Greater LessOrEqual GreaterOrEqual And Or Xor
"""


def shape_of(node: ir.Node, inputs: Inputs) -> _Shape:
    rule = _RULES.get(kind(node))
    return None if rule is None else rule(node, [*inputs, None, None, None])


def slices(inputs: Inputs, rank: int) -> dict[int, tuple[Size, Size, int]] | None:
    """A Slice's start, end and step by axis."""
    _, starts, ends, axes, steps = [*inputs, None, None, None, None][:5]
    if starts is None or ends is None or starts.content is None or ends.content is None or not rank:
        return None
    count = len(starts.content)
    where = list(range(count)) if axes is None else axes.ints
    strides = [1] * count if steps is None else steps.ints
    if where is None or strides is None:
        return None
    items = zip(where, starts.content, ends.content, strides, strict=False)
    return {
        axis % rank: (start, TO_THE_END if end in _OPEN_ENDS and step > 0 else end, step)
        for axis, start, end, step in items
    }


def _shape(tensor: Tensor | None) -> Sizes | None:
    return None if tensor is None else tensor.shape


def _content(tensor: Tensor | None) -> Sizes | None:
    return None if tensor is None else tensor.content


def _broadcast(node: ir.Node, inputs: Inputs) -> _Shape:
    shapes = [tensor.shape for tensor in inputs if tensor is not None and tensor.shape is not None]
    return sizes.broadcast(*shapes) if len(shapes) == len(node.inputs) else None


def _expand(node: ir.Node, inputs: Inputs) -> _Shape:
    shape, target = _shape(inputs[0]), _content(inputs[1])
    return None if shape is None or target is None else sizes.broadcast(shape, target)


def _tile(node: ir.Node, inputs: Inputs) -> _Shape:
    shape, repeats = _shape(inputs[0]), _content(inputs[1])
    return None if shape is None or repeats is None else [a * b for a, b in zip(shape, repeats, strict=False)]


def _reshape(node: ir.Node, inputs: Inputs) -> _Shape:
    shape, target = _shape(inputs[0]), _content(inputs[1])
    if target is None:
        return None
    dims: list[Size | None] = []
    for axis, size in enumerate(target):
        old = shape[axis] if shape is not None and axis < len(shape) else None
        if attribute(node, "allowzero", 0):
            dims.append(size if sizes.never_negative(size) else None)
        else:  # A zero keeps the old size, so a size that may be zero tells nothing by itself.
            dims.append(old if size in (old, 0) else size if sizes.is_positive(size) else None)
    if shape is not None and dims.count(None) == 1:
        others, axis = sizes.product(dim for dim in dims if dim is not None), dims.index(None)
        if target[axis] == -1 or sizes.is_positive(others):
            kept = int(axis > 0 and shape[:1] == (dims[0],))  # A sum of sizes is no divisor, but it cancels.
            others = sizes.product(dim for dim in dims[kept:] if dim is not None)
            dims[axis] = sizes.quotient(sizes.product(shape[kept:]), others)
    return dims


def _einsum(node: ir.Node, inputs: Inputs) -> _Shape:
    """onnxruntime broadcasts the axes that share a letter."""
    terms, arrow, result = attribute(node, "equation", "").replace(" ", "").partition("->")
    found: dict[str, list[Sizes]] = defaultdict(list)
    for letters, tensor in zip(terms.split(","), inputs, strict=False):
        if not arrow or "." in letters or (shape := _shape(tensor)) is None or len(shape) != len(letters):
            return None
        for letter, size in zip(letters, shape, strict=True):
            found[letter].append((size,))
    return [sizes.broadcast(*found[letter])[0] if letter in found else None for letter in result]


def _matmul(node: ir.Node, inputs: Inputs) -> _Shape:
    a, b = _shape(inputs[0]), _shape(inputs[1])
    if a is None or b is None or min(len(a), len(b)) < 3:
        return None
    return [*sizes.broadcast(a[:-2], b[:-2]), a[-2], b[-1]]


def _squeeze(node: ir.Node, inputs: Inputs) -> _Shape:
    shape = _shape(inputs[0])
    return () if shape is not None and inputs[1] is None and not node.attributes and {*shape} <= {1} else None


def _concat(node: ir.Node, inputs: Inputs) -> _Shape:
    shapes = [tensor.shape for tensor in inputs if tensor is not None and tensor.shape]
    if len(shapes) != len(node.inputs) or len({len(shape) for shape in shapes}) != 1:
        return None
    axis = attribute(node, "axis", 0) % len(shapes[0])
    # onnxruntime does not compare the other sizes of a tensor that adds nothing.
    sure = [shape for shape in shapes if sizes.is_positive(shape[axis])]
    dims = [found[0] if len(set(found)) == 1 else None for found in zip(*sure[:1] or shapes, strict=True)]
    return [*dims[:axis], sum(shape[axis] for shape in shapes), *dims[axis + 1 :]]


def _range(node: ir.Node, inputs: Inputs) -> _Shape:
    start, limit, step = (tensor.scalar if tensor else None for tensor in inputs[:3])
    if start is None or limit is None or step != 1:
        return None
    return [sizes.at_least_zero(limit - start)]


def _slice(node: ir.Node, inputs: Inputs) -> _Shape:
    shape = _shape(inputs[0])
    cuts = None if shape is None else slices(inputs, len(shape))
    if shape is None or cuts is None:
        return None
    return [_sliced(size, *cuts[axis]) if axis in cuts else size for axis, size in enumerate(shape)]


def _sliced(size: Size, start: Size, end: Size, step: int) -> Size | None:
    if step != 1:
        return None
    if isinstance(start, int) and start < 0:
        start = sizes.at_least_zero(size + start)
    if isinstance(end, int) and end < 0:
        end = size + end
    elif end in (size, TO_THE_END):
        end = size
    elif sizes.never_negative(end):
        end = sizes.smaller(end, size)
    else:
        return None
    return sizes.at_least_zero(end - start) if sizes.never_negative(start) else None


def _scatter(node: ir.Node, inputs: Inputs) -> _Shape:
    position = 2 if node.op_type == "ScatterReduce" else 3
    shape, count = _shape(inputs[0]), _content(inputs[position])
    if shape and (index := inputs[position - 1]) and not any(inputs[position : position + 2]):
        return [sizes.unknown(("segments of", index.same)), *shape[1:]]
    if not shape or not count or not (node.meta.get(COUNTED) or sizes.never_negative(count[0])):
        return None
    return [count[0], *shape[1:]]


_RULES: dict[str, Callable[[ir.Node, Inputs], _Shape]] = {
    **dict.fromkeys(_BROADCASTING.split(), _broadcast),
    "Concat": _concat,
    "ConstantOfShape": lambda node, inputs: _content(inputs[0]),
    "Einsum": _einsum,
    "Expand": _expand,
    "GatherScatterReduce": _scatter,
    "MatMul": _matmul,
    "Range": _range,
    "Reshape": _reshape,
    "ScatterReduce": _scatter,
    "Slice": _slice,
    "Squeeze": _squeeze,
    "Tile": _tile,
}
