"""Reads models, with errors that name the cause."""

import os
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from onnx_segops.errors import InvalidModelError
from onnx_segops.schemas.graphs import model_tensors

ModelSource = onnx.ModelProto | bytes | str | os.PathLike[str]


def read_model(source: ModelSource, data_folder: str | None = None) -> onnx.ModelProto:
    """The model, with its external data left on disk. A ModelProto is returned as it is."""
    if isinstance(source, onnx.ModelProto):
        return source
    if not isinstance(source, bytes | str | os.PathLike):
        raise TypeError(f"expected a ModelProto, its bytes or a path, not {type(source).__name__}")
    what = "the given byte string" if isinstance(source, bytes) else f"'{os.fspath(source)}'"
    try:
        model = onnx.ModelProto.FromString(source if isinstance(source, bytes) else Path(source).read_bytes())
    except DecodeError:
        raise InvalidModelError(f"{what} is not an ONNX model, or is truncated") from None
    if not model.HasField("graph") or not model.opset_import:
        raise InvalidModelError(f"{what} is not an ONNX model, or is truncated: it has no graph or no opset")
    if not isinstance(source, bytes):
        for location in external_files(model):
            if not Path(data_folder or Path(source).parent, location).is_file():
                raise InvalidModelError(f"{what} keeps weights in '{location}', which is missing")
    return model


def external_files(model: onnx.ModelProto) -> set[str]:
    """The files that hold the model's external data, relative to its folder."""
    return {
        entry.value
        for tensor in model_tensors(model)
        if tensor.data_location == onnx.TensorProto.EXTERNAL
        for entry in tensor.external_data
        if entry.key == "location"
    }
