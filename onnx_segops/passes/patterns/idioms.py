"""Recognises small steps that have many spellings: broadcasts, row lookups, weights and ranges."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnx_segops.passes.analysis.contents import CASTS, is_lossless
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import RESHAPES, attribute, either_order, operands
from onnx_segops.passes.analysis.shapes import slices
from onnx_segops.passes.analysis.sizes import Size
from onnx_segops.schemas.types import FLOAT, INDEX

GATHERS = ("Gather", "GatherND", "GatherElements")


def elements(facts: Facts, value: ir.Value) -> ir.Value:
    """The first tensor with these elements in this order, whatever its shape and integer type."""
    value = facts.flat(value)
    cast = facts.made_by(value, *CASTS)
    if cast is None or facts[value].element_type not in INDEX:
        return value
    source = operands(cast)[0]
    return (
        elements(facts, source)
        if is_lossless(facts[source].element_type, facts[value].element_type)
        else value
    )


def along(facts: Facts, value: ir.Value, axis: int, rank: int | None = None) -> ir.Value | None:
    """If the tensor varies along one axis only, the elements along it, which may be one for all.

    With ``rank``, the axis is one of a tensor of that rank, to which this one is broadcast.
    """
    shape = facts[value].shape
    if shape is None:
        return None
    axis -= 0 if rank is None else rank - len(shape)
    if all(size == 1 for k, size in enumerate(shape) if k != axis):
        return elements(facts, value)
    node = facts.made_by(value, "Expand", "Tile", "Transpose", *RESHAPES, *CASTS)
    if node is None or axis < 0:
        return None
    source = operands(node)[0]
    before = facts[source].shape
    if before is None:
        return None
    if node.op_type == "Expand":
        return along(facts, source, axis, len(shape))
    if node.op_type == "Transpose":
        return along(facts, source, attribute(node, "perm", range(len(shape))[::-1])[axis])
    if node.op_type in CASTS:
        keeps_axis = is_lossless(facts[source].element_type, facts[value].element_type)
        keeps_axis = keeps_axis and facts[value].element_type in INDEX
    elif node.op_type == "Tile":
        keeps_axis = before[axis] == shape[axis]
    else:
        keeps_axis = before[: axis + 1] == shape[: axis + 1]
    return along(facts, source, axis) if keeps_axis else None


def constant_column(facts: Facts, value: ir.Value) -> np.ndarray | None:
    """The first column of a constant whose columns are all alike."""
    array = facts[value].array
    if array is None or array.ndim < 2 or array.size == 0:
        return None
    columns = array.reshape(len(array), -1)
    return columns[:, 0].copy() if (columns == columns[:, :1]).all() else None


def axis_of(facts: Facts, node: ir.Node) -> int:
    """A Gather's or Scatter's axis, counted from the front if the rank is known."""
    axis, rank = attribute(node, "axis", 0), facts[operands(node)[0]].rank
    return axis % rank if rank else axis


@dataclass(frozen=True)
class Lookup:
    """``table[index]``, times each of ``weights``. ``index`` has any shape: only its elements count."""

    table: ir.Value
    index: ir.Value
    weights: tuple[ir.Value, ...] = ()


def lookup(facts: Facts, value: ir.Value, index_rank: int = 1) -> Lookup | None:
    """Recognises whole rows of a table, picked by an index of that rank."""
    node = facts.made_by(value, *GATHERS)
    if node is None or axis_of(facts, node) != 0 or attribute(node, "batch_dims", 0):
        return None
    table, index = operands(node)
    shape, rows = facts[index].shape, facts[table].shape
    if shape is None or not rows:
        return None
    if node.op_type == "GatherElements":
        column = along(facts, index, 0) if index_rank == 1 and shape[1:] == rows[1:] else None
        return Lookup(facts.same(table), column) if column and facts[column].size == shape[0] else None
    if shape[index_rank:] != ((1,) if node.op_type == "GatherND" else ()) or len(shape) < index_rank:
        return None
    return without_unique(facts, Lookup(facts.same(table), elements(facts, index)), index_rank)


def without_unique(facts: Facts, rows: Lookup, index_rank: int) -> Lookup:
    """TensorFlow looks up each distinct id once, and then spreads those rows by Unique's inverse."""
    inverse, picked = unnarrowed(facts, rows.index), facts.made_by(rows.table, "Gather")
    unique = facts.made_by(inverse, "Unique")
    if unique is None or picked is None or inverse.index() != 2 or axis_of(facts, picked) or index_rank != 1:
        return rows
    (table, distinct), ids = operands(picked), elements(facts, operands(unique)[0])
    is_narrow = facts[ids].element_type == ir.DataType.INT32
    is_vector = facts[distinct].rank == facts[operands(unique)[0]].rank == 1
    distinct = unnarrowed(facts, distinct) if is_narrow else facts.same(distinct)
    is_same = distinct is unique.outputs[0] and facts[ids].element_type in INDEX
    return Lookup(facts.same(table), ids) if is_same and is_vector else rows


