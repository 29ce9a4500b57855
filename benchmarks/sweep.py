"""Each workload at other widths, types, skews and sizes. None should lose to its peers."""

from dataclasses import replace
from functools import partial

import numpy as np

from onnx_segops.benchmarks.harness import Workload
from onnx_segops.benchmarks.inputs import Variant
from onnx_segops.benchmarks.operators import FAMILIES, resize

_SHAPES = {f"width {width}": Variant(width=width) for width in (1, 7, 16, 100, 512)}
_SHAPES |= {"float16": Variant(dtype=np.float16), "10 times the size": Variant(size=10)}
_INDEXED = {"int32": Variant(index_dtype=np.int32)}
_SKEWS = {f"{ids} ids": Variant(ids=ids) for ids in ("sorted", "zipf", "half equal", "all equal")}
_OTHER_RESIZES = [
    ("nearest", "NHWC", 2),
    ("bicubic", "NCHW", 2),
    ("bilinear", "NCHW", 0.5),
    ("area", "NCHW", 0.5),
    ("area", "NHWC", 0.5),
]


def _variants(family: str) -> dict[str, Variant]:
    if "NCHW" in family:  # Channels are only more images.
        return {name: variant for name, variant in _SHAPES.items() if variant.width is None}
    if "NHWC" in family:
        return _SHAPES
    if family in ("pack", "unpack"):  # Under skew, the padded batch would be all padding.
        return _SHAPES | _INDEXED
    return _SHAPES | _INDEXED | _SKEWS


def workloads(size: float = 1) -> list[Workload]:
    varied = [
        Workload(f"{name}, {change}", 1, partial(family, replace(variant, size=variant.size * size)))
        for name, (family, _) in FAMILIES.items()
        for change, variant in _variants(name).items()
    ]
    return varied + [
        Workload(
            f"{mode} {layout}, scale {scale}",
            1,
            partial(resize, mode, layout, Variant(size=size), scale=scale),
        )
        for mode, layout, scale in _OTHER_RESIZES
    ]
