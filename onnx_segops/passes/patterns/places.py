"""Reads how tf2onnx finds the place of each value of a ragged tensor: its line, and its step in that line.

From lengths, it numbers the cells of the padded batch and keeps those that hold a value. From sorted row ids,
it takes a running sum of ones that is set back at the start of each line.
"""

from dataclasses import dataclass

import onnx_ir as ir

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import operands
from onnx_segops.passes.analysis.sizes import Size, Sizes
from onnx_segops.passes.patterns import idioms
from onnx_segops.passes.patterns.expressions import anything, idiom, op, v
from onnx_segops.passes.patterns.terms import column, elements, flat, one_of_values, output
from onnx_segops.schemas.types import INDEX


@dataclass(frozen=True)
class Level:
    """One ragged axis. ``segments`` holds a length per line, or with ``by_ids`` the line of each row.

    The longest line is the maximum of ``sizes``.
    """

    segments: ir.Value
    sizes: ir.Value
    by_ids: bool = False


@dataclass(frozen=True)
class Padding:
    """``values`` in a batch of ``blank``, whose leading ``sizes`` are the lines, then each level's width.

    Values that fall outside are left out if it ``crops``.
    """

    values: ir.Value
    blank: ir.Value
    levels: tuple[Level, ...]
    sizes: Sizes
    crops: bool


def _all_but_last(facts: Facts, value: ir.Value) -> ir.Value | None:
    cut = idioms.row_slice(facts, value)
    return cut[0] if cut is not None and cut[1:] == (0, -1) else None


_LINE, _STEP = op.Div(v.cells, v.width), op.Mod(v.cells, v.width)
_FILLED = op.Less(_STEP, op.Gather(v.lengths, _LINE))
_LINES, _STEPS = op.Compress(_LINE, _FILLED), op.Compress(_STEP, _FILLED)
# The line, or else the step, of each value.
COORDINATE = _LINES.named("lines") | _STEPS

_UNIQUE = op.Unique(v.ids).named("unique")
_SETBACKS = op.Concat(v.first, op.Sub(1, v.counts & output(3, _UNIQUE)), None)
_STEPS_BY_IDS = idiom(idioms.running_sum, "CumSum")(
    op.ScatterElements(v.ones, output(1, _UNIQUE), idiom(_all_but_last)(_SETBACKS), reduction="none")
)
_JOINED = op.Concat(
    op.Gather(v.outer, v.lines, axis=0) | column(v.lines), column(v.steps), None, axis=one_of_values(1, -1)
)
_INSIDE = op.Less(0, op.ReduceMin(v.bounds - v.places, keepdims=0).named("least"))
_CROPPED = op.ScatterND(
    anything, op.Compress(v.places, _INSIDE, axis=0), op.Compress(v.values, _INSIDE, axis=0)
)
# Whatever has the outline of ``to_tensor``.
_OUTER = op.Concat(anything, flat(op.Compress(op.Mod()) | op.CumSum(op.ScatterElements())))
OUTLINE = op.ScatterND(anything, _OUTER | op.Compress(_OUTER), reduction="none")


def lengths_of(facts: Facts, coordinate: ir.Value | ir.Node) -> ir.Value | None:
    """The lengths, if the cells that the coordinate is taken from are all those of their padded batch."""
    if not (found := COORDINATE.match(facts, coordinate)):
        return None
    lengths, cells, width = facts[found.lengths], facts[found.cells], facts[found.width]
    ones = idioms.running_sum(facts, found.cells, exclusive=1)
    if not ((ones and facts[ones].fill == 1) or idioms.counts_up(facts, found.cells)):
        return None
    if lengths.rank != 1 or cells.rank != 1 or lengths.element_type not in INDEX or width.scalar is None:
        return None
    is_longest = idioms.reduced_whole(facts, found.width, "ReduceMax") is idioms.elements(
        facts, found.lengths
    )
    return found.lengths if is_longest and cells.rows == width.scalar * (lengths.rows or 0) else None


def _level(facts: Facts, lines: ir.Value, steps: ir.Value) -> Level | None:
    own = _STEPS.match(facts, steps)
    if own and _LINES.match(facts, lines, **vars(own)) and (lengths := lengths_of(facts, steps)):
        return Level(lengths, idioms.elements(facts, lengths))
    found = _STEPS_BY_IDS.match(facts, steps)
    if not found or not elements(idioms.elements(facts, lines)).match(facts, found.ids):
        return None
    ids, ones = facts[found.ids], facts[found.ones]
    if ids.rank != 1 or ones.shape != ids.shape or ones.fill != 1 or facts[found.first].ints != [0]:
        return None
    plain = idioms.elements(facts, found.ids)
    return Level(plain if facts[plain].rank == 1 else found.ids, facts.same(found.counts), by_ids=True)


def _levels(facts: Facts, places: ir.Value) -> tuple[Level, ...] | None:
    """The outermost first."""
    for _, bound in _JOINED.find(facts, places, {}):
        if (level := _level(facts, bound["lines"], bound["steps"])) is None:
            continue
        outer = _levels(facts, bound["outer"]) if "outer" in bound else ()
        if outer is not None and all(other.by_ids == level.by_ids for other in outer):
            return (*outer, level)
    return None


def is_longest(facts: Facts, size: Size, level: Level, reader: ir.Node) -> bool:
    source = None if isinstance(size, int) else facts.source_of(size, reader)
    return source is not None and idioms.reduced_whole(facts, source.value, "ReduceMax") is level.sizes


def padding(facts: Facts, node: ir.Node) -> Padding | None:
    blank, places, values = operands(node)
    if cropped := _CROPPED.match(facts, node):
        places, values = cropped.places, cropped.values
    levels, shape, rank = _levels(facts, places), facts[blank].shape, facts[values].rank
    if levels is None or not shape or not rank or len(shape) != len(levels) + rank:
        return None
    sizes = shape[: len(levels) + 1]
    if cropped:
        bounds = facts[cropped.bounds]
        is_row = bounds.shape in ((len(sizes),), (1, len(sizes))) and bounds.content == sizes
        if not is_row or facts.ints(cropped.least, 1, "axes") not in ([1], [-1]):
            return None
    return Padding(values, blank, levels, sizes, bool(cropped))
