"""Times a small convolutional decoder with Resize, and with Interpolate in its place.

This is why ``optimize`` rewrites only bicubic: ``python -m onnx_segops.benchmarks.resizes``.
"""

import itertools

import numpy as np
import onnx

from onnx_segops.benchmarks.harness import Bench, compare
from onnx_segops.benchmarks.timing import format_seconds, median_times

_CHANNELS, _SIDE = 32, 64
_RESIZES = {
    "nearest": 'mode = "nearest", coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"',
    "bilinear": 'mode = "linear"',
    "bicubic": 'mode = "cubic"',
}


def _decoder(resize: str, scale: str, kernel: int) -> onnx.ModelProto:
    """Three convolutions, with the image doubled between them. ``resize`` has a place for its input."""
    pads = [kernel // 2] * 4
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 18, "ai.segops": 1]>
        decoder (float[1, {_CHANNELS}, H, W] x) => (float[1, {_CHANNELS}, A, B] y)
        <{scale}> {{
            a = Conv<pads = {pads}>(x, w)
            b = {resize.format("a")}
            c = Conv<pads = {pads}>(b, w)
            d = {resize.format("c")}
            y = Conv<pads = {pads}>(d, w)
        }}
    """)
    weights = np.random.default_rng(0).standard_normal((_CHANNELS, _CHANNELS, kernel, kernel), np.float32) / (
        6 * kernel
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    return model


def main() -> None:
    bench, image = Bench(), np.random.default_rng(1).standard_normal((1, _CHANNELS, _SIDE, _SIDE), np.float32)
    print("| Mode | Convolutions | With Resize | With Interpolate | Faster |")
    for (mode, options), kernel in itertools.product(_RESIZES.items(), (1, 3)):
        standard = _decoder(f"Resize<{options}>({{}}, , s)", "float[4] s = {1, 1, 2, 2}", kernel)
        ours = _decoder(f'ai.segops.Interpolate<mode = "{mode}">({{}}, s)', "float s = {2}", kernel)
        calls = {"standard": bench.ours(standard, {"x": image}), "ours": bench.ours(ours, {"x": image})}
        compare(mode, calls["ours"]()[0], calls["standard"]()[0], 1e-4)
        before, after = median_times(calls).values()
        figures = f"{format_seconds(before)} | {format_seconds(after)} | {before / after:.2f}×"
        print(f"| {mode} | {kernel} × {kernel} | {figures} |")


if __name__ == "__main__":
    main()
