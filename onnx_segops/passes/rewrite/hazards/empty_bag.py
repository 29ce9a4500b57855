import math
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from onnx_segops.passes.analysis.nodes import operands
from onnx_segops.passes.analysis.origin import Converter
from onnx_segops.passes.patterns import bags, idioms, loops
from onnx_segops.passes.patterns.bags import Bags
from onnx_segops.passes.patterns.expressions import op, v
from onnx_segops.passes.rewrite.hazard import EXPORT_AGAIN, Hazard
from onnx_segops.passes.rewrite.rule import Mismatch, only_if, require
from onnx_segops.passes.rewrite.rules.bag_loop import BagLoop
from onnx_segops.passes.rewrite.site import NearMiss


class EmptyBag(Hazard):
    """A Loop takes the maximum or minimum of a bag that may be empty. torch's EmbeddingBag gives 0 there."""

    name = "empty-bag"
    pattern = (op.Loop() | op.ConcatFromSequence(op.Loop())).read(loops.iterations).read(bags.bags, v.found)
    change = "It now gives 0"
    found: Bags

    def check(self) -> None:
        bag = self.found.usual
        only_if(math.isinf(bag.empty) and self._may_be_empty())
        if self.origin.converter is Converter.LEGACY and bag.reduction == "max" and bag.table is not None:
            self.advice = f"Use the dynamo exporter, or {EXPORT_AGAIN}"
        else:
            self.kind = "risk"

    def _may_be_empty(self) -> bool:
        facts, bounds = self.facts, self.found.bounds
        joined = facts.made_by(bounds, "Concat")
        parts = operands(joined) if joined else [bounds]
        if len(parts) <= 2 and facts.made_by(idioms.elements(facts, parts[0]), "Range"):  # A matrix of ids.
            return False
        known = [facts[part].integers for part in parts]
        if any(part is None for part in known):
            return True
        rows, ends = (
            facts[self.found.usual.rows].rows,
            np.concatenate([part for part in known if part is not None]),
        )
        return bool((np.diff(np.minimum(ends, rows) if isinstance(rows, int) else ends) <= 0).any())

    def effect(self) -> str:
        effect = f"an empty bag gives {self.found.usual.empty}"
        return f"{effect}, where torch gives 0" if self.kind == "wrong" else effect

    def replace(self) -> ir.Value:
        require(self.kind == "wrong", "that may be meant")
        loop, found = BagLoop(self.node, self.facts, self.op), self.found
        loop.found = replace(found, usual=replace(found.usual, empty=0), last=replace(found.last, empty=0))
        try:
            loop.check()
        except Mismatch:
            raise NearMiss("the loop has other results") from None
        return loop.replace()
