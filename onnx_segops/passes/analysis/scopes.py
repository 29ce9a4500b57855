"""Where nodes stand, and so which tensors each of them can read."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from typing import Generic, TypeVar

import onnx_ir as ir

from onnx_segops.passes.analysis.nodes import is_gone, subgraphs

Item = TypeVar("Item")


class Scopes:
    """The order and the nesting of the nodes that a model has now."""

    def __init__(self, model: ir.Model) -> None:
        self._order = {node: position for position, node in enumerate(model.graph.all_nodes())}
        self._owners = {graph: node for node in self._order for graph in subgraphs(node)}
        self._later: dict[ir.Node, int] = {}

    def covers(self, node: ir.Node) -> bool:
        """Whether the node was there from the start."""
        return node in self._order

    def add(self, nodes: Iterable[ir.Node], replaced: ir.Node) -> None:
        self._later.update(dict.fromkeys(nodes, self._order[replaced]))

    def position(self, node: ir.Node) -> int:
        """A node that was added has that of the one that it replaced."""
        return self._order[node] if node in self._order else self._later[node]

    def owner(self, graph: ir.Graph | None) -> ir.Node | None:
        return None if graph is None else self._owners.get(graph)

    def enclosing(self, node: ir.Node) -> list[ir.Node]:
        """The node and those whose subgraphs it lies in, the outermost first."""
        found = [node]
        while (owner := self.owner(found[-1].graph)) is not None:
            found.append(owner)
        return found[::-1]

    def can_read(self, reader: ir.Node, value: ir.Value) -> bool:
        """Whether the value is in scope at the node, and computed before it."""
        producer, graph = value.producer(), _home(value)
        scope = next((node for node in self.enclosing(reader) if node.graph is graph), None)
        if scope is None or graph is None:
            return False
        return producer is None or (self.covers(producer) and self._order[producer] < self._order[scope])


class ScopedIndex(Generic[Item]):
    """Finds the first tensor under a key that a node can read, in a time that depends on nesting alone.

    The outputs of each graph's nodes must be filed in the nodes' order.
    """

    def __init__(self, scopes: Scopes) -> None:
        self._scopes = scopes
        self._entries: dict[Hashable, deque[tuple[ir.Value, Item]]] = defaultdict(deque)

    def file(self, key: Hashable, value: ir.Value, item: Item) -> None:
        producer = value.producer()
        if producer is not None and not self._scopes.covers(producer):
            return
        entries = self._entries[_home(value), key]
        if producer is not None:
            entries.append((value, item))
        elif not entries or entries[0][0].producer() is not None:
            entries.appendleft((value, item))

    def first(self, key: Hashable, reader: ir.Node) -> Item | None:
        for scope in self._scopes.enclosing(reader):
            entries = self._entries.get((scope.graph, key))
            while entries and _home(entries[0][0]) is None:
                entries.popleft()
            if entries and self._scopes.can_read(scope, entries[0][0]):
                return entries[0][1]
        return None


def _home(value: ir.Value) -> ir.Graph | None:
    """None once the value's node is removed."""
    producer = value.producer()
    return value.graph if producer is None else None if is_gone(producer) else producer.graph
