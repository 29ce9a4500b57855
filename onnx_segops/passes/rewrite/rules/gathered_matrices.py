import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.passes.patterns.expressions import op, v
from onnx_segops.passes.patterns.idioms import Lookup
from onnx_segops.passes.patterns.terms import lookup
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, known, only_if
from onnx_segops.schemas.types import FLOAT

# Smaller matrices are copied in less time than their rows are sorted.
_LEAST_ELEMENTS = 512
# Each matrix that is used costs a call of its own, which many of them would not repay.
_MOST_MATRICES = 4096


class GatheredMatrices(Rewrite):
    """Rows that each meet a matrix gathered for them are sorted by matrix, multiplied, and put back."""

    name = "gathered-matrices"
    stage = Stage.GATHERS
    since_version = 2
    pattern = op.MatMul(v.rows, lookup(v.right)) | op.MatMul(lookup(v.left), v.rows)
    rows: ir.Value
    left: Lookup | None = None
    right: Lookup | None = None

    def check(self) -> None:
        self.matrices = known(self.left or self.right)
        rows, table = self.facts[self.rows], known(self.facts[self.matrices.table].shape)
        only_if(rows.element_type in FLOAT and rows.rank == len(table) == 3)
        self.sizes = [size for size in table if isinstance(size, int)]
        only_if(len(self.sizes) == 3 and 0 < self.sizes[0] <= _MOST_MATRICES)
        only_if(self.sizes[1] * self.sizes[2] >= _LEAST_ELEMENTS)
        self.total = known(self.facts[self.matrices.index].size)
        vector = (self.sizes[2], 1) if self.left else (1, self.sizes[1])
        only_if(rows.shape == (self.total, *vector) and self.total != 1)

    def replace(self) -> ir.Value:
        op, (count, height, width), is_left = self.op, self.sizes, self.left is not None
        given = op.Cast(self.vector(self.matrices.index), to=TensorProto.INT64)
        lengths = op.ScatterReduce(op.Expand(1, op.Shape(given)), given, count, wrap_negative=1)
        total = op.Size(given)
        step = op.Add(total, 1)
        # Merging by distinct keys sorts the rows. Mod counts a negative index from the end.
        keys = op.Add(op.Mul(op.Mod(given, count), step), op.Range(0, total, 1))
        keys, rows = op.several("MergeSelectedRows", 2, keys, op.Flatten(self.rows))
        products = op.SegmentMatMul(
            rows, lengths, self.matrices.table, transposed_weights=1 if is_left else None
        )
        result = op.ScatterReduce(products, op.Mod(keys, step), total)
        return op.Reshape(result, [-1, height, 1] if is_left else [-1, 1, width])
