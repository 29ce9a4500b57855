import math

import ml_dtypes
import onnx_ir as ir

from onnx_segops.passes.analysis.nodes import operands
from onnx_segops.passes.analysis.sizes import product
from onnx_segops.passes.patterns import idioms, scatters
from onnx_segops.passes.patterns.expressions import one_of, v
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, known, only_if, require
from onnx_segops.passes.rewrite.rules._writing import counted, empty_input
from onnx_segops.schemas.types import DTYPES, FLOAT, NUMBER, type_name

_OPPOSITE = {"max": "min", "min": "max"}


class ScatterRows(Rewrite):
    """A ScatterElements or ScatterND that reduces whole rows of numbers is a ScatterReduce."""

    name = "scatter"
    stage = Stage.SCATTERS
    pattern = one_of("ScatterElements", "ScatterND")(v.base, v.index)
    base: ir.Value
    index: ir.Value

    def check(self) -> None:
        only_if(scatters.reduction_of(self.node) != "none")
        why_not = scatters.why_not_rows(self.facts, self.node)
        require(why_not is None, why_not or "")
        self.found, self.type = (
            known(scatters.read(self.facts, self.node)),
            self.facts[self.base].element_type,
        )
        require(self.type in NUMBER, f"ScatterReduce does not take {type_name(self.type)}")

    def replace(self) -> ir.Value:
        op, reduction = self.op, self.found.reduction
        base, include, bound = self._starting_point(self.facts.same(self.base))
        (data, index), fill = self._rows(), self.facts[base].fill
        options = {"reduction": reduction, "wrap_negative": 1}
        if fill is None or (include and fill != self._neutral()):
            result = op.ScatterReduce(
                data, index, None, base, **options, include_initial=None if include else 0
            )
        else:
            empty = empty_input(self, fill, reduction, base)
            result = counted(
                op.ScatterReduce(data, index, self.size(self.found.count), None, empty, **options)
            )
        if bound is None:
            return result
        # The segments started from the last finite number, which infinite data does not get past.
        limit = self.scalar(bound, base)
        if fill is None or math.isinf(fill):
            limit = op.call(_OPPOSITE[reduction].title(), base, limit)
        return op.call(reduction.title(), result, limit)

    def _starting_point(self, base: ir.Value) -> tuple[ir.Value, bool, float | None]:
        """The rows that the reduction starts from, whether they take part, and a bound on the results.

        ``include_self=False`` is exported as two steps, of which the first resets the rows that are hit.
        """
        facts, found, first = self.facts, self.found, scatters.scatter(self.facts, base)
        if first is None or first.initial is None or first.node.op_type == "GatherScatterReduce":
            return base, True, None
        if not (first.include_initial and scatters.same_segments(facts, first, found)):
            return base, True, None
        if scatters.bounded_by_extreme(facts, first, found):
            return first.initial, True, None
        reset = facts[first.data].fill
        if reset is None or first.reduction not in ("none", _OPPOSITE.get(found.reduction)):
            return base, True, None
        if reset == self._neutral():
            return first.initial, False, None
        if self.type in FLOAT and first.reduction != "none":
            largest = float(ml_dtypes.finfo(DTYPES[self.type]).max)
            if reset == (-largest if found.reduction == "max" else largest):
                return first.initial, False, reset
        return base, True, None

    def _neutral(self) -> float:
        if (reduction := self.found.reduction) in scatters.NEUTRAL:
            return scatters.NEUTRAL[reduction]
        if self.type in FLOAT:
            return -math.inf if reduction == "max" else math.inf
        limits = ml_dtypes.iinfo(DTYPES[self.type])
        return limits.min if reduction == "max" else limits.max

    def _rows(self) -> tuple[ir.Value, ir.Value]:
        """The updates as [T, ...] and the index as [T]."""
        facts, data, index = self.facts, self.found.data, self.found.index
        base, given = facts[self.base].shape or (), facts[self.index].shape or ()
        if self.node.op_type == "ScatterND":
            if len(given) != 2:
                data = self.op.Reshape(data, self.shape([product(given), *base[1:]]), allowzero=1)
            return data, self.vector(index)
        column = idioms.constant_column(facts, index)
        if column is not None and idioms.along(facts, self.index, 0) is None:
            return data, self.op.constant(column)
        spread = facts.made_by(index, "Expand")  # In rows of one element, it is all that is left to see.
        if spread and facts.declared.are_named_alike(
            facts[source := operands(spread)[0]].size, facts[index].size
        ):
            index = idioms.elements(facts, source)
        is_whole = facts.declared.are_named_alike(facts[index].size, given[0])
        return data, self.vector(index, None if is_whole else facts[data].rows)
