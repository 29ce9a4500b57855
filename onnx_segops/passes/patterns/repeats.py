"""Tells whether a scatter can write to one place twice.

A computed index is taken not to name one place both from the front and from the end.
"""

import numpy as np
import onnx_ir as ir

from onnx_segops.passes.analysis.contents import CASTS
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import RESHAPES, attribute, either_order, operands
from onnx_segops.passes.analysis.sizes import Size, product
from onnx_segops.passes.patterns import idioms
from onnx_segops.schemas.types import INDEX


def may_repeat(facts: Facts, scatter: ir.Node) -> bool:
    base, index, _ = operands(scatter)
    array, shape = facts[index].integers, facts[base].shape or ()
    if array is not None and array.size == 0:
        return False
    if scatter.op_type == "ScatterND":
        if array is None or array.ndim == 0:
            return not _distinct_tuples(facts, index)
        tuples = array.reshape(-1, array.shape[-1])
        sizes = [*shape, *[None] * len(tuples.T)]
        places = np.stack([_from_front(column, size) for column, size in zip(tuples.T, sizes, strict=False)])
        return np.unique(places, axis=1).shape[1] < len(tuples)
    axis = idioms.axis_of(facts, scatter)
    if array is None or not -array.ndim <= axis < array.ndim:
        return not _distinct_along(facts, index, axis)
    places = np.sort(_from_front(array, shape[axis] if shape else None), axis)
    return bool((np.diff(places, axis=axis) == 0).any())


def _from_front(index: np.ndarray, size: Size | None) -> np.ndarray:
    return np.where(index < 0, index.astype(np.int64) + size, index) if isinstance(size, int) else index


def _uncast(facts: Facts, value: ir.Value) -> ir.Value:
    """An index fits in either integer type."""
    while (cast := facts.made_by(value, *CASTS)) and facts[operands(cast)[0]].element_type in INDEX:
        value = operands(cast)[0]
    return facts.same(value)


def _distinct(facts: Facts, value: ir.Value) -> bool:
    """Whether no two elements are equal."""
    value = _uncast(facts, value)
    tensor, position = facts[value], value.index()
    if tensor.size == 1 or facts.made_by(value, "Range"):
        return True
    if tensor.array is not None:
        return np.unique(tensor.array).size == tensor.array.size
    if node := facts.made_by(value, "Unique"):  # Its values and their first places, not the inverse.
        is_flat = attribute(node, "axis") is None or facts[operands(node)[0]].rank == 1
        return position == 1 or (position == 0 and is_flat)
    if node := facts.made_by(value, "NonZero"):
        return facts[operands(node)[0]].rank == 1
    if node := facts.made_by(value, "TopK"):
        is_vector = (
            tensor.shape and tensor.size == tensor.shape[attribute(node, "axis", -1) % len(tensor.shape)]
        )
        return bool(is_vector) if position == 1 else _distinct(facts, operands(node)[0])
    if node := facts.made_by(value, *RESHAPES, "Transpose", "Slice", "Compress", "Split", "Neg"):
        return _distinct(facts, operands(node)[0])
    if node := facts.made_by(value, *idioms.GATHERS):
        return all(_distinct(facts, given) for given in operands(node))
    node = facts.made_by(value, "Add", "Sub", "Mul")
    return any(
        facts[step].size == 1 and (node.op_type != "Mul" or facts[step].fill) and _distinct(facts, varied)
        for varied, step in either_order(node)
        if node is not None
    )


def _distinct_along(facts: Facts, value: ir.Value, axis: int) -> bool:
    """Whether no two elements are equal that differ only in their place along the axis."""
    value = _uncast(facts, value)
    shape = facts[value].shape
    if _distinct(facts, value):
        return True
    if not shape or not 0 <= axis < len(shape):
        return False
    if shape[axis] == 1:
        return True
    if (top := facts.made_by(value, "TopK")) is not None:
        return value.index() == 1 and attribute(top, "axis", -1) % len(shape) == axis
    node = facts.made_by(value, "Expand", "Tile", "Slice", *RESHAPES)
    if node is None:
        return False
    source = operands(node)[0]
    before = facts[source].shape or ()
    if node.op_type == "Slice":
        return _distinct_along(facts, source, axis)
    if node.op_type in RESHAPES:
        return before[: axis + 1] == shape[: axis + 1] and _distinct_along(facts, source, axis)
    own = axis - len(shape) + len(before)
    # An axis that may have one element is stretched only if the result is longer.
    is_kept = own >= 0 and before[own] == shape[axis]
    return is_kept and _distinct_along(facts, source, own)


def _distinct_tuples(facts: Facts, value: ir.Value) -> bool:
    """Whether no two vectors along the last axis are equal."""
    value = _uncast(facts, value)
    shape = facts[value].shape
    if _distinct(facts, value) or (shape and product(shape[:-1]) == 1):
        return True
    if node := facts.made_by(value, "Transpose"):
        is_flipped = list(attribute(node, "perm", [1, 0])) == [1, 0]
        return is_flipped and facts.made_by(_uncast(facts, operands(node)[0]), "NonZero") is not None
    if not shape:
        return False
    if node := facts.made_by(value, "Unique"):
        return len(shape) == 2 and attribute(node, "axis") in (0, -2) and value.index() == 0
    node = facts.made_by(value, "Concat")
    if node is None or attribute(node, "axis") not in (-1, len(shape) - 1):
        return False
    return any(_distinct_tuples(facts, part) for part in operands(node))
