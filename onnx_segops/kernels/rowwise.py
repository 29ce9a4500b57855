"""FBGEMM's row-wise quantized layouts, to and from floats."""

import numpy as np

from onnx_segops.schemas.ops.embedding_bags import SCALE_TYPES


def row_bytes(width: int, bits: int) -> int:
    return width * bits // 8 + 2 * SCALE_TYPES[bits].itemsize


def dequantize(rows: np.ndarray, bits: int) -> np.ndarray:
    """The float32 values that the rows stand for."""
    end = rows.shape[1] - row_bytes(0, bits)
    values = rows[:, :end]
    if bits == 4:
        values = np.stack([values & 15, values >> 4], 2).reshape(len(rows), 2 * end)
    terms = np.ascontiguousarray(rows[:, end:]).view(SCALE_TYPES[bits]).astype(np.float32)
    return values * terms[:, :1] + terms[:, 1:]


def quantize(rows: np.ndarray, bits: int) -> np.ndarray:
    """The bytes that FBGEMM gives for float32 rows, which takes the same roundings in the same order.

    A row that the layout cannot hold gets a scale or a bias that is not finite.
    """
    levels, one = np.float32(2**bits - 1), np.float32(1)
    bias, most = rows.min(1, keepdims=True), rows.max(1, keepdims=True)
    with np.errstate(all="ignore"):
        if bits == 8:
            scale, inverse = (most - bias) / levels, levels / (most - bias + np.float32(1e-8))
        else:
            bias = bias.astype(np.float16).astype(np.float32)
            scale = ((most - bias) / levels).astype(np.float16).astype(np.float32)
            scale[scale == 0] = one
            inverse = one / scale
        scaled = rows - bias
        scaled *= inverse
        values = np.clip(np.rint(scaled, out=scaled), 0, levels, out=scaled).astype(np.uint8)
    if bits == 4:
        values = values[:, ::2] | values[:, 1::2] << 4
    return np.hstack([values, np.hstack([scale, bias]).astype(SCALE_TYPES[bits]).view(np.uint8)])
