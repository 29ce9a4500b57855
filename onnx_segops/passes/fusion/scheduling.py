"""Divides terms into programs, and decides which of them are written to memory.

Terms of one depth on the same edges share a program, and so do those of one depth that need no edges. One
program then never waits for itself.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from onnx_segops.passes.fusion.edges import Edges, End
from onnx_segops.passes.fusion.terms import Place, Term
from onnx_segops.schemas.program import MOST_INSTRUCTIONS, REDUCTIONS

# A term, and whether a program has it per edge.
Value = tuple[Term, bool]


@dataclass(eq=False)
class Unit:
    """One node. It has the values that are ``used``, of which it loads those that are not ``computed``."""

    edges: Edges | None
    type: int
    computed: set[Value] = field(default_factory=set)
    used: set[Value] = field(default_factory=set)
    outputs: list[Value] = field(default_factory=list)

    @property
    def is_full(self) -> bool:
        return len(self.used) + len(self.outputs) > MOST_INSTRUCTIONS - 8

    @property
    def sources(self) -> list[End]:
        gathers = sorted((term for term, _ in self.computed if term.name == "gather"), key=lambda t: t.number)
        return list(dict.fromkeys(term.detail for term in gathers if not term.detail.is_target))

    def can_compute(self, term: Term, is_per_edge: bool) -> bool:
        is_in_place = term.place is None or (
            self.edges is not None and term.place == Place(self.edges, is_per_edge)
        )
        return is_in_place and term.type == self.type and not (self.is_full or term.is_large_product)


def schedule(terms: list[Term], results: Iterable[Term]) -> list[Unit]:
    """From the results back, so that a term's readers are known when its own place is chosen."""
    units: list[Unit] = []
    newest: dict[Hashable, Unit] = {}
    readers: dict[Term, dict[tuple[Unit, bool], None]] = defaultdict(dict)
    written = set(results)

    def compute(term: Term, unit: Unit, is_per_edge: bool) -> None:
        unit.computed.add((term, is_per_edge))
        unit.used.add((term, is_per_edge))
        if term.is_large_product or (term.name == "gather" and not term.detail.is_target):
            written.add(term.operands[0])
            return
        level = term.name in REDUCTIONS or (is_per_edge and term.name != "gather")
        for operand in term.operands:
            unit.used.add((operand, level and not operand.is_shared))
            readers[operand][unit, level] = None

    for term in reversed(terms):
        if not term.operands and term.name != "count":
            continue
        wanting = list(readers.pop(term, ()))
        is_per_edge = term.place is not None and term.place.is_per_edge
        is_cheap = term.cost <= 4 * term.width + 12 and (is_per_edge or term not in written)
        if is_cheap or (len(wanting) == 1 and term not in written):
            for unit, level in [reader for reader in wanting if reader[0].can_compute(term, reader[1])]:
                if unit.can_compute(term, level):
                    compute(term, unit, level)
                    wanting.remove((unit, level))
        if not wanting and term not in written:
            continue
        edges = term.place and term.place.edges
        key = term if term.is_large_product else (edges or term.rows, term.depth, term.type)
        if key not in newest or newest[key].is_full:
            units.append(Unit(edges, term.type))
            newest[key] = units[-1]
        compute(term, newest[key], is_per_edge)
        if term in written or wanting != [(newest[key], is_per_edge)]:
            newest[key].outputs.append((term, is_per_edge))
    return units[::-1]
