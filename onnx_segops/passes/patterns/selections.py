"""Reads TensorFlow's ``boolean_mask`` by a ``sequence_mask``: the first rows of each line of a padded batch.

``tf.repeat`` and ``RaggedTensor.from_tensor`` are built on it. tf2onnx flattens the batch and the mask, and
gathers at the mask's NonZero.
"""

from dataclasses import dataclass

import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import RESHAPES, operands
from onnx_segops.passes.analysis.sizes import Size, Sizes, product
from onnx_segops.passes.patterns import idioms
from onnx_segops.passes.patterns.expressions import anything, idiom, op, v
from onnx_segops.passes.patterns.terms import flat
from onnx_segops.schemas.types import INDEX


@dataclass(frozen=True)
class Selection:
    """The first ``lengths[i]`` of the ``width`` rows on ``axis`` of each line i of ``packed``.

    If all rows of a line are alike, ``repeated`` has one of each. With ``fits``, no length exceeds the width.
    """

    packed: ir.Value
    lengths: ir.Value
    width: Size
    axis: int
    repeated: ir.Value | None
    fits: bool


def _uncast(facts: Facts, value: ir.Value) -> ir.Value:
    """tf2onnx compares integers as floats."""
    cast = facts.made_by(facts.flat(value), "Cast")
    is_wide = facts[value].element_type in (TensorProto.FLOAT, TensorProto.DOUBLE)
    is_integer = cast is not None and facts[operands(cast)[0]].element_type in INDEX
    return idioms.elements(facts, operands(cast)[0] if cast and is_wide and is_integer else value)


_PLACES = op.NonZero(v.mask & flat(op.Less(v.steps, v.lengths)))
# Whatever has the idiom's outline.
OUTLINE = op.Gather(v.table, v.index & flat(op.Transpose(_PLACES) | _PLACES), axis=0)
_AT_LEAST_ZERO = op.Max(0, idiom(_uncast)(v.longest))
_LONGEST = _AT_LEAST_ZERO | op.Cast(_AT_LEAST_ZERO) | v.longest
_TILE = op.Tile(v.repeated, anything)


def is_sequence_mask(facts: Facts, node: ir.Node) -> ir.Node | None:
    """The Gather, if its mask compares 0, 1, 2 and so on with a column of integers."""
    found = OUTLINE.match(facts, node)
    if not found or facts[found.mask].rank != 1 or facts[found.index].rank != 1:
        return None
    steps, lengths = facts[found.steps].shape, facts[found.lengths].shape
    if not steps or not lengths or steps[:-1] not in ((), (1,)) or len(lengths) < 2 or lengths[-1] != 1:
        return None
    is_integer = facts[_uncast(facts, found.lengths)].element_type in INDEX
    return node if is_integer and idioms.counts_up(facts, _uncast(facts, found.steps)) else None


def selection(facts: Facts, node: ir.Node | None) -> Selection | None:
    if node is None or not is_sequence_mask(facts, node):
        return None
    found = OUTLINE.match(facts, node)
    lengths, limit = _uncast(facts, found.lengths), idioms.range_limit(facts, _uncast(facts, found.steps))
    width, axis = facts[found.steps].size or 0, (facts[found.lengths].rank or 0) - 1
    widths = (width, facts[limit].scalar if limit else width)
    if (packed := _before_flattening(facts, found.table, axis, widths)) is None:
        return None
    shape, count = facts[packed].shape or (), facts[lengths].size
    if isinstance(count, int) and isinstance(lines := product(shape[:axis]), int) and count != lines:
        return None
    tile, longest = _TILE.match(facts, packed), _LONGEST.match(facts, limit)
    is_tiled = tile and facts[tile.repeated].shape == (*shape[:axis], 1, *shape[axis + 1 :])
    fits = bool(longest) and idioms.reduced_whole(facts, longest.longest, "ReduceMax") is lengths
    return Selection(packed, lengths, width, axis, tile.repeated if is_tiled else None, fits)


def _before_flattening(
    facts: Facts, table: ir.Value, axis: int, widths: tuple[Size | None, ...]
) -> ir.Value | None:
    """The tensor whose axes up to ``axis``, which has one of these widths, became the table's rows."""
    shapes: list[Sizes | None] = [facts[table].shape]
    if (reshape := facts.made_by(table, "Reshape")) is not None:  # Sizes that may be 0 are not derived.
        shapes.append(facts[operands(reshape)[1]].content)
    while step := facts.made_by(table, *RESHAPES):
        table = operands(step)[0]
        own = facts[table].shape or ()
        if len(own) > axis and own[axis] in widths and any(s and s[1:] == own[axis + 1 :] for s in shapes):
            return table
    return None
