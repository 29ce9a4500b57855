"""The idioms that patterns share, as terms: see ``expressions``."""

from typing import Any, NamedTuple

import onnx_ir as ir

from onnx_segops.passes.analysis.contents import CASTS
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import branch, operands
from onnx_segops.passes.patterns import idioms
from onnx_segops.passes.patterns.expressions import Pattern, anything, idiom, one_of


class Choice(NamedTuple):
    """One result of an If."""

    test: ir.Value
    then: ir.Value
    otherwise: ir.Value


def _choice(facts: Facts, value: ir.Value) -> Choice | None:
    node, result = facts.made_by(value, "If"), facts.same(value)
    if node is None:
        return None
    return Choice(operands(node)[0], branch(node, result, True), branch(node, result, False))


def output(position: int, node: Pattern) -> Pattern:
    """One of a node's several outputs."""
    return node & idiom(lambda facts, value: facts.same(value).index())(position)


def one_of_values(*values: Any) -> Pattern:
    """An attribute that has any of these values."""
    return anything.read(lambda facts, found: found if found in values else None)


def _column(facts: Facts, value: ir.Value) -> ir.Value | None:
    if (shape := facts[value].shape) is not None:
        return facts.flat(value) if shape[1:] == (1,) else None
    node = facts.made_by(value, "Unsqueeze")
    return facts.flat(value) if node is not None and facts.ints(node, 1, "axes") in ([1], [-1]) else None


choice = idiom(_choice, "If")
cast = one_of(*CASTS)
# The tensor before any reshapes, and for ``elements`` also before casts that widen integers.
flat = idiom(Facts.flat)
elements = idiom(idioms.elements)
# The one value of all elements, and the only element of an integer tensor, which may be symbolic.
fill = idiom(lambda facts, value: facts[value].fill)
scalar = idiom(lambda facts, value: facts[value].scalar)
lookup = idiom(idioms.lookup, *idioms.GATHERS)
weighted_lookup = idiom(idioms.weighted_lookup, *idioms.GATHERS)
row_count = idiom(lambda facts, value: facts[value].rows)
# The elements of a matrix with one column.
column = idiom(_column)
