"""Reads feeds from numpy's files, and writes results to them."""

import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from onnx_segops.cli.files import whole_file
from onnx_segops.errors import InvalidInputError
from onnx_segops.runtime.feeds import BFLOAT16, BFLOAT16_TYPE
from onnx_segops.runtime.session import InferenceSession


def parse_feed(argument: str) -> tuple[str, Path]:
    """The input's name, or "", and the file, from FILE.npz, NAME=FILE.npy or FILE.npy."""
    name, _, path = argument.partition("=")
    return ("", Path(argument)) if not path or os.path.exists(argument) else (name, Path(path))


def read_feeds(files: Sequence[tuple[str, Path]], session: InferenceSession) -> dict[str, np.ndarray]:
    """An .npy file without a name feeds the input that it is named after, or the model's only one."""
    types = {arg.name: arg.type for arg in (*session.get_inputs(), *session.get_overridable_initializers())}
    feeds: dict[str, np.ndarray] = {}
    for name, path in files:
        for key, array in _read_arrays(path, name, list(types)).items():
            if key in feeds:
                raise InvalidInputError(f"input '{key}' is given twice")
            # numpy saves bfloat16 as two untyped bytes.
            is_bfloat16 = types.get(key) == BFLOAT16_TYPE and array.dtype == np.dtype("V2")
            feeds[key] = array.view(BFLOAT16) if is_bfloat16 else array
    return feeds


def _read_arrays(path: Path, name: str, known: list[str]) -> dict[str, np.ndarray]:
    damaged = InvalidInputError(f"'{path}' is not a whole .npy or .npz file of plain arrays")
    with open(path, "rb") as file:
        try:
            loaded = np.load(file, allow_pickle=False)
            arrays = loaded if isinstance(loaded, np.ndarray) else dict(loaded)
        except MemoryError as error:
            raise InvalidInputError(f"'{path}' is too large, or is damaged: {error}") from None
        except Exception:  # numpy, zipfile, zlib and the header's parser each have their own.
            raise damaged from None
    if isinstance(arrays, np.ndarray):
        return {name or (known[0] if len(known) == 1 else path.stem): arrays}
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise damaged
    if name:
        raise InvalidInputError(f"'{path}' names its own arrays: give it without '{name}='")
    return arrays


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """An .npz file. ``numpy.savez`` would take a tensor named "file" for its own argument."""
    with whole_file(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
