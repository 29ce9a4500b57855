"""Last touches to what tf2onnx computes from a sparse tensor's indices and shape.

They come after the rewrites, which know these nodes as they were written.
"""

import itertools

import onnx_ir as ir

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import RESHAPES, attribute, operands, readers
from onnx_segops.passes.analysis.shapes import TO_THE_END, slices
from onnx_segops.passes.patterns.expressions import Pattern, anything, op, v
from onnx_segops.passes.rewrite.driver import Rewriter
from onnx_segops.passes.rewrite.rule import Rewrite, known, only_if
from onnx_segops.schemas import DOMAIN
from onnx_segops.schemas.types import INDEX

_ON_THE_WAY = (*RESHAPES, "Cast", "Identity", "Add", "Mul", "Expand", "Concat")
_MOST_READERS = 64


class _IndexColumn(Rewrite):
    """A column is every n-th element of the flattened matrix. onnxruntime copies those much faster."""

    name = "index-column"
    pattern = op.Slice(v.matrix)
    matrix: ir.Value

    def replace(self) -> ir.Value:
        facts, matrix = self.facts, self.facts[self.matrix]
        only_if(matrix.rank == 2 and matrix.element_type in INDEX)
        cuts = known(slices([facts[given] if given else None for given in self.node.inputs], 2))
        (start, end, step), width = known(cuts.get(1)), known(matrix.shape)[1]
        only_if(cuts.get(0, (0, TO_THE_END, 1)) == (0, TO_THE_END, 1))
        only_if(isinstance(start, int) and isinstance(width, int) and 0 <= start < width > 1)
        only_if((end, step) == (start + 1, 1))
        nearby = itertools.islice(readers(self.node.outputs[0], _ON_THE_WAY), _MOST_READERS)
        only_if(any(node.domain == DOMAIN for node in nearby))
        elements = self.op.Slice(self.op.Reshape(self.matrix, [-1]), [start], [TO_THE_END], [0], [width])
        return self.op.Reshape(elements, [-1, 1])


def _or_one_of(vector: Pattern) -> Pattern:
    return vector | op.Gather(vector)


_STRIDES = op.ReduceProd(op.Where(anything, 1, anything))
_SPANS = op.Pad(op.Concat(op.ReduceProd(), _STRIDES, None))


class _EmptyReshape(Rewrite):
    """SparseReshape divides by products of sizes. Those of an empty batch are 0, and nothing is divided."""

    name = "empty-reshape"
    pattern = (
        op.Neg(op.Div(op.ReduceProd(), op.ReduceProd()).named("division"))
        | op.Mod(anything, _or_one_of(_SPANS)).named("division")
        | op.Div(op.Mod(), _or_one_of(_STRIDES)).named("division")
    )
    division: ir.Node

    def replace(self) -> ir.Value:
        op, (dividend, divisor) = self.op, operands(self.division)
        only_if(
            self.facts[divisor].element_type == ir.DataType.INT64 and not attribute(self.division, "fmod")
        )
        result = op.call(self.division.op_type, dividend, op.Where(op.Equal(divisor, 0), 1, divisor))
        return result if self.division is self.node else op.Neg(result)


def finish_sparse_indices(model: ir.Model, facts: Facts) -> None:
    Rewriter(model, facts).sweep([_IndexColumn, _EmptyReshape])
