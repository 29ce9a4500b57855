import math

import numpy as np
import onnx_ir as ir

from onnx_segops.passes.analysis.nodes import attribute, kind, operands, readers
from onnx_segops.passes.analysis.origin import Converter
from onnx_segops.passes.patterns import scatters
from onnx_segops.passes.patterns.expressions import one_of, op, v
from onnx_segops.passes.patterns.scatters import Scatter
from onnx_segops.passes.patterns.terms import fill
from onnx_segops.passes.rewrite.hazard import EXPORT_AGAIN, Hazard
from onnx_segops.passes.rewrite.hazards._writing import filled, scatter_like
from onnx_segops.passes.rewrite.rule import only_if, require
from onnx_segops.schemas.types import DTYPES, FLOAT, NUMBER

_SCATTER = one_of("ScatterElements", "ScatterND")
_ZEROS = v.zeros & fill(0)


class ClampedExtreme(Hazard):
    """A maximum or minimum in which the zeros that it starts from take part.

    For the legacy exporter, PyTorch Geometric first scatters the least of all values. That is meant to
    displace the zeros, and does not. Without that step, the clamp may be meant.
    """

    name = "clamped-at-zero"
    pattern = _SCATTER(op.ScatterElements(_ZEROS, v.index).named("first"), v.index, v.updates) | _SCATTER(
        _ZEROS, v.index, v.updates
    )
    change = "Only an empty segment now gives 0"
    first: ir.Node | None = None
    zeros: ir.Value
    index: ir.Value
    updates: ir.Value

    def check(self) -> None:
        facts, self.reduction = self.facts, scatters.reduction_of(self.node)
        only_if(self.reduction in ("max", "min") and facts[self.updates].fill is None)
        only_if(self.reduction == "min" or not facts.made_by(self.updates, "Relu", "Exp", "Abs", "Sigmoid"))
        spread = facts.made_by(self.updates, "Expand")
        only_if(spread is None or facts[operands(spread)[0]].size != 1)
        converter, self.is_softmax = self.origin.converter, False
        self.is_unmeant = self.first is not None and converter in Converter.TORCH
        if self.first is not None:
            only_if(attribute(self.first, "axis", 0) == attribute(self.node, "axis", 0))
            only_if(scatters.bounded_by_extreme(facts, self._as_rows(self.first), self._as_rows(self.node)))
            after = readers(self.node.outputs[0], ("Identity", "Gather"))
            self.is_softmax = any(
                kind(node) == "Sub" and any(kind(last) == "Exp" for last in node.outputs[0].consumers())
                for node in after
            )
        self.kind = "wrong" if self.is_unmeant and not self.is_softmax else "risk"
        if self.is_unmeant:
            self.advice = f"Use the dynamo exporter, or {EXPORT_AGAIN}"
        elif converter in Converter.TORCH:
            self.advice = "If that is not meant, use include_self=False"

    def _as_rows(self, node: ir.Node) -> Scatter:
        """As if along rows, which is all the same to a comparison of two."""
        return Scatter(node, operands(node)[2], self.index, 0, scatters.reduction_of(node), None)

    def effect(self) -> str:
        sign = "negative" if self.reduction == "max" else "positive"
        effect = f"{self.reduction} is clamped at zero: a segment of {sign} values gives 0"
        return f"{effect}, so a softmax over values far below zero underflows" if self.is_softmax else effect

    def replace(self) -> ir.Value:
        require(self.is_unmeant, "the clamp may be meant")
        own = self.facts[self.zeros].element_type
        require(own in NUMBER, "its data are not known to be of a usual number type")
        limits = (
            (-math.inf, math.inf) if own in FLOAT else (np.iinfo(DTYPES[own]).min, np.iinfo(DTYPES[own]).max)
        )
        neutral = filled(self, limits[self.reduction == "min"], own, self.op.Shape(self.updates))
        start = scatter_like(self, self.node, "none", self.zeros, self.index, neutral)
        return scatter_like(self, self.node, self.reduction, start, self.index, self.updates)
