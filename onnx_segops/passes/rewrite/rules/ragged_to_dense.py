import numpy as np
import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.graph.assumptions import assume
from onnx_segops.passes.analysis.nodes import operands
from onnx_segops.passes.analysis.shapes import TO_THE_END
from onnx_segops.passes.analysis.sizes import Size
from onnx_segops.passes.patterns import places
from onnx_segops.passes.patterns.expressions import v
from onnx_segops.passes.patterns.places import Level, Padding
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, require
from onnx_segops.passes.rewrite.rules._writing import as_int64, at_most, counted, ones_like
from onnx_segops.schemas.types import ANY


class RaggedToDense(Rewrite):
    """Scattering each value of a ragged tensor to its place in a padded batch is a PackSegments per level."""

    name = "ragged-to-dense"
    stage = Stage.RAGGED
    pattern = places.OUTLINE.read(places.padding, v.found) | places.OUTLINE
    found: Padding

    def check(self) -> None:
        require(
            hasattr(self, "found"),
            "it fills a padded batch, but the places and ranks are not known to be a ragged tensor's",
        )
        facts, found = self.facts, self.found
        spread = facts.made_by(found.blank, "Expand")
        self.default = operands(spread)[0] if spread else None
        rank = facts[self.default].rank if self.default else None
        require(
            facts[found.blank].fill is not None
            or (rank is not None and rank < (facts[found.values].rank or 0)),
            "its padding may differ from place to place",
        )

    def replace(self) -> ir.Value:
        facts, op, values = self.facts, self.op, self.found.values
        fill, is_plain = facts[self.found.blank].fill, facts[values].element_type in ANY
        if is_plain and fill is not None:
            return self._packed(values, self.scalar(fill, values))
        if is_plain and self.default is not None and facts[self.default].size == 1:
            return self._packed(values, op.Reshape(self.default, np.zeros(0, np.int64)))
        # Text, or a whole row of padding: the rows' numbers are packed, and -1 reads that row.
        require(self.default is not None, "PackSegments does not take its type")
        shape = op.Shape(values)
        row = op.Expand(self.default, op.Concat([1], op.Slice(shape, [1], [TO_THE_END]), axis=0))
        numbers = self._packed(op.Range(0, op.Gather(shape, 0), 1), op.constant(-1))
        return op.Gather(op.Concat(values, row, axis=0), numbers)

    def _packed(self, rows: ir.Value, padding: ir.Value | None) -> ir.Value:
        op, found = self.op, self.found
        for depth, level in reversed(list(enumerate(found.levels))):
            width, (segments, encoding) = found.sizes[depth + 1], self._segments(depth, level)
            options: dict[str, object] = {"encoding": encoding}
            if isinstance(width, int):
                options |= {"max_length": width, "on_overflow": "truncate" if found.crops else "error"}
            rows = op.PackSegments(segments, rows, padding, **options)
            if not isinstance(width, int) and not places.is_longest(self.facts, width, level, self.node):
                rows = self._with_width(rows, width, padding)
        return rows

    def _segments(self, depth: int, level: Level) -> tuple[ir.Value, str]:
        """Only the outermost level can be given another number of lines than it has."""
        op, found, segments = self.op, self.found, level.segments
        lines = self.facts[found.levels[depth - 1].segments].rows if depth else found.sizes[0]
        assert lines is not None
        if not level.by_ids and (depth or lines == self.facts[segments].rows):
            return segments, "lengths"
        if level.by_ids and (depth or not found.crops):
            return counted(self._lengths(segments, self.size(lines))), "lengths"
        require(found.crops, "the padded batch is not known to have one line per length")
        lengths = self._lengths(segments, op.constant(-1)) if level.by_ids else as_int64(self, segments)
        offsets = op.CumSum(op.Concat([0], lengths, axis=0), 0)
        wanted = op.Range(0, self.size(lines + 1), 1)
        return op.Gather(offsets, at_most(self, wanted, op.Size(lengths))), "offsets"

    def _lengths(self, ids: ir.Value, count: ir.Value) -> ir.Value:
        """Counts the rows of each line. Unsorted ids would put rows into other lines, so they are refused."""
        op, place = self.op, f"{self.node.outputs[0].name}, {len(self.op.nodes)}"
        falls = op.Less(op.Slice(ids, [1], [TO_THE_END]), op.Slice(ids, [0], [-1]))
        violation = op.ReduceSum(op.Cast(falls, to=TensorProto.INT64), keepdims=0)
        passed = assume(
            op, f"the row ids '{ids.name}' do not decrease", violation, lambda text: f"{text} {place}"
        )
        return op.ScatterReduce(ones_like(self, ids), ids, op.Add(count, passed))

    def _with_width(self, packed: ir.Value, width: Size, padding: ir.Value | None) -> ir.Value:
        """Crops or pads the lines to a width that is known only when the model runs."""
        require(self.found.crops, "the padded batch is not known to be as wide as the longest line")
        op, wanted = self.op, self.shape([width])
        kept = op.Slice(packed, [0], wanted, [1])
        shape = op.Shape(kept)
        lacking = op.Sub(wanted, op.Slice(shape, [1], [2]))
        rest = op.Concat(op.Slice(shape, [0], [1]), lacking, op.Slice(shape, [2], [TO_THE_END]), axis=0)
        return op.Concat(kept, op.Expand(padding, rest), axis=1)
