"""Finds the compiled library and asks it what it holds."""

import ctypes
import functools
import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

from onnx_segops.errors import BackendUnavailableError
from onnx_segops.schemas import table_hash

_FILE = Path("onnx_segops", "lib", "libonnx_segops.so")
_REBUILD = "run `pip install .` in the checkout"


@dataclass(frozen=True)
class Library:
    """``instruction_sets`` lists those that this machine can run, the best last.

    ``cuda`` is "none", "compiled" or "emulated".
    """

    path: str
    instruction_sets: tuple[str, ...]
    cuda: str


def get_library_path() -> str:
    """The custom-op library, for ``SessionOptions.register_custom_ops_library`` in any language."""
    return load_library().path


@functools.cache
def load_library() -> Library:
    path = _find()
    try:
        describe = ctypes.CDLL(str(path)).SegopsDescribe
    except (OSError, AttributeError) as error:
        raise BackendUnavailableError(f"the compiled library does not load ({error}): {_REBUILD}") from None
    describe.restype = ctypes.c_char_p
    description = json.loads(describe())
    if description["op_table"] != table_hash():
        raise BackendUnavailableError(
            f"the compiled library {path} is stale, built from other operator signatures: {_REBUILD}"
        )
    return Library(str(path), tuple(description["instruction_sets"]), description["cuda"])


def _find() -> Path:
    if chosen := os.environ.get("SEGOPS_LIBRARY"):
        return Path(chosen).resolve()
    # A checkout shadows the installed package, but only the installed one has the library.
    for root in (Path(__file__).parents[2], *map(Path, sys.path)):
        if (root / _FILE).is_file():
            return (root / _FILE).resolve()
    raise BackendUnavailableError(f"the compiled library {_FILE.name} is not installed: {_REBUILD}")
