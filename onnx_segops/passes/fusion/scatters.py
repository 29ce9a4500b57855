"""Our scatters and softmaxes, in terms of instructions."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import attribute, kind, operands
from onnx_segops.passes.fusion.edges import End
from onnx_segops.passes.fusion.reading import Reading, row_dims
from onnx_segops.passes.fusion.terms import Obstacle, Term
from onnx_segops.passes.patterns import idioms
from onnx_segops.passes.patterns.scatters import OURS, inputs_by_name
from onnx_segops.schemas.types import FLOAT, HALF

KINDS = (*OURS, "ScatterSoftmax")
_COMBINING = {"sum": "add", "mean": "add", "max": "greater_of", "min": "lesser_of"}


@dataclass(frozen=True)
class Scatter:
    """``node`` has the attributes. ``extra_logit`` is that of one more row in each segment of a softmax."""

    node: ir.Node
    data: ir.Value
    index: ir.Value
    given: dict[str, ir.Value | None]
    extra_logit: float | None = None

    @property
    def is_softmax(self) -> bool:
        return self.node.op_type == "ScatterSoftmax"

    @property
    def per_edge(self) -> list[ir.Value]:
        """The inputs that have a row for each edge."""
        value = self.given["weights"] if "source" in self.given else self.data
        return [] if value is None else [value]


def scatter_of(facts: Facts, node: ir.Node) -> Scatter | None:
    if kind(node) == "Slice":
        return _with_extra_rows(facts, node)
    if kind(node) not in KINDS or facts[operands(node)[0]].element_type not in FLOAT:
        return None
    given = inputs_by_name(node)
    return Scatter(node, operands(node)[0], given["index"] or operands(node)[1], given)


def _with_extra_rows(facts: Facts, node: ir.Node) -> Scatter | None:
    """What the rewrite ``softmax`` writes for a maximum that is clamped at zero."""
    cut = idioms.row_slice(facts, node.outputs[0])
    softmax = cut and facts.made_by(cut[0], "ScatterSoftmax")
    if not (
        cut and softmax and (found := scatter_of(facts, softmax)) and (count := found.given["num_segments"])
    ):
        return None
    joins = [facts.made_by(value, "Concat") for value in (found.data, found.index)]
    pairs = [
        operands(join)
        for join in joins
        if join and len(join.inputs) == 2 and idioms.axis_of(facts, join) == 0
    ]
    if len(pairs) != 2:
        return None
    (data, extra), (index, segments) = pairs
    logit, sizes = facts[extra].fill, {facts[extra].rows, facts[segments].rows, facts[count].scalar}
    if logit is None or not math.isfinite(logit) or len(sizes) > 1 or not idioms.counts_up(facts, segments):
        return None
    return (
        replace(found, data=data, index=index, extra_logit=logit)
        if cut[1:] == (0, facts[data].rows)
        else None
    )


def read(
    reading: Reading, scatter: Scatter, target: End, end_of: Callable[[ir.Value, ir.Value], End]
) -> Term:
    """``end_of`` gives the end for a table and an index."""
    facts, terms, given = reading.facts, reading.terms, scatter.given
    dims, terms.type = row_dims(facts, scatter.data), facts[scatter.data].element_type
    reduction = attribute(scatter.node, "reduction", "sum")
    if reduction not in _COMBINING or any(value.name for value in scatter.node.outputs[1:]):
        raise Obstacle("programs have neither a product over a segment nor the output arg")
    f, fill = terms.apply, facts[scatter.data].fill
    count = terms.reduce("count", None, target)
    if (source := given.get("source")) is not None:
        rows = terms.gather(reading.rows_of(scatter.data), end_of(scatter.data, source))
        if (weights := given["weights"]) is not None:
            own = (*row_dims(facts, weights), *[1] * len(dims))[: len(dims)]
            rows = f("mul", rows, reading.stretched(reading.rows_of(weights), own, dims))
        result = terms.reduce(reduction.replace("mean", "sum"), rows, target)
    elif scatter.is_softmax:
        return _softmax(reading, reading.rows_of(scatter.data), target, scatter.extra_logit)
    elif (
        fill is not None
        and 0 < fill < math.inf
        and _COMBINING[reduction] == "add"
        and facts.declared.are_named_alike(facts[scatter.data].rows, target.edges.size)
    ):
        result = f("mul", count, fill)
    else:
        result = terms.reduce(reduction.replace("mean", "sum"), reading.rows_of(scatter.data), target)

    start, empty, divisor = given["initial"], given["empty_value"], f("greater_of", count, 1)
    fallback = start or (empty if empty and facts[empty].fill != 0 else None)
    other = (
        None if fallback is None else reading.broadcast(fallback) if start is None else reading.rows_of(start)
    )
    filled = result
    if other is not None and start is not None and attribute(scatter.node, "include_initial", 1):
        filled, divisor = f(_COMBINING[reduction], result, other), f("add", count, 1)
        other = None if _COMBINING[reduction] == "add" else other
    filled = f("div", filled, divisor) if reduction == "mean" else filled
    filled = filled if other is None else f("where", count, filled, other)
    return filled if filled.width == math.prod(dims) else terms.columns(filled, np.zeros(math.prod(dims)))


def _softmax(reading: Reading, logits: Term, target: End, extra: float | None) -> Term:
    terms, f = reading.terms, reading.terms.apply
    logits.is_reused = True
    peak = terms.reduce("max", logits, target)
    peak = peak if extra is None else f("greater_of", peak, extra)
    powers = f("exp", f("sub", logits, terms.gather(peak, target)))
    total = terms.reduce("sum", powers, target)
    total = total if extra is None else f("add", total, f("exp", f("sub", extra, peak)))
    weights = f("mul", powers, terms.gather(f("div", 1, total), target))
    # To compute them again, a later program would read a rounded peak, which no longer matches the total.
    if terms.type in HALF:
        weights.cost = math.inf
    return weights
