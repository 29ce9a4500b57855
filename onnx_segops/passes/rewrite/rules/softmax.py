import math

import ml_dtypes
import numpy as np
import onnx_ir as ir

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import attribute, operands
from onnx_segops.passes.patterns import idioms, scatters
from onnx_segops.passes.patterns.expressions import Pattern, anything, op, v
from onnx_segops.passes.patterns.scatters import Scatter, scatter_reduce
from onnx_segops.passes.patterns.terms import fill, lookup
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, known, require
from onnx_segops.passes.rewrite.site import NearMiss
from onnx_segops.schemas.types import DTYPES


def _keeping_shape(facts: Facts, node: ir.Node) -> ir.Node | None:
    shapes = [facts[value].shape for value in operands(node) if facts[value].fill is None]
    return node if shapes == [facts[node.outputs[0]].shape] else None


def _per_row(reduced: Pattern, index: Pattern, step: str, number: Pattern) -> Pattern:
    """A scatter read back through its own index, perhaps with one step by a constant, before or after."""

    def stepped(inner: Pattern) -> Pattern:
        return getattr(op, step)(inner, fill(number)).read(_keeping_shape)

    table = reduced & scatter_reduce(index=index)
    return stepped(lookup(table=table, index=index)) | lookup(table=stepped(table) | table, index=index)


_MAXIMA = _per_row(scatter_reduce(v.peak, data=v.scores, reduction="max"), v.peak_index, "Max", v.floor)
_SUMS = _per_row(scatter_reduce(v.total, data=v.powers, reduction="sum"), v.total_index, "Add", v.epsilon)


class Softmax(Rewrite):
    """Max, subtract, exp, sum and divide over one index are a ScatterSoftmax.

    An epsilon on the sum must be lost in rounding, and the maximum must have no lower bound. PyTorch
    Geometric's bound of zero, beside an epsilon, can be reproduced.
    """

    name = "softmax"
    stage = Stage.COMBINATIONS
    pattern = (v.powers & op.Exp(v.scores - _MAXIMA | anything)) / _SUMS
    total: Scatter
    peak: Scatter
    epsilon: float = 0
    floor: float = -math.inf

    def check(self) -> None:
        require(
            hasattr(self, "peak"),
            "a softmax that does not subtract each segment's maximum overflows where ours does not",
        )
        facts, peak = self.facts, self.peak
        require(
            scatters.same_segments(facts, self.total, peak) and self.total.starts_from(facts, 0),
            "the maximum and the sum are not known to cover the same rows",
        )
        limits = ml_dtypes.finfo(DTYPES[facts[peak.data].element_type])
        require(
            0 <= self.epsilon <= float(limits.eps),
            f"it adds {self.epsilon:g} to the sum, which changes the result",
        )
        start = -math.inf if peak.initial is None or not peak.include_initial else facts[peak.initial].fill
        # numpy's maximum keeps a NaN, which then passes no test.
        self.least = math.nan if start is None else float(np.maximum(start, self.floor))
        require(
            self.least <= float(limits.min) or (self.least == 0 and self.epsilon),
            "its maximum has a lower bound, so it underflows where a softmax does not",
        )

    def replace(self) -> ir.Value:
        if self.least == 0:
            return self._with_extra_rows(math.log(self.epsilon))
        op, peak = self.op, self.peak
        given = scatters.inputs_by_name(peak.node)
        is_stretched = idioms.elements(self.facts, known(given["index"])) is not peak.index
        index = self.vector(peak.index, self.facts[peak.data].rows if is_stretched else None)
        count = self.size(peak.count) if given["num_segments"] or given["initial"] else None
        result = op.ScatterSoftmax(
            peak.data, index, count, wrap_negative=attribute(peak.node, "wrap_negative")
        )
        if self.least == -math.inf or not self.epsilon:
            return result
        # A segment that is all -inf gives 0 / epsilon here, where a softmax gives NaN.
        masked = op.Equal(peak.data, self.scalar(-math.inf, peak.data))
        return op.Where(masked, self.scalar(0, peak.data), result)

    def _with_extra_rows(self, logit: float) -> ir.Value:
        """With maxima clamped at zero, the epsilon outweighs a segment of very negative values.

        It then acts as one more row, of value log(epsilon). In other segments that row is lost in rounding.
        """
        op, peak, shape = self.op, self.peak, self.facts[self.peak.data].shape
        if not shape:
            raise NearMiss("the rank of its input is not known")
        count = self.size(peak.count)
        rows = op.Expand(self.scalar(logit, peak.data), self.shape([peak.count, *shape[1:]]))
        segments = op.Cast(op.Range(0, count, 1), to=self.facts[peak.index].element_type)
        index = op.Concat(self.vector(peak.index, shape[0]), segments, axis=0)
        padded = op.ScatterSoftmax(op.Concat(peak.data, rows, axis=0), index, count, wrap_negative=1)
        return op.Slice(padded, [0], self.shape(shape[:1]))
