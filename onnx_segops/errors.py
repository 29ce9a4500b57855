"""The exceptions that the package raises."""

from onnx.checker import ValidationError
from onnx.shape_inference import InferenceError


class InvalidInputError(ValueError):
    """A model, an attribute or a tensor breaks an operator's contract."""


class InvalidModelError(InvalidInputError, ValidationError, InferenceError):
    """A model is wrong whatever it is fed. Handlers written for onnx's checker catch it too."""


class BackendUnavailableError(RuntimeError):
    """A backend cannot run here. The message gives the cause and the fix."""
