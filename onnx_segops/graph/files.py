"""Reads models, with errors that name the cause."""

import math
import os
from pathlib import Path, PurePath
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError

from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.graphs import model_tensors
from onnx_segops.schemas.types import DTYPES

ModelSource = onnx.ModelProto | bytes | str | os.PathLike[str]


class ModelFile:
    """A path with its model, which is parsed once for all who read it. None of them may change it."""

    def __init__(self, path: Path) -> None:
        self.path, self.model = path, read_model(path)

    def __fspath__(self) -> str:
        return os.fspath(self.path)


def read_model(source: ModelSource, data_folder: str | None = None) -> onnx.ModelProto:
    """The model, with its external data left on disk. A ModelProto is returned as it is."""
    if (parsed := parsed_model(source)) is not None:
        return parsed
    if not isinstance(source, bytes | str | os.PathLike):
        raise TypeError(f"expected a ModelProto, its bytes or a path, not {type(source).__name__}")
    what = "the given byte string" if isinstance(source, bytes) else f"'{os.fspath(source)}'"
    try:
        model = onnx.ModelProto.FromString(source if isinstance(source, bytes) else Path(source).read_bytes())
    except DecodeError:
        raise InvalidModelError(f"{what} is not an ONNX model, or is truncated") from None
    except UnicodeDecodeError:  # Only the pure-Python protobuf notices it here.
        raise InvalidModelError(f"{what} is damaged: it holds text that is not UTF-8") from None
    require_graph(model, what)
    if not isinstance(source, bytes):
        for location in external_files(model):
            if not os.path.isfile(Path(data_folder or Path(source).parent, location)):
                raise InvalidModelError(f"{what} keeps weights in '{location}', which is missing")
    return model


def require_graph(model: onnx.ModelProto, what: str) -> onnx.ModelProto:
    if not model.HasField("graph") or not model.opset_import:
        raise InvalidModelError(f"{what} is not an ONNX model, or is truncated: it has no graph or no opset")
    return model


def parsed_model(source: ModelSource) -> onnx.ModelProto | None:
    """The model, if it takes no parsing."""
    model = source.model if isinstance(source, ModelFile) else source
    return model if isinstance(model, onnx.ModelProto) else None


def folder_of(source: ModelSource) -> Path | None:
    """Where the model's external data lies, if that is known."""
    return Path(source).absolute().parent if isinstance(source, str | os.PathLike) else None


def external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [tensor for tensor in model_tensors(model) if tensor.data_location == onnx.TensorProto.EXTERNAL]


def external_files(model: onnx.ModelProto) -> set[str]:
    """The files that hold the model's external data, relative to its folder."""
    return {
        os.fsdecode(entry.value)
        for tensor in external_tensors(model)
        for entry in tensor.external_data
        if entry.key == "location"
    }


class Extent(NamedTuple):
    """Where a tensor's bytes lie. Without a ``length``, they run to the end of the file."""

    location: str
    offset: int
    length: int | None


def extent_of(tensor: onnx.TensorProto) -> Extent:
    """Reads an external tensor's record, and refuses a faulty one."""
    entries = {entry.key: os.fsdecode(entry.value) for entry in tensor.external_data}
    what, location = f"external tensor '{tensor.name}'", entries.get("location")
    if not location:
        raise InvalidModelError(f"{what} has no location")
    if PurePath(location).is_absolute() or ".." in PurePath(location).parts:
        raise InvalidModelError(f"{what} is kept in '{location}', outside the model's folder")
    for key in ("offset", "length"):
        if not (text := entries.get(key, "0")).isdecimal() or len(text) > 19:
            raise InvalidModelError(f"{what} has the {key} '{text}', expected a number of bytes")
    # onnxruntime takes a length of 0 for none.
    length = stated = int(entries.get("length", 0)) or None
    if tensor.data_type in DTYPES:
        length = math.prod(tensor.dims) * DTYPES[tensor.data_type].itemsize
    if stated not in (None, length):
        raise InvalidModelError(f"{what} has the length {stated}, and its shape and type take {length} bytes")
    return Extent(location, int(entries.get("offset", 0)), length)


def check_external_data(model: onnx.ModelProto, folder: Path | None) -> None:
    """Checks each record, and with a folder, that its file is long enough. Reads no data."""
    for tensor in external_tensors(model):
        location, offset, length = extent_of(tensor)
        if folder is not None and (folder / location).stat().st_size < offset + (length or 0):
            raise InvalidModelError(f"'{location}' is truncated: it does not hold all of '{tensor.name}'")
