import numpy as np
from onnx import TensorProto

from onnx_segops.errors import InvalidInputError
from onnx_segops.schemas.facts import Dim, Fact, Shape, differ, format_shape, fresh, require_all
from onnx_segops.schemas.signature import (
    INT64,
    Attribute,
    Call,
    Input,
    Output,
    Signature,
    TypeVariable,
    data_type,
)
from onnx_segops.schemas.types import ANY, FLOAT, INT64_MAX, UNKNOWN, type_name

T = data_type(ANY)
FORMATS = ("NCW", "NWC", "NCHW", "NHWC", "NCDHW", "NDHWC")
MODE_RANKS = {"linear": 3, "bilinear": 4, "bicubic": 4, "trilinear": 5}


def spatial_axes(rank: int, data_format: str | None) -> range:
    return range(1, rank - 1) if data_format and data_format.endswith("C") else range(2, rank)


def scaled_size(size: int, scale: np.float32) -> float:
    """The product is taken in float32, so that 10 × 0.7 gives 7."""
    with np.errstate(over="ignore"):
        return float(np.trunc(np.float32(size) * scale))


def _shapes(call: Call) -> list[Shape | None]:
    x, scale, size = call.inputs["X"], call.inputs.get("scale"), call.inputs.get("size")
    mode = call.attrs["mode"]
    if (scale is None) == (size is None):
        found = "neither scale nor size" if scale is None else "both scale and size"
        raise InvalidInputError(f"has {found}, expected exactly one of them")
    if mode == "nearest" and call.attrs["align_corners"]:
        raise InvalidInputError("attribute align_corners is 1, expected 0 with mode nearest")
    rank = _rank(x, mode, call.attrs["data_format"])
    if mode != "nearest" and x.element_type not in (UNKNOWN, *FLOAT):
        raise InvalidInputError(
            f"X has type {type_name(x.element_type)}, expected a float type with mode {mode}"
        )
    if scale is not None and scale.value is not None:
        good = np.isfinite(scale.value) & (scale.value > 0)
        require_all("scale", scale.value, good, "a finite value above 0")
    if size is not None and size.value is not None:
        require_all("size", size.value, size.value >= 1, "at least 1")
    if rank is None:
        return [None]

    shape = list(x.shape or (None,) * rank)
    axes = spatial_axes(rank, call.attrs["data_format"])
    if any(shape[axis] == 0 for axis in axes):
        raise InvalidInputError(f"X has shape {format_shape(tuple(shape))}, expected no empty spatial axis")
    shape[axes.start : axes.stop] = (
        _given_sizes(call.inputs["size"], len(axes)) if scale is None else _scaled_sizes(scale, shape, axes)
    )
    return [tuple(shape)]


def _rank(x: Fact, mode: str, data_format: str | None) -> int | None:
    by_mode, by_format = MODE_RANKS.get(mode), len(data_format) if data_format else None
    if differ(by_mode, by_format):
        raise InvalidInputError(
            f"attribute data_format is '{data_format}', expected one of rank {by_mode} with mode {mode}"
        )
    if x.shape is None:
        return by_mode or by_format
    if differ(by_mode or by_format, len(x.shape)):
        why = f"mode {mode}" if by_mode else f"data_format {data_format}"
        raise InvalidInputError(
            f"X has shape {format_shape(x.shape)}, expected rank {by_mode or by_format} with {why}"
        )
    return len(x.shape)


def _given_sizes(size: Fact, count: int) -> list[Dim]:
    if differ(size.dim(0), count):
        raise InvalidInputError(f"size has {size.dim(0)} values, expected {count} (one per spatial axis)")
    if size.value is not None:
        return size.value.tolist()
    symbols = size.symbols if size.symbols and len(size.symbols) == count else (None,) * count
    return [symbol or fresh() for symbol in symbols]


def _scaled_sizes(scale: Fact, shape: list[Dim], axes: range) -> list[Dim]:
    given = scale.shape[0] if scale.shape else 1
    if differ(given, 1) and differ(given, len(axes)):
        raise InvalidInputError(f"scale has {given} values, expected 1 or one per spatial axis ({len(axes)})")
    if scale.value is None:
        return [fresh() for _ in axes]
    sizes: list[Dim] = []
    for axis, factor in zip(axes, np.broadcast_to(scale.value, len(axes)), strict=True):
        before = shape[axis]
        if not isinstance(before, int):
            sizes.append(fresh())
            continue
        after = scaled_size(before, factor)
        if not 1 <= after <= INT64_MAX:
            raise InvalidInputError(
                f"scale {factor:g} takes axis {axis} of X from {before} to {after:g}, "
                f"expected a size from 1 to {INT64_MAX}"
            )
        sizes.append(int(after))
    return sizes


SIGNATURE = Signature(
    "Interpolate",
    """Resizes 1 to 3 spatial axes as PaddlePaddle 2.6 and 3.0 do. Give exactly one of `scale` and `size`.

Per axis, with n inputs, m outputs and output index j:

- m = trunc(n × scale), multiplied in float32, and at least 1. If every axis keeps its size, Y is X.
- The step r is 0 if m = 1; else (n-1)/(m-1) with `align_corners`; else 1/scale if a scale is given; \
else n/m. It and all positions are float32.
- `nearest` reads index trunc(r × j), clamped to n-1.
- The linear modes read at max(0, r(j+0.5) - 0.5) when `align_mode` and `align_corners` are 0, else at \
r × j. Neighbours are clamped.
- `bicubic` (A = -0.75) reads at r × j with `align_corners`, else at r(j+0.5) - 0.5. Taps are clamped.
- `area` is the mean over [floor(jn/m), ceil((j+1)n/m)), whatever the alignment.

An empty spatial axis is an error. Non-finite values may spread through taps of zero weight.

Where others differ: torch has no `align_mode` 1, rounds sizes otherwise, and treats differently an axis \
that shrinks to 1 or keeps its length under a scale. Paddle 3.3 multiplies the size in float64, and uses \
the ordinary r at m = 1 for `linear` and `trilinear`.""",
    inputs=(
        Input("X", T, "A batch with 1 to 3 spatial axes. Only `nearest` takes non-floats.", rank=(3, 5)),
        Input(
            "scale",
            TypeVariable("Tfloat32", (TensorProto.FLOAT,)),
            "0-D, [1] or one per spatial axis; finite and above 0.",
            rank=(0, 1),
            optional=True,
            host=True,
        ),
        Input("size", INT64, "One per spatial axis, at least 1.", rank=(1, 1), optional=True, host=True),
    ),
    outputs=(Output("Y", T, "X, resized."),),
    attributes=(
        Attribute(
            "mode",
            "string",
            "nearest",
            "`linear` is for one spatial axis, `bilinear` and `bicubic` for two, `trilinear` for three.",
            choices=("nearest", "linear", "bilinear", "bicubic", "trilinear", "area"),
        ),
        Attribute("align_corners", "flag", 0, "With 1, the corner samples coincide. Refused with `nearest`."),
        Attribute("align_mode", "flag", 0, "For the linear modes: 0 samples at pixel centres, 1 at r × j."),
        Attribute("data_format", "string", None, "The layout. Channels come first if absent.", FORMATS),
    ),
    rule=_shapes,
)
