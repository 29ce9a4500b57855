"""The formats that a model's file may have, beside binary ONNX."""

import os
import re

import onnx
from google.protobuf import json_format, text_format

from onnx_segops.errors import InvalidModelError

_BINARY_START = b"\x08"  # The key of ir_version, which no text begins with.
_TEXT_STARTS = {"json": rb'\{\s*"', "textproto": rb"ir_version\s*:", "onnxtxt": rb"<\s*ir_version"}
# onnx's parser raises RuntimeError, ValueError or IndexError for some numbers.
_ERRORS = (json_format.Error, text_format.Error, onnx.parser.ParseError, RuntimeError, ValueError, IndexError)

PathName = str | os.PathLike[str]


def named_format(path: PathName) -> str | None:
    """The text format that onnx takes a file of this name to have, if any."""
    name = onnx.serialization.registry.get_format_from_file_extension(os.path.splitext(path)[1])
    return name if name in _TEXT_STARTS else None


def text_format_of(source: bytes | PathName) -> str | None:
    """The text format to read a file in. Binary ONNX is read as such under any name."""
    if isinstance(source, bytes) or (name := named_format(source)) is None:
        return None
    return None if _start(source).startswith(_BINARY_START) else name


def is_ort_format(source: bytes | PathName) -> bool:
    return _start(source)[4:8] == b"ORTM"


def parse_text(data: bytes, name: str, what: str) -> onnx.ModelProto:
    try:
        text = data.decode("utf-8-sig")
        if name == "onnxtxt":  # Its serializer warns on every use.
            return onnx.parser.parse_model(text)
        return onnx.serialization.registry.get(name).deserialize_proto(text, onnx.ModelProto())
    except _ERRORS as error:
        cause = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else str(error)
        cause = " ".join(cause.split())[:300]
        raise InvalidModelError(f"{what} is not an ONNX model in the {name} format: {cause}") from None


def why_unreadable(source: bytes | PathName) -> str:
    """What to say of something that is not binary ONNX."""
    if is_ort_format(source):
        return "is in ORT format, which can only be run: use the ONNX model that it was made from"
    for name, start in _TEXT_STARTS.items():
        if re.match(rb"(?:\xef\xbb\xbf)?\s*" + start, _start(source)):
            return f"is not an ONNX model, unless in the {name} format, whose files must be named *.{name}"
    return "is not an ONNX model, or is truncated"


def _start(source: bytes | PathName) -> bytes:
    if isinstance(source, bytes):
        return source[:64]
    with open(source, "rb") as file:
        return file.read(64)
