"""The same work in standard ONNX, for stock onnxruntime."""

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import DTypeLike

from onnx_segops.models.builder import ModelBuilder


def identity() -> onnx.ModelProto:
    b = ModelBuilder("identity")
    return b.finish(b.Identity(b.input("X", np.float32, ["T", "width"])))


def resize(mode: str, scale: float) -> onnx.ModelProto:
    b = ModelBuilder("resize")
    attrs = {
        "nearest": {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
        "bilinear": {"mode": "linear"},
        "bicubic": {"mode": "cubic"},
    }[mode]
    x, scales = b.input("X", np.float32, list("NCHW")), np.array([1, 1, scale, scale], np.float32)
    return b.finish(b.Resize(x, None, scales, **attrs))


def softmax(count: int, width: int, index_dtype: DTypeLike) -> onnx.ModelProto:
    """Right on one thread only: onnxruntime's ScatterND races on equal indices."""
    b = ModelBuilder("softmax")
    data, index = b.input("data", np.float32, ["T", width]), b.input("index", index_dtype, ["T"])
    column = b.Unsqueeze(b.Cast(index, to=onnx.TensorProto.INT64), [1])

    def per_row(start: float, values: ir.Value, reduction: str) -> ir.Value:
        table = np.full((count, width), start, np.float32)
        return b.Gather(b.ScatterND(table, column, values, reduction=reduction), index)

    powers = b.Exp(b.Sub(data, per_row(-np.inf, data, "max")))
    return b.finish(b.Div(powers, per_row(0, powers, "add")))
