"""Signs of an export that is wrong, or that goes wrong on some inputs. Nothing here repairs a model."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from onnx_segops.passes.analysis.facts import Facts, TooFar
from onnx_segops.passes.analysis.findings import Finding
from onnx_segops.passes.analysis.nodes import kind, label, operands, readers
from onnx_segops.passes.patterns import bags, idioms, loops, scatters
from onnx_segops.passes.patterns.scatters import Scatter

# A model without any of these has none of the faults below.
TRIGGERS = frozenset((*scatters.STANDARD, "Loop", "Range"))
_AGAIN = "export with onnx_segops.torch.export"


def hazards(model: ir.Model, facts: Facts) -> list[Finding]:
    facts.update()
    # torch's legacy exporter records one run; the dynamo exporter writes IR version 10 or later.
    traced = model.producer_name == "pytorch" and model.ir_version < 10
    found: list[Finding] = []
    for node in model.graph.all_nodes():
        with contextlib.suppress(TooFar), facts.within_reach():
            found += _hazards_of(facts, node, traced)
    return found


def _hazards_of(facts: Facts, node: ir.Node, traced: bool) -> Iterator[Finding]:
    if kind(node) in scatters.STANDARD:
        yield from _race(facts, node)
        if (rows := scatters.read(facts, node)) is not None:
            yield from _overwrite(facts, rows, traced)
            yield from _clamp(facts, rows)
            yield from _frozen_count(facts, rows) if traced else ()
    elif kind(node) in ("Loop", "ConcatFromSequence"):
        yield from _bags(facts, node)
    elif kind(node) == "Sub" and traced:
        yield from _frozen_offsets(facts, node)


def _never_repeats(facts: Facts, index: ir.Value) -> bool:
    array = facts[index].array
    if array is not None:
        return array.ndim == 0 or len(np.unique(array, axis=0)) == len(array)
    source = facts.made_by(idioms.elements(facts, index), "Range", "NonZero", "TopK")
    return source is not None or facts[index].size == 1


def _race(facts: Facts, node: ir.Node) -> Iterator[Finding]:
    reduces = node.op_type == "ScatterND" and scatters.reduction_of(node) != "none"
    if reduces and not _never_repeats(facts, operands(node)[1]):
        yield Finding(
            "risk",
            label(node),
            "onnxruntime's ScatterND has a race on repeated indices, and gives wrong results on more than "
            "one thread. ScatterReduce does not; where this node stays, set intra_op_num_threads to 1",
        )


def _overwrite(facts: Facts, rows: Scatter, traced: bool) -> Iterator[Finding]:
    if rows.reduction != "none" or facts[rows.data].fill is not None or _never_repeats(facts, rows.index):
        return
    name, effect = label(rows.node), "of rows that share an index, only the last counts"
    first = scatters.scatter(facts, rows.initial)
    resets = first is not None and first.reduction == "none" and facts[first.data].fill == 0
    is_added = any(kind(node) == "Add" for node in rows.node.outputs[0].consumers())
    if first is not None and resets and scatters.same_segments(facts, first, rows):
        message = f"scatter_reduce(mean, include_self=False) was exported as an overwrite: {effect}"
        yield Finding("wrong", name, f"{message}. Divide a sum by a count, or {_AGAIN}")
    elif traced and is_added and rows.starts_from(facts, 0):
        message = f"index_add, or a sum like it, was exported as an overwrite: {effect}"
        yield Finding("wrong", name, f"{message}. Use scatter_add at opset 16 or later, or {_AGAIN}")
    elif rows.node.op_type != "ScatterND":
        message = (
            f"it is an overwrite: {effect}. torch exports scatter_reduce(mean) and index_add like this too"
        )
        yield Finding("risk", name, f"{message}; if one of them was meant, {_AGAIN}")


def _clamp(facts: Facts, rows: Scatter) -> Iterator[Finding]:
    if rows.reduction not in ("max", "min") or facts[rows.data].fill is not None:
        return
    sign = "negative" if rows.reduction == "max" else "positive"
    effect = f"{rows.reduction} is clamped at zero: a segment of {sign} values gives 0"
    if rows.reduction == "max" and facts.made_by(rows.data, "Relu", "Exp", "Abs", "Sigmoid"):
        return
    first = scatters.scatter(facts, rows.initial)
    if first is not None and first.starts_from(facts, 0) and scatters.bounded_by_extreme(facts, first, rows):
        if any(kind(node) == "Sub" for node in readers(rows.node.outputs[0], ("Identity", "Gather"))):
            message = f"{effect}, so a softmax over values far below zero underflows"
            yield Finding("risk", label(rows.node), f"{message}. Use the dynamo exporter, or {_AGAIN}")
        else:
            yield Finding("wrong", label(rows.node), f"{effect}. Use the dynamo exporter, or {_AGAIN}")
    elif rows.starts_from(facts, 0) and not _is_extreme(facts, rows.data):
        yield Finding("risk", label(rows.node), f"{effect}. If that is not meant, use include_self=False")


def _is_extreme(facts: Facts, value: ir.Value) -> bool:
    """Whether one number is spread over all the updates."""
    spread = facts.made_by(value, "Expand")
    return spread is not None and facts[operands(spread)[0]].size == 1


def _frozen_count(facts: Facts, rows: Scatter) -> Iterator[Finding]:
    if rows.reduction == "none" or rows.initial is None or facts[rows.initial].fill is None:
        return
    if isinstance(rows.count, int) and not isinstance(facts[rows.index].size, int):
        yield Finding(
            "risk",
            label(rows.node),
            f"the number of segments is frozen at {rows.count}. If it was computed from the example input, "
            f"as int(index.max()) + 1 is, other inputs fail; pass it as a size, or {_AGAIN}",
        )


def _frozen_offsets(facts: Facts, node: ir.Node) -> Iterator[Finding]:
    positions, starts = operands(node)
    rows = idioms.lookup(facts, starts) if idioms.range_limit(facts, positions) else None
    if rows is not None and facts[rows.table].constant is not None and facts[rows.index].constant is None:
        message = "the segments' offsets were frozen at export, so rows go to the wrong places"
        yield Finding("wrong", label(node), f"{message}. Use the dynamo exporter, or {_AGAIN}")


def _bags(facts: Facts, node: ir.Node) -> Iterator[Finding]:
    iterations = loops.iterations(facts, node)
    found = bags.bags(facts, iterations) if iterations else None
    if found is None:
        return
    if math.isinf(found.usual.empty):
        message = f"an empty bag gives {found.usual.empty}, where torch gives 0"
        yield Finding("risk", label(node), f"{message}. Use the dynamo exporter, or {_AGAIN}")
    if bags.overshoots(facts, found):
        message = f"the last bag's {found.usual.reduction} also covers the ids past the last offset"
        yield Finding("risk", label(node), f"{message}. Feed no such ids, or {_AGAIN}")
