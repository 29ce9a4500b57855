"""Reads a region's nodes as terms, in order, and finds the terms that the rest of the graph needs."""

import math
from collections.abc import Callable, Hashable, Iterator
from functools import partial

import onnx_ir as ir

from onnx_segops.graph.assumptions import held_back
from onnx_segops.graph.builder import Builder
from onnx_segops.passes.analysis.nodes import attribute, kind, reads
from onnx_segops.passes.fusion import operators, scatters
from onnx_segops.passes.fusion.algebra import Algebra
from onnx_segops.passes.fusion.edges import Edges, End
from onnx_segops.passes.fusion.reading import Reading, row_dims
from onnx_segops.passes.fusion.region import MEASURES, Region
from onnx_segops.passes.fusion.terms import Term
from onnx_segops.passes.patterns.scatters import before_stretching
from onnx_segops.passes.rewrite.site import NearMiss, Site

# These cost less on a tile of edges than a new table does.
_CHEAP = ("Add", "Sub", "Mul", "Neg", "Abs", "Relu", "LeakyRelu", "Max", "Min", "Clip")
_PRODUCTS = ("Gemm", "MatMul")


class Translation:
    """``results`` has the term of each tensor that is to be replaced, and ``kept`` the nodes that stay."""

    def __init__(self, region: Region, op: Builder) -> None:
        self._region, self._facts, self._op = region, region.facts, op
        self.terms = Algebra()
        self._terms: dict[ir.Value, Term] = {}
        self._depths: dict[ir.Value, int] = {}
        self._ends: dict[Hashable, End] = {}
        for node in region.graph:
            self._visit(node)
        self.results: dict[ir.Value, Term] = {}
        self.kept: set[ir.Node] = set()
        self._find_results()

    def _visit(self, node: ir.Node) -> None:
        region = self._region
        if node in region.members:
            for value, term in zip(node.outputs, self._read(node), strict=False):
                term.is_reused |= len(region.readers[value]) > 1
                self._terms[value] = term
        depth = max(map(self._depth_of, reads(node)), default=0)
        for value in node.outputs:
            found = self._terms.get(self._facts.same(value))
            is_made = self._facts.same(value).producer() in region.downstream
            self._depths[value] = max(depth, found.depth + 1) if found and is_made else depth

    def _read(self, node: ir.Node) -> list[Term]:
        region, terms = self._region, self.terms
        if node in region.gathers:
            lookup = region.gathers[node]
            terms.type = self._facts[lookup.table].element_type
            return [terms.gather(self._rows_of(lookup.table), self._end(node, lookup.table, lookup.index))]
        if node in region.scatters:
            scatter, target = region.scatters[node], self._target(region.heading[node])
            wraps = bool(attribute(scatter.node, "wrap_negative", 0))
            reading = self._reading(node, self._rows_of)
            return [scatters.read(reading, scatter, target, partial(self._end, node, wraps=wraps))]
        reading = self._reading(node, self._rows_of)
        found = self._in_tables(node) or operators.read(reading)
        # A program cannot stretch one segment to many rows, so the node stays.
        is_per_segment = found[0].place is not None and not found[0].place.is_per_edge
        return [] if reading.may_stretch and is_per_segment else found

    def _in_tables(self, node: ir.Node) -> list[Term]:
        """A node that reads rows of one end alone may work on their tables instead."""
        given = [self._rows_of(value) for value in self._region.rows_read[node]]
        ends = {term.detail if term.name == "gather" else None for term in given}
        if len(ends) != 1 or (end := ends.pop()) is None or not end.has_fewer_rows or kind(node) in _PRODUCTS:
            return []
        width = sum(math.prod(row_dims(self._facts, value)) for value in node.outputs)
        is_cheap = kind(node) in _CHEAP and [term.operands[0].name for term in given] == ["tensor"]
        adds_reads = any(term.is_reused for term in given) or width > sum(term.width for term in given)
        if kind(node) == "Concat" or (not end.is_target and (is_cheap or adds_reads)):
            return []
        tables = operators.read(self._reading(node, lambda value: self._rows_of(value).operands[0]))
        return [self.terms.gather(table, end) for table in tables]

    def _reading(self, node: ir.Node, rows_of: Callable[[ir.Value], Term]) -> Reading:
        region = self._region
        return Reading(
            node, self._facts, self.terms, region.opset, node in region.heading, rows_of, self._depth_of
        )

    def _rows_of(self, value: ir.Value) -> Term:
        value, facts = self._facts.same(value), self._facts
        if value in self._terms:
            return self._terms[value]
        return self.terms.tensor(
            value, math.prod(row_dims(facts, value)), facts[value].rows or 0, self._depth_of(value)
        )

    def _depth_of(self, value: ir.Value) -> int:
        """How many programs must run, one after the other, before a node outside them can read the tensor."""
        return self._depths.get(value, 0)

    def _target(self, edges: Edges) -> End:
        if edges not in self._ends:
            edges.depth, rows = (
                max(map(self._depth_of, edges.inputs)),
                min(edges.counts, key=self._facts.order_seen),
            )
            self._ends[edges] = End(edges, edges.index, edges.value, rows, None, True, depth=edges.depth)
        return self._ends[edges]

    def _end(self, node: ir.Node, table: ir.Value, index: ir.Value, wraps: bool = True) -> End:
        facts, edges = self._facts, self._region.heading[node]
        rows, target = facts[table].rows or 0, self._target(edges)
        read, own = (
            self._region.indices.read(before_stretching(facts, value)) for value in (index, edges.value)
        )
        if read == own and rows in edges.counts:
            return target
        if (key := (edges, read, rows, wraps)) not in self._ends:
            first = len(self._op.nodes)
            try:
                count = Site(node, facts, self._op).size(rows)
            except NearMiss:
                count = self._op.Gather(self._op.Shape(table), 0)
            given = [index, *(value for made in self._op.nodes[first:] for value in reads(made))]
            depth = max(target.depth, *map(self._depth_of, given))
            self._ends[key] = End(edges, read, index, rows, count, False, wraps, depth)
        return self._ends[key]

    def _find_results(self) -> None:
        """From the outputs back. A tensor whose shape alone is read is not computed for that."""
        facts, graph = self._facts, self._region.graph
        needed, seen = set(graph.outputs), set[Term]()
        for node in reversed(graph):
            wanted = [value for value in node.outputs if value in needed]
            found = {value: self._terms.get(facts.same(value)) for value in wanted}
            if wanted and all(term and self._replaces(term, value) for value, term in found.items()):
                self.results |= {value: term for value, term in found.items() if term}
                needed.update(value for term in found.values() for value in self._inputs(term, seen))
            elif wanted or kind(node) in ("", "Fetch") or held_back(node):
                self.kept.add(node)
                needed.update(() if kind(node) in MEASURES else reads(node))

    def _inputs(self, term: Term | None, seen: set[Term]) -> Iterator[ir.Value]:
        """The tensors that a term reads, unless by way of those ``seen``."""
        stack = [] if term is None else [term]
        while stack:
            if (term := stack.pop()) in seen:
                continue
            seen.add(term)
            stack += term.operands
            if term.name in ("tensor", "shared"):
                yield term.detail if term.name == "tensor" else term.detail[0]
            elif isinstance(end := term.detail, End):
                yield from (end.value, *end.edges.inputs)

    def _replaces(self, term: Term, value: ir.Value) -> bool:
        """Rows that are only copied stay with their nodes, as do those that may be fewer than the edges."""
        if term.name == "columns" and term.operands[0].name == "gather":
            term = term.operands[0]
        if term.name == "tensor" or (term.name == "gather" and term.operands[0].name == "tensor"):
            return False
        rows = self._facts[value].rows
        if term.place is None or not term.place.is_per_edge:
            return self._facts.same(value).producer() in self._region.downstream
        return self._facts.declared.are_named_alike(rows, term.place.edges.size)
