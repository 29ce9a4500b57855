"""The recorded exports of tf2onnx and paddle2onnx."""

import json

import numpy as np
import onnx

from tests.support.corpus import DATA

FOLDER = DATA / "converters"
ENTRIES = {entry["name"]: entry for entry in json.loads((FOLDER / "index.json").read_text())}
VARIANTS = sorted(f"variants/{path.stem}" for path in (FOLDER / "variants").glob("*.onnx"))
_SUFFIXES = {"ordinary": "", "edge": ".edge", "empty": ".empty"}


def load(name):
    return onnx.load(FOLDER / f"{name}.onnx")


def recorded(name):
    """The feeds and the framework's outputs, for each kind of input that was recorded."""
    found = {}
    for kind, suffix in _SUFFIXES.items():
        if (path := FOLDER / f"{name}{suffix}.npz").exists():
            arrays = np.load(path)
            feeds = {key[3:]: array for key, array in arrays.items() if key.startswith("in_")}
            found[kind] = feeds, [arrays[f"out_{k}"] for k in range(len(arrays) - len(feeds))]
    return found
