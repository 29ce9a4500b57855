"""Where paddle2onnx's Resize is not Paddle's ``interpolate``. Our Interpolate is."""

import onnx_ir as ir

from onnx_segops.passes.analysis.nodes import attribute
from onnx_segops.passes.analysis.origin import Converter
from onnx_segops.passes.patterns import resizes
from onnx_segops.passes.patterns.expressions import op, v
from onnx_segops.passes.patterns.resizes import Resize
from onnx_segops.passes.rewrite.hazard import Hazard
from onnx_segops.passes.rewrite.rule import only_if, require
from onnx_segops.passes.rewrite.site import Site

_LINEAR = {3: "linear", 4: "bilinear", 5: "trilinear"}
# Interpolate's attributes for each of Resize's modes and positions that paddle2onnx writes.
_OPTIONS: dict[tuple[str, str], dict[str, int]] = {
    ("nearest", "asymmetric"): {},
    ("linear", "half_pixel"): {},
    ("linear", "asymmetric"): {"align_mode": 1},
    ("linear", "align_corners"): {"align_corners": 1},
    ("cubic", "half_pixel"): {},
    ("cubic", "align_corners"): {"align_corners": 1},
}


def _settings(node: ir.Node) -> tuple[str, str]:
    return attribute(node, "mode", "nearest"), attribute(node, "coordinate_transformation_mode", "half_pixel")


def _interpolated(site: Site, found: Resize) -> ir.Value:
    (mode, positions), rank = _settings(site.node), site.facts[found.image].rank
    require(
        (mode, positions) in _OPTIONS and resizes.has_paddles_taps(site.node),
        f"Interpolate has no such {mode} resizing with {positions}",
    )
    require(mode != "linear" or rank in _LINEAR, "the rank of its input is not known")
    name = _LINEAR[rank or 0] if mode == "linear" else "bicubic" if mode == "cubic" else mode
    scale, size = resizes.spatial_inputs(site.facts, site.op, found)
    return site.op.Interpolate(found.image, scale, size, mode=name, **_OPTIONS[mode, positions])


class ScalarScale(Hazard):
    """A 0-D tensor as ``scale_factor`` is concatenated with the ones of the batch and the channels."""

    name = "scalar-scale"
    converters = Converter.PADDLE2ONNX
    pattern = op.Resize().read(resizes.resize, v.found, is_broken=True)
    change = "It now scales every spatial axis"
    found: Resize

    def effect(self) -> str:
        return "the model does not load: the 0-D scale of an interpolate is concatenated with a vector"

    def replace(self) -> ir.Value:
        return _interpolated(self, self.found)


class ResizeToOne(Hazard):
    """With one output element, Paddle's step between samples is 0, and Resize's the whole axis."""

    name = "resize-to-one"
    converters = Converter.PADDLE2ONNX
    pattern = op.Resize().read(resizes.resize, v.found)
    change = "It now reads the start"
    found: Resize

    def check(self) -> None:
        mode, positions = _settings(self.node)
        only_if(mode != "nearest" and positions == "half_pixel" and not self.found.is_broken)
        collapses = resizes.collapses(self.facts, self.found)
        # A linear Resize is the faster between convolutions, so a mere chance does not warrant its repair.
        only_if(collapses or (collapses is None and mode == "cubic"))
        self.kind = "wrong" if collapses else "risk"

    def effect(self) -> str:
        return "an axis that shrinks to one element is sampled at its centre, where Paddle reads its start"

    def replace(self) -> ir.Value:
        return _interpolated(self, self.found)
