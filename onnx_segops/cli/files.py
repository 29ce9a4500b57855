"""The files that commands read and write."""

import contextlib
import os
import secrets
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from onnx_segops.errors import InvalidInputError
from onnx_segops.runtime.feeds import BFLOAT16, BFLOAT16_TYPE

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)


def read_feeds(arguments: Sequence[str], inputs: Sequence[Any]) -> dict[str, np.ndarray]:
    """Arrays for a session's ``inputs``, from arguments of the forms FILE.npz, NAME=FILE.npy and FILE.npy.

    A bare .npy file feeds the input that it is named after, or the model's only one.
    """
    types = {arg.name: arg.type for arg in inputs}
    feeds: dict[str, np.ndarray] = {}
    for argument in arguments:
        name, _, path = argument.partition("=")
        if not path or Path(argument).exists():
            name, path = "", argument
        for key, array in _read_arrays(Path(path), name, list(types)).items():
            if key in feeds:
                raise InvalidInputError(f"input '{key}' is given twice")
            # numpy saves bfloat16 as two untyped bytes.
            is_bfloat16 = types.get(key) == BFLOAT16_TYPE and array.dtype == np.dtype("V2")
            feeds[key] = array.view(BFLOAT16) if is_bfloat16 else array
    return feeds


def _read_arrays(path: Path, name: str, known: list[str]) -> dict[str, np.ndarray]:
    try:
        with open(path, "rb") as file:
            loaded = np.load(file, allow_pickle=False)
            arrays = loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise InvalidInputError(f"'{path}' is not a whole .npy or .npz file of plain arrays") from None
    if isinstance(arrays, np.ndarray):
        return {name or (known[0] if len(known) == 1 else path.stem): arrays}
    if name:
        raise InvalidInputError(f"'{path}' names its own arrays: give it without '{name}='")
    return arrays


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A path to write to. The file takes the place of ``path`` only if the block succeeds."""
    target = path.resolve()
    if not target.parent.is_dir():
        raise InvalidInputError(f"cannot write '{path}': the folder '{path.parent}' does not exist")
    partial = target.with_name(f".segops-{secrets.token_hex(4)}.partial")
    try:
        yield partial
        with open(partial, "rb") as file:
            os.fsync(file.fileno())
        os.replace(partial, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """An .npz file. ``numpy.savez`` would take a tensor named "file" for its own argument."""
    with whole_file(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
