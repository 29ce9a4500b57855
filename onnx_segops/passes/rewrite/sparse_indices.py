"""Last touches to what tf2onnx computes from a sparse tensor's indices and shape.

They come after the rewrites, which know these nodes as they were written.
"""

import itertools

import onnx_ir as ir

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import RESHAPES, attribute, operands, readers
from onnx_segops.passes.analysis.shapes import TO_THE_END, slices
from onnx_segops.passes.analysis.sizes import at_least_zero
from onnx_segops.passes.patterns.expressions import Pattern, anything, one_of, op, v
from onnx_segops.passes.patterns.terms import one_of_values, scalar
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


class _ColumnVector(Rewrite):
    """The column's elements are read as the vector that they were."""

    name = "column-vector"
    pattern = one_of("Reshape", "Squeeze")(op.Reshape(v.elements & op.Slice(op.Reshape(v.matrix))))
    elements: ir.Value
    matrix: ir.Value

    def replace(self) -> ir.Value:
        facts = self.facts
        only_if(facts[self.matrix].rank == 2 and facts[self.matrix].element_type in INDEX)
        only_if(facts[self.elements].rank == facts[self.node.outputs[0]].rank == 1)
        return self.op.Identity(self.elements)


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


class _SameShape(Rewrite):
    """SparseReshape works out any size of -1 in its target, even if that has the tensor's own sizes."""

    name = "same-shape"
    pattern = op.Where(op.Less(v.target, 0), op.Neg(op.Div() & scalar(1)), v.target)
    target: ir.Value

    def replace(self) -> ir.Value:
        target = self.facts[self.target]
        only_if(target.shape == (2,))
        # For a matrix, the target is its dense shape over again.
        source = self.facts.source_of(known(target.content)[0], self.node)
        earliest = self.target if source is None else source.value
        facts = "content", "shape", "element_type"
        is_same = all(getattr(self.facts[earliest], fact) == getattr(target, fact) for fact in facts)
        return self.op.Identity(earliest if is_same else self.target)


_WHOLE = one_of_values(*INDEX)
_BATCH = op.Slice(op.Cast(v.dense_shape, to=_WHOLE), 0, 1, None, None)
_WIDTH = op.Slice(op.Cast(op.Shape(v.bags, start=0, end=None), to=_WHOLE), 1, TO_THE_END, None, None)


class _SameBags(Rewrite):
    """A safe lookup's result gets the sparse tensor's leading sizes back. A matrix has only the one."""

    name = "same-bags"
    pattern = op.Reshape(v.bags, op.Cast(op.Concat(_BATCH, _WIDTH, None)))
    bags: ir.Value
    dense_shape: ir.Value

    def replace(self) -> ir.Value:
        bags, shape = self.facts[self.bags], self.facts[self.dense_shape]
        only_if(
            bags.rank == 2 and shape.shape == (2,) and bags.rows == at_least_zero(known(shape.content)[0])
        )
        return self.op.Identity(self.bags)


def finish_sparse_indices(model: ir.Model, facts: Facts) -> None:
    rounds: list[list[type[Rewrite]]] = [
        [_SameShape],
        [_SameBags, _IndexColumn, _EmptyReshape],
        [_ColumnVector],
    ]
    for rules in rounds:
        Rewriter(model, facts).sweep(rules)
