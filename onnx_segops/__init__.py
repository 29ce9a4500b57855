"""Segment operators for ragged and sparse data in ONNX and onnxruntime.

Importing the package registers the schemas of the ``ai.segops`` domain with onnx.
"""

from onnx_segops import kernels, models
from onnx_segops.errors import BackendUnavailableError, InvalidInputError, InvalidModelError
from onnx_segops.graph.authoring import make_model, make_node
from onnx_segops.kernels.reference import ReferenceEvaluator, reference_ops
from onnx_segops.passes.lower import lower, make_portable
from onnx_segops.passes.optimize import diagnose, optimize
from onnx_segops.passes.tables.quantizing import quantize_tables
from onnx_segops.passes.tap import tap
from onnx_segops.runtime.library import get_library_path
from onnx_segops.runtime.session import InferenceSession
from onnx_segops.schemas import DOMAIN, DOMAIN_VERSION
from onnx_segops.schemas.checker import check_model

__version__ = "0.1.0"

__all__ = [
    "DOMAIN",
    "DOMAIN_VERSION",
    "BackendUnavailableError",
    "InferenceSession",
    "InvalidInputError",
    "InvalidModelError",
    "ReferenceEvaluator",
    "check_model",
    "diagnose",
    "get_library_path",
    "kernels",
    "lower",
    "make_model",
    "make_node",
    "make_portable",
    "models",
    "optimize",
    "quantize_tables",
    "reference_ops",
    "tap",
]
