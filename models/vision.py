"""Models over images."""

import numpy as np
import onnx

from onnx_segops.models.builder import ModelBuilder


def feature_pyramid(*, channels: int = 16, levels: int = 3, seed: int = 0) -> onnx.ModelProto:
    """A feature pyramid whose output resolution is chosen at run time.

    Takes ``image`` [N, 3, H, W], of any size, and a 0-D ``scale``. Gives ``features``, at ``scale`` times the
    resolution of the finest level, which is half the image's.
    """
    b = ModelBuilder("feature_pyramid", seed)
    x, scale = b.input("image", np.float32, ["N", 3, "H", "W"]), b.input("scale", np.float32, [])
    pyramid = []
    for level, fan_in in enumerate([3] + [channels] * (levels - 1)):
        weight = b.weight(f"filters_{level}", channels, fan_in, 3, 3, fan_in=9 * fan_in)
        x = b.Relu(b.Conv(x, weight, strides=[2, 2], pads=[1] * 4), out=f"level_{level}")
        pyramid.append(x)
    for finer in reversed(pyramid[:-1]):
        x = b.Add(finer, b.Interpolate(x, None, b.Shape(finer, start=2)))
    return b.finish(b.Interpolate(x, scale, out="features", mode="bilinear"))
