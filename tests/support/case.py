"""One call of one operator, with its answer."""

from dataclasses import dataclass, field

import ml_dtypes
import numpy as np
import onnx
from onnx import helper

import onnx_segops as segops
from onnx_segops.schemas import SIGNATURES
from onnx_segops.schemas.types import ELEMENT_TYPES

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype(t) for t in (np.float32, np.float64, np.float16, BFLOAT16)]
NUMBERS = [*FLOATS, np.dtype(np.int32), np.dtype(np.int64)]
ANY = list(ELEMENT_TYPES)

_RTOL = {"float32": 1e-5, "float64": 1e-11, "float16": 2e-3, "bfloat16": 1.6e-2}


@dataclass
class Case:
    """``error`` is a part of the expected message; "" accepts any."""

    name: str
    op: str
    inputs: list
    attrs: dict = field(default_factory=dict)
    outputs: list | None = None
    error: str | None = None
    num_outputs: int | None = None
    tolerance: tuple[float, float] | None = None

    def __post_init__(self):
        if self.num_outputs is None:
            self.num_outputs = (
                len(self.outputs) if self.outputs else len(SIGNATURES[self.op].returning({}).outputs)
            )

    def __str__(self):
        return f"{self.op}-{self.name}"

    @property
    def feeds(self):
        return {f"in{k}": array for k, array in enumerate(self.inputs) if array is not None}

    @property
    def flags(self):
        """The keywords that make the operator's function give the case's outputs."""
        return {
            flag: position < self.num_outputs for flag, position in SIGNATURES[self.op].output_flags.items()
        }

    def model(self, shapes="none"):
        """A one-node model, unchecked. Its inputs' shapes are ``none``, ``symbolic`` or ``static``."""
        names = ["" if array is None else f"in{k}" for k, array in enumerate(self.inputs)]
        outputs = [f"out{k}" for k in range(self.num_outputs)]
        node = helper.make_node(self.op, names, outputs, name="it", domain=segops.DOMAIN)
        for key, value in self.attrs.items():
            kind = onnx.AttributeProto.INTS if value == [] else None
            node.attribute.append(helper.make_attribute(key, value, attr_type=kind))
        inputs = []
        for name, array in self.feeds.items():
            symbols = [f"{name}_{axis}" for axis in range(array.ndim)]
            shape = {"none": None, "symbolic": symbols, "static": array.shape}[shapes]
            inputs.append(
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), shape)
            )
        untyped = [onnx.ValueInfoProto(name=name) for name in outputs]
        return segops.make_model(helper.make_graph([node], self.name, inputs, untyped))

    @property
    def is_exact(self):
        if self.op == "Interpolate":
            return self.attrs.get("mode", "nearest") == "nearest"
        moves = self.op in ("PackSegments", "UnpackSegments", "SplitByRef", "Fetch")
        return moves or self.attrs.get("reduction") in ("max", "min")

    def check(self, results):
        assert len(results) >= len(self.outputs)
        for found, expected in zip(results, self.outputs, strict=False):
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape), self
            if expected.dtype not in FLOATS:
                np.testing.assert_array_equal(found, expected, err_msg=str(self))
                continue
            rtol = _RTOL[expected.dtype.name]
            rtol, atol = self.tolerance or (rtol, 2 * rtol)
            if self.is_exact:
                rtol = atol = 0
            found, expected = found.astype(np.float64), expected.astype(np.float64)
            np.testing.assert_allclose(found, expected, rtol, atol, equal_nan=True, err_msg=str(self))
