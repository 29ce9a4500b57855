import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.passes.analysis.sizes import product
from onnx_segops.passes.patterns import idioms, selections
from onnx_segops.passes.patterns.expressions import v
from onnx_segops.passes.patterns.selections import Selection
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, require
from onnx_segops.passes.rewrite.rules._writing import at_most
from onnx_segops.schemas.types import ANY, INDEX, type_name

_GATHER = selections.OUTLINE.read(selections.is_sequence_mask)


class SequenceMask(Rewrite):
    """Selecting the first rows of each line of a padded batch is an UnpackSegments.

    If each line repeats one row, as in ``tf.repeat``, it is a Gather by SegmentIds, without the batch.
    """

    name = "sequence-mask"
    stage = Stage.RAGGED
    pattern = _GATHER.read(selections.selection, v.found) | _GATHER
    found: Selection

    def check(self) -> None:
        require(
            hasattr(self, "found"),
            "it selects by a sequence mask, but its data is not known to have the mask's shape",
        )
        if self.found.repeated is None:
            own = self.facts[self.found.packed].element_type
            require(
                self.found.axis == 1, "its lengths have several axes, where UnpackSegments takes a vector"
            )
            require(own in ANY, f"UnpackSegments does not take {type_name(own)}")

    def replace(self) -> ir.Value:
        op, found = self.op, self.found
        if found.repeated is None:
            return op.UnpackSegments(self._clipped(), found.packed)
        ids = op.SegmentIds(self.vector(found.lengths) if found.fits else self._clipped())
        repeated, axis = self.facts[found.repeated], found.axis
        if (
            repeated.rank == 2
            and repeated.element_type in INDEX
            and idioms.counts_up(self.facts, found.repeated)
        ):
            is_wide = repeated.element_type == TensorProto.INT64
            return ids if is_wide else op.Cast(ids, to=repeated.element_type)
        rows, shape = self.facts.flat(found.repeated), repeated.shape or ()
        if self.facts[rows].shape != (product(shape[:axis]), *shape[axis + 1 :]):
            rows = op.Reshape(found.repeated, self.shape([-1, *shape[axis + 1 :]]))
        return op.Gather(rows, ids)

    def _clipped(self) -> ir.Value:
        """A mask takes any length."""
        op, lengths = self.op, self.vector(self.found.lengths)
        if self.facts[self.found.lengths].element_type != TensorProto.INT64:
            lengths = op.Cast(lengths, to=TensorProto.INT64)
        return at_most(self, op.Where(op.Less(lengths, 0), 0, lengths), self.size(self.found.width))
