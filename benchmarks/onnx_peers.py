"""The same work in standard ONNX, for stock onnxruntime."""

import numpy as np
import onnx
from numpy.typing import DTypeLike

from onnx_segops.models.builder import Builder


def identity() -> onnx.ModelProto:
    b = Builder("identity")
    return b.finish(b.op("Identity", b.input("X", np.float32, ["T", "width"])))


def resize(mode: str, scale: float) -> onnx.ModelProto:
    b = Builder("resize")
    attrs = {
        "nearest": {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"},
        "bilinear": {"mode": "linear"},
        "bicubic": {"mode": "cubic"},
    }[mode]
    x, scales = b.input("X", np.float32, list("NCHW")), b.constant([1, 1, scale, scale], np.float32)
    return b.finish(b.op("Resize", x, None, scales, **attrs))


def softmax(count: int, width: int, index_dtype: DTypeLike) -> onnx.ModelProto:
    """Right on one thread only: onnxruntime's ScatterND races on equal indices."""
    b = Builder("softmax")
    data, index = b.input("data", np.float32, ["T", width]), b.input("index", index_dtype, ["T"])
    column = b.op("Unsqueeze", b.op("Cast", index, to=onnx.TensorProto.INT64), b.constant([1]))

    def per_row(start: float, values: str, reduction: str) -> str:
        table = b.constant(np.full((count, width), start), np.float32)
        return b.op("Gather", b.op("ScatterND", table, column, values, reduction=reduction), index)

    powers = b.op("Exp", b.op("Sub", data, per_row(-np.inf, data, "max")))
    return b.finish(b.op("Div", powers, per_row(0, powers, "add")))
