"""The known faults of exports, one in each module. They are found by listing this folder."""

from onnx_segops.passes.rewrite.hazard import Hazard

HAZARDS = Hazard.defined_in(__name__)