def unnarrowed(facts: Facts, value: ir.Value) -> ir.Value:
    """The tensor before a cast to int32, for elements that are known to fit."""
    cast = facts.made_by(value, "Cast") if facts[value].element_type == ir.DataType.INT32 else None
    return facts.same(value if cast is None else operands(cast)[0])


def weighted_lookup(facts: Facts, value: ir.Value) -> Lookup | None:
    """Recognises rows of a table, times any number of tensors that have a row for each of them."""
    product, whole = facts.made_by(value, "Mul"), facts[value]
    if product is None or not whole.shape or whole.element_type not in FLOAT:
        return lookup(facts, value)
    # The weights get multiplied first, and a product of two readily leaves float16's range.
    inner = lookup if whole.element_type == ir.DataType.FLOAT16 else weighted_lookup
    for rows, weight in either_order(product):
        while (spread := facts.made_by(weight, "Expand")) and facts[operands(spread)[0]].rank == whole.rank:
            weight = operands(spread)[0]
        shape, own = facts[weight].shape, facts[rows].shape
        if not shape or not own or len(shape) != whole.rank or own[1:] != whole.shape[1:]:
            continue
        fits = all(size in (1, wanted) for size, wanted in zip(shape[1:], own[1:], strict=True))
        if fits and (shape[0] != 1 or own[0] == 1) and (found := inner(facts, rows)):
            return Lookup(found.table, found.index, (*found.weights, facts.same(weight)))
    return None


def range_limit(facts: Facts, value: ir.Value | None) -> ir.Value | None:
    """n, if the elements are those of Range(0, n, 1)."""
    node = facts.made_by(elements(facts, value), "Range") if value else None
    if node is None:
        return None
    start, limit, step = operands(node)
    return limit if (facts[start].scalar, facts[step].scalar) == (0, 1) else None


def counts_up(facts: Facts, value: ir.Value) -> bool:
    """Whether the elements are 0, 1, 2 and so on."""
    array = facts[elements(facts, value)].array
    if array is not None:
        return np.array_equal(array.ravel(), np.arange(array.size))
    return range_limit(facts, value) is not None


def row_slice(facts: Facts, value: ir.Value) -> tuple[ir.Value, Size, Size] | None:
    """The tensor, start and end of a Slice that cuts the first axis alone."""
    node = facts.made_by(value, "Slice")
    if node is None:
        return None
    whole = operands(node)[0]
    cuts = slices([facts[given] if given else None for given in node.inputs], facts[whole].rank or 0)
    if cuts is None or set(cuts) != {0} or cuts[0][2] != 1:
        return None
    return facts.same(whole), cuts[0][0], cuts[0][1]


def running_sum(facts: Facts, value: ir.Value | None, exclusive: int = 0) -> ir.Value | None:
    """The vector whose running sum the elements are."""
    node = facts.made_by(elements(facts, value), "CumSum") if value else None
    if node is None or attribute(node, "reverse", 0) or attribute(node, "exclusive", 0) != exclusive:
        return None
    vector = operands(node)[0]
    return elements(facts, vector) if facts[vector].rank == 1 else None


def reduced_whole(facts: Facts, value: ir.Value, op_type: str) -> ir.Value | None:
    """The tensor that a reduction of this type turned into the one element of ``value``."""
    while picked := facts.made_by(elements(facts, value), "Gather"):
        value = operands(picked)[0]
        if facts[value].size != 1:
            return None
    node = facts.made_by(elements(facts, value), op_type)
    return elements(facts, operands(node)[0]) if node is not None and facts[value].size == 1 else None
