import onnx_ir as ir

from onnx_segops.passes.analysis.sizes import Size
from onnx_segops.passes.patterns.expressions import op, v
from onnx_segops.passes.patterns.terms import output, row_count, scalar
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, only_if
from onnx_segops.passes.rewrite.rules._writing import counted, ones_like

_UNIQUE = op.Unique(v.ids, axis=None)
_DISTINCT = output(0, _UNIQUE)
_ABOVE, _BELOW = op.Less(-1, _DISTINCT), op.Less(_DISTINCT, scalar(v.count))
_INSIDE = op.And(_ABOVE, _BELOW) | op.And(_BELOW, _ABOVE)
_COUNTS = op.Compress(output(3, _UNIQUE), _INSIDE).named("counts")


class Bincount(Rewrite):
    """tf2onnx's bincount puts Unique's counts at the ids that are in range: a scattered sum of ones."""

    name = "bincount"
    stage = Stage.SCATTERS
    pattern = op.ScatterElements(
        v.zeros & row_count(v.count), op.Compress(_DISTINCT, _INSIDE), _COUNTS | 1, reduction="none"
    )
    zeros: ir.Value
    ids: ir.Value
    count: Size
    counts: ir.Node | None = None

    def check(self) -> None:
        zeros, ids = self.facts[self.zeros], self.facts[self.ids]
        only_if(zeros.fill == 0 and zeros.rank == 1)
        only_if(zeros.element_type == ids.element_type == ir.DataType.INT64)

    def replace(self) -> ir.Value:
        """The ids that are out of range go to one more segment."""
        op, ids, count = self.op, self.vector(self.ids), self.size(self.count)
        index = op.Where(op.And(op.Less(-1, ids), op.Less(ids, count)), ids, count)
        reduction = "max" if self.counts is None else "sum"
        totals = counted(op.ScatterReduce(ones_like(self, ids), index, op.Add(count, 1), reduction=reduction))
        return op.Slice(totals, [0], [-1])
