import numpy as np
import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.passes.analysis.nodes import attribute
from onnx_segops.passes.analysis.shapes import TO_THE_END
from onnx_segops.passes.patterns import resizes
from onnx_segops.passes.patterns.expressions import op, v
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, known, only_if, require


class Bicubic(Rewrite):
    """A cubic Resize of an image's height and width is an Interpolate.

    The other modes stay: between convolutions, onnxruntime runs them in its blocked layout, and wins.
    """

    name = "bicubic"
    stage = Stage.GATHERS
    pattern = op.Resize(v.image, mode="cubic")
    image: ir.Value

    def check(self) -> None:
        found, image = resizes.resize(self.facts, self.node), self.facts[self.image]
        only_if(image.element_type == TensorProto.FLOAT and not (found and found.is_broken))
        require(found and image.rank == 4, "it is not known to resize just the last two of four axes")
        self.found = found = known(found)
        require(
            resizes.has_paddles_taps(self.node),
            "Interpolate has no antialias, exclude_outside or cubic_coeff_a other than -0.75",
        )
        self.positions = attribute(self.node, "coordinate_transformation_mode", "half_pixel")
        is_safe = resizes.collapses(self.facts, found) is False
        self.may_collapse = self.positions != "align_corners" and not is_safe
        require(
            self.positions in ("half_pixel", "align_corners", "pytorch_half_pixel"),
            f"Interpolate has no coordinate_transformation_mode {self.positions}",
        )
        require(
            self.positions == "half_pixel" or not self.may_collapse,
            "an axis may shrink to one element, which Interpolate would sample elsewhere",
        )

    def replace(self) -> ir.Value:
        scale, size = resizes.spatial_inputs(self.facts, self.op, self.found)
        if self.may_collapse:
            return self._through_the_centre(scale, size)
        corners = 1 if self.positions == "align_corners" else None
        return self.op.Interpolate(self.image, scale, size, mode="bicubic", align_corners=corners)

    def _through_the_centre(self, scale: ir.Value | None, size: ir.Value | None) -> ir.Value:
        """Of an axis that shrinks to one element, Interpolate samples the start, and Resize the centre.

        So that element is split into an odd number of parts, of which the middle one has the same centre.
        """
        op, image = self.op, self.image
        if scale is None:
            is_one = op.Equal(size, 1)
            parts = op.Where(is_one, 3, 1)
            size = op.Mul(size, parts)
        else:
            before = op.Cast(op.Slice(op.Shape(image), [2], [4]), to=TensorProto.FLOAT)
            is_one = op.And(op.Less(op.Mul(before, scale), np.float32(2)), op.Less(np.float32(1), before))
            # An axis must not come out at its own size, or Interpolate might just copy.
            parts = op.Where(is_one, op.Where(op.Less(scale, np.float32(0.3)), 3, 7), 1)
            scale = op.Mul(scale, op.Cast(parts, to=TensorProto.FLOAT))
        resized, middle = op.Interpolate(image, scale, size, mode="bicubic"), op.Div(parts, 2)
        return op.Slice(resized, middle, op.Where(is_one, op.Add(middle, 1), TO_THE_END), [2, 3])
