"""The recorded torch exports."""

import json

import numpy as np
import onnx

from tests.support.corpus import DATA

FOLDER = DATA / "exports"
EXPORTS = {entry["name"]: entry for entry in json.loads((FOLDER / "index.json").read_text()) if entry["file"]}


def load(name):
    return onnx.load(FOLDER / f"{name}.onnx")


def recorded(name, check="small"):
    """The feeds and torch's outputs of the check ``small`` or ``edge``."""
    arrays = np.load(FOLDER / f"{name}{'.edge' if check == 'edge' else ''}.npz")
    feeds = {key[3:]: array for key, array in arrays.items() if key.startswith("in_")}
    return feeds, [arrays[f"out_{k}"] for k in range(len(arrays) - len(feeds))]
