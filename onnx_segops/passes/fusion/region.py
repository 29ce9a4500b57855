"""Chooses the nodes of one graph that become programs.

Scatters that share an index seed the region, with the gathers that lead to them. It takes in whatever works
row by row on their results, and then whatever only it reads.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable

import onnx_ir as ir

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import attribute, kind, reads
from onnx_segops.passes.analysis.sizes import Size, broadcast, broadcast_parts
from onnx_segops.passes.fusion import operators, scatters
from onnx_segops.passes.fusion.edges import Edges, End, Index, Indices
from onnx_segops.passes.fusion.reading import Reading, row_dims
from onnx_segops.passes.fusion.scatters import Scatter
from onnx_segops.passes.fusion.terms import Obstacle, Term, Terms
from onnx_segops.passes.patterns import idioms
from onnx_segops.passes.patterns.idioms import Lookup
from onnx_segops.schemas.types import FLOAT

MEASURES = ("Shape", "Size")
# Grouping fewer constant edges in advance saves nothing.
_FEWEST_CONSTANT = 256


class Region:
    """``members`` are the chosen nodes, of which those ``downstream`` follow from a gather or a scatter.
    ``obstacles`` has the reason for others that were tried, and ``rows_read`` the tensors whose rows each
    takes.

    ``heading`` gives the edges of the scatter that a node's rows end in. ``readers`` lists the nodes that
    read the elements of a tensor or of its copies, and None for the graph's outputs.
    """

    def __init__(self, graph: ir.Graph, facts: Facts, opset: int, excluded: Collection[Hashable]) -> None:
        self.graph, self.facts, self.opset = graph, facts, opset
        self.indices = Indices(facts)
        self.members: set[ir.Node] = set()
        self.downstream: set[ir.Node] = set()
        self.obstacles: dict[ir.Node, str] = {}
        self.scatters: dict[ir.Node, Scatter] = {}
        self.gathers: dict[ir.Node, Lookup] = {}
        self.heading: dict[ir.Node, Edges] = {}
        self.edges: dict[Hashable, Edges] = {}
        self.readers: dict[ir.Value, list[ir.Node | None]] = defaultdict(list)
        self.rows_read: dict[ir.Node, set[ir.Value]] = {}
        self._nodes = [node for node in graph if any(facts.same(value) is value for value in node.outputs)]
        self._find_scatters(excluded)
        if self.scatters:
            self._follow_edges_back()
            self._keep_worthwhile()
        if self.scatters:
            self._find_readers()
            self._drop_early_gathers()
            self._grow_forwards()
            self._grow_backwards()

    def _find_scatters(self, excluded: Collection[Hashable]) -> None:
        facts = self.facts
        for node in self._nodes:
            if (scatter := scatters.scatter_of(facts, node)) is None or (
                size := facts[scatter.index].size
            ) is None:
                continue
            initial, count = scatter.given.get("initial"), scatter.given["num_segments"]
            stated = facts[initial].rows if initial else facts[count].scalar if count else None
            if stated is None and (initial or count or scatter.is_softmax):
                continue
            if initial and count and not facts.declared.are_named_alike(facts[count].scalar, stated):
                continue  # The scatter checks that they agree.
            wraps, drops = (
                bool(attribute(scatter.node, name, 0)) for name in ("wrap_negative", "drop_negative")
            )
            index = self.indices.read(scatter.index)
            if (key := (index, stated, wraps and drops, drops)) in excluded:
                continue
            if initial and stated is not None and (source := facts.source_of(stated, node)):
                initial = source.value if source.is_axis and source.position == 0 else initial
            name = node.name or node.outputs[0].name or ""
            first = Edges(
                name, index, scatter.index, initial or count, initial is not None, wraps, drops, size
            )
            edges = self.heading[node] = self.edges.setdefault(key, first)
            edges.wraps &= wraps  # What one scatter refuses, the model does.
            self.scatters[node] = scatter
            # The scatter checks that these are equal, which tf2onnx's names for them do not show.
            lengths = [facts[value].rows for value in scatter.per_edge]
            for length in lengths:
                if length is not None and not facts.declared.are_named_alike(length, edges.size):
                    (edges.size,) = broadcast((edges.size,), (length,))
            if not scatter.is_softmax and (rows := facts[node.outputs[0]].rows) is not None:
                edges.counts.add(rows)

    def _follow_edges_back(self) -> None:
        """A tensor that is gathered from has a row per node, wherever else it ends."""
        facts, ends = self.facts, dict[ir.Value, Edges | None]()
        for node in reversed(self._nodes):
            if (scatter := self.scatters.get(node)) is not None:
                if self.heading[node].counts:
                    for value in map(facts.same, scatter.per_edge):
                        ends.setdefault(value, self.heading[node])
                if "source" in scatter.given:
                    ends[facts.same(scatter.data)] = None
                continue
            found = [ends[value] for value in node.outputs if value in ends]
            is_float = facts[node.outputs[0]].element_type in FLOAT
            if is_float and (lookup := idioms.lookup(facts, node.outputs[0])):
                ends[lookup.table] = None
                if found and found[0] and _is_part(facts, facts[lookup.index].size, found[0].size):
                    self.gathers[node], self.heading[node] = lookup, found[0]
            elif found and kind(node) not in MEASURES:
                edges = None if None in found else found[0]
                if edges is not None and _is_part(facts, facts[node.outputs[0]].rows, edges.size):
                    self.heading[node] = edges
                for value in map(facts.same, reads(node)):
                    ends[value] = edges and ends.get(value, edges)

    def _keep_worthwhile(self) -> None:
        """One scatter with nothing to take in stays what it is, in version 1. So do any number of them
        over single columns, which need no grouping, or over stored tables, which may yet be quantized.
        """
        wide = [
            node
            for node, scatter in self.scatters.items()
            if not _is_one_column(self.facts, scatter.data) and not _is_lookup(self.facts, scatter)
        ]
        uses = Counter(self.heading[node] for node in wide)
        worthwhile = {
            edges for edges in self.edges.values() if uses[edges] > 1 or _is_costly(self.facts, edges)
        }
        worthwhile.update(self.heading[node] for node in self.gathers)
        tried = {
            n: s for n, s in self.scatters.items() if self.heading[n] in worthwhile and self.heading[n].counts
        }
        self.scatters = {node: scatter for node, scatter in tried.items() if self._try(node)}
        reduced = {self.heading[node] for node, scatter in self.scatters.items() if not scatter.is_softmax}
        self.heading = {node: edges for node, edges in self.heading.items() if edges in reduced}
        self.scatters = {node: scatter for node, scatter in self.scatters.items() if node in self.heading}
        self.gathers = {node: lookup for node, lookup in self.gathers.items() if node in self.heading}

    def _find_readers(self) -> None:
        for node in self._nodes:
            for value in () if kind(node) in MEASURES else set(map(self.facts.same, reads(node))):
                self.readers[value].append(node)
        for value in self.graph.outputs:
            self.readers[self.facts.same(value)].append(None)

    def _drop_early_gathers(self) -> None:
        """A scatter's index may follow from the gathered rows themselves, as a choice of expert does."""
        positions = dict[ir.Value, int]()  # Of the tensors that depend on a gather or a scatter.
        for position, node in enumerate(self.graph):
            if node in self.scatters or node in self.gathers or any(x in positions for x in reads(node)):
                positions |= dict.fromkeys(node.outputs, position)
        for node in list(self.gathers):
            if any(positions.get(x, -1) >= positions[node.outputs[0]] for x in self.heading[node].inputs):
                del self.gathers[node]

    def _grow_forwards(self) -> None:
        """Between two layers it ends at a large product."""
        reached = set[ir.Value]()
        for node in self._nodes:
            is_seed = node in self.scatters or node in self.gathers
            if not is_seed and reached.isdisjoint(map(self.facts.same, reads(node))):
                continue
            if (results := self._try(node)) and (is_seed or not reached.isdisjoint(self.rows_read[node])):
                self.downstream.add(node)
                reached.update(node.outputs if node in self.heading or results[0].depth == 0 else [])
        self.members |= self.downstream

    def _grow_backwards(self) -> None:
        for node in reversed(self._nodes):
            uses = [(value, reader) for value in node.outputs for reader in self.readers[value]]
            if not uses or node in self.members or node in self.gathers:
                continue
            if all(reader in self.members and value in self.rows_read[reader] for value, reader in uses):
                results = self._try(node)
                self.members.update([node] if results and results[0].depth == 0 else [])

    def _try(self, node: ir.Node) -> list[Term]:
        """Reads the node alone. A result has a depth only if it follows a large product."""
        if kind(node) in scatters.KINDS and node not in self.scatters:
            return []
        facts, terms, rows_read = self.facts, Terms(), self.rows_read.setdefault(node, set())

        def rows_of(value: ir.Value) -> Term:
            rows_read.add(facts.same(value))
            return terms.tensor(value, math.prod(row_dims(facts, value)), 0, 0)

        reading = Reading(node, facts, terms, self.opset, node in self.heading, rows_of, lambda value: 0)
        try:
            if node in self.gathers:
                return [rows_of(self.gathers[node].table)]
            if node not in self.scatters:
                return operators.read(reading)
            edges = self.heading[node]
            end = End(edges, edges.index, edges.value, 0, None, True)
            return [scatters.read(reading, self.scatters[node], end, lambda table, index: end)]
        except Obstacle as obstacle:
            self.obstacles[node] = str(obstacle)
            return []


def _is_part(facts: Facts, size: Size | None, whole: Size) -> bool:
    """Whether the size is the whole, or one of those that are broadcast to it."""
    if facts.declared.are_named_alike(size, whole):
        return True
    if size is None or isinstance(size, int) or isinstance(whole, int):
        return False
    return broadcast_parts(size) <= broadcast_parts(whole)


def _is_one_column(facts: Facts, value: ir.Value) -> bool:
    return facts[value].size == facts[value].rows


def _is_lookup(facts: Facts, scatter: Scatter) -> bool:
    return "source" in scatter.given and facts[scatter.data].constant is not None


def _is_costly(facts: Facts, edges: Edges) -> bool:
    """Whether the index alone is worth a node: its loops are edited, or it can be grouped in advance."""
    if edges.index != Index(edges.index.given):
        return True
    return (
        isinstance(edges.size, int)
        and edges.size >= _FEWEST_CONSTANT
        and edges.index.given.array(facts) is not None
    )
