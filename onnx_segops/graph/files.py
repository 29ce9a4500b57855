"""Reads models, with errors that name the cause."""

import os
from collections.abc import Callable
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.embedded import without_weights
from onnx_segops.graph.external import external_files
from onnx_segops.graph.formats import parse_text, text_format_of, why_unreadable

ModelSource = onnx.ModelProto | bytes | str | os.PathLike[str]


class ModelFile:
    """A path with its model, which is parsed once for all who read it. None of them may change it.

    Large embedded tensors stay in the file, as external data. So what is made from this model is for the
    commands, which write them back, and must not reach a caller of the library.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.model = path, _read(path, None, without_weights)

    def __fspath__(self) -> str:
        return os.fspath(self.path)


def read_model(source: ModelSource, data_folder: str | None = None) -> onnx.ModelProto:
    """The model, with its external data left on disk. A ModelProto is returned as it is."""
    if (parsed := parsed_model(source)) is not None:
        return parsed
    if not isinstance(source, bytes | str | os.PathLike):
        raise TypeError(f"expected a ModelProto, its bytes or a path, not {type(source).__name__}")
    return _read(source, data_folder, Path.read_bytes)


def _read(
    source: bytes | str | os.PathLike[str], data_folder: str | None, read: Callable[[Path], bytes]
) -> onnx.ModelProto:
    what = "the given byte string" if isinstance(source, bytes) else f"'{os.fspath(source)}'"
    try:
        if isinstance(source, bytes):
            model = onnx.ModelProto.FromString(source)
        elif name := text_format_of(source):
            model = parse_text(Path(source).read_bytes(), name, what)
        else:
            model = onnx.ModelProto.FromString(read(Path(source)))
    except (DecodeError, MemoryError) as error:
        if isinstance(error, MemoryError) or "alloc failed" in str(error):
            raise MemoryError(f"out of memory: cannot read {what}") from None
        raise InvalidModelError(f"{what} {why_unreadable(source)}") from None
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


def path_of(source: ModelSource) -> Path | None:
    return Path(source).absolute() if isinstance(source, str | os.PathLike) else None


def folder_of(source: ModelSource) -> Path | None:
    """Where the model's external data lies, if that is known."""
    return path.parent if (path := path_of(source)) else None
