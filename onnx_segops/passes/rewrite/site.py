"""What a rewrite is given: a node, the facts, and a builder that writes in the node's place."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.graph.builder import Builder
from onnx_segops.passes.analysis import sizes
from onnx_segops.passes.analysis.facts import COMPUTES, Facts, SizeSource
from onnx_segops.passes.analysis.sizes import Size


class NearMiss(Exception):
    """The node looks like a segment operation, but cannot be shown equal to one. Says why."""


@dataclass
class Site:
    """Writes only standard nodes that mean the same in every opset from 11 on."""

    node: ir.Node
    facts: Facts
    op: Builder

    def size(self, size: Size) -> ir.Value:
        """The size as a 0-D int64 tensor, read from the earliest tensor that has it."""
        if isinstance(size, int):
            return self.op.constant(size)
        if len(parts := sizes.broadcast_parts(size)) > 1:
            # The tensor that has this size is likely the large product that a rewrite does away with.
            values = [self.size(part) for part in sorted(parts, key=self.facts.order_seen)]
            result = functools.reduce(lambda a, b: self.op.Where(self.op.Equal(a, 1), b, a), values)
            self.op.nodes[-1].meta[COMPUTES] = size
            return result
        if (source := self.facts.source_of(size, self.node)) is not None:
            return self._read(source)
        addends = []
        for monomial, k in sorted(size.terms, key=lambda term: self._order_seen(term[0])):
            factors = [] if k == 1 and monomial else [self.op.constant(k)]
            for symbol, power in sorted(monomial, key=lambda item: self._order_seen([item])):
                source = self.facts.source_of(sizes.unknown(symbol.key, symbol.signed), self.node)
                if source is None:
                    raise NearMiss("one of its sizes cannot be computed at this point of the graph")
                factors += [self._read(source)] * power
            addends.append(functools.reduce(self.op.Mul, factors))
        return functools.reduce(self.op.Add, addends)

    def shape(self, dims: Sequence[Size]) -> ir.Value:
        if all(isinstance(dim, int) for dim in dims):
            return self.op.constant(list(dims))
        parts = [[dim] if isinstance(dim, int) else self.op.Reshape(self.size(dim), [1]) for dim in dims]
        return self.op.Concat(*parts, axis=0)

    def vector(self, value: ir.Value, length: Size | None = None) -> ir.Value:
        """The elements as a 1-D tensor, broadcast to ``length`` unless they are declared to be that many.

        That is no proof, so give a length only for an input whose length our operator checks.
        """
        tensor = self.facts[value]
        vector = value if tensor.rank == 1 else self.op.Reshape(value, [-1])
        if length is None or self.facts.declared.are_named_alike(length, tensor.size):
            return vector
        return self.op.Expand(vector, self.shape([length]))

    def scalar(self, number: float | None, like: ir.Value) -> ir.Value | None:
        return None if number is None else self.op.constant(number, self.facts[like].element_type)

    def _order_seen(self, factors: Iterable[tuple[sizes.Symbol, int]]) -> list[int]:
        return sorted(self.facts.order_seen(sizes.unknown(s.key, s.signed)) for s, _ in factors)

    def _read(self, source: SizeSource) -> ir.Value:
        if source.is_axis:
            return self.op.Gather(self.op.Shape(source.value), source.position)
        tensor, value = self.facts[source.value], source.value
        if tensor.rank != 0:
            value = self.op.Gather(self.vector(value), source.position)
        return (
            value if tensor.element_type == TensorProto.INT64 else self.op.Cast(value, to=TensorProto.INT64)
        )
