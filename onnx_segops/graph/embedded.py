"""Leaves a model's large embedded tensors in its file, as external data, and puts them back.

protobuf holds a model's bytes and its message at once, and each copy of the message holds the weights again.
So the tensors are cut out of the encoding before it is parsed, and spliced in as it is written.
"""

import math
import mmap
from collections.abc import Callable, Iterator
from pathlib import Path

import onnx

from onnx_segops.graph.external import Extent, extent_of, set_extent
from onnx_segops.schemas.types import DTYPES

# Begins the location of such a tensor. It is still a path to the model's file, but not one that tools write.
_MARK = ".//./" * 4
_LARGEST_PARSED = 1 << 20  # bytes

# By field number, the ways from a model to its initializers and its tensor attributes.
_FIELDS = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
}
_RAW_DATA = 9
_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}

Buffer = bytes | mmap.mmap
Pieces = list[bytes | Extent]


def is_embedded(location: str) -> bool:
    return location.startswith(_MARK)


def embedded_location(name: str) -> str:
    """The location of a tensor that lies in that file, and is to be written back into its model."""
    return _MARK + name


def without_weights(path: Path) -> bytes:
    """The file's encoding, in which each large tensor says where in that file its bytes lie."""
    if path.stat().st_size <= _LARGEST_PARSED or not path.name.isprintable():
        return path.read_bytes()
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            pieces = _edited(
                data,
                range(len(data)),
                "model",
                lambda span: len(span) > _LARGEST_PARSED,
                lambda span: [_cut(data, span, embedded_location(path.name))],
            )
        except (LookupError, RecursionError):  # It is damaged, and protobuf will say so.
            return data[:]
    return b"".join(piece for piece in pieces if isinstance(piece, bytes))


def with_weights(model: onnx.ModelProto) -> Pieces:
    """The model's encoding, with an extent wherever a tensor's bytes must be copied in."""
    data, mark = model.SerializeToString(), _MARK.encode()
    return _edited(
        data,
        range(len(data)),
        "model",
        lambda span: data.find(mark, span.start, span.stop) >= 0,
        lambda span: _restored(data[span.start : span.stop]),
    )


def size_of(pieces: Pieces) -> int:
    return sum(len(piece) if isinstance(piece, bytes) else piece.length or 0 for piece in pieces)


def _cut(data: Buffer, span: range, location: str) -> bytes:
    found = [(start, content) for number, start, content in _fields(data, span) if number == _RAW_DATA]
    if len(found) == 1:
        ((start, raw),) = found
        tensor = onnx.TensorProto.FromString(data[span.start : start] + data[raw.stop : span.stop])
        dtype = DTYPES.get(tensor.data_type)
        is_whole = len(raw) == math.prod(tensor.dims) * dtype.itemsize if dtype else len(raw) > 0
        if is_whole and tensor.data_location == tensor.DEFAULT and tensor.data_type != tensor.STRING:
            set_extent(tensor, Extent(location, raw.start, len(raw)))
            return tensor.SerializeToString()
    return data[span.start : span.stop]


def _restored(encoded: bytes) -> Pieces:
    tensor = onnx.TensorProto.FromString(encoded)
    if tensor.data_location != tensor.EXTERNAL or not is_embedded((extent := extent_of(tensor)).location):
        return [encoded]
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")
    return [tensor.SerializeToString(), _header(_RAW_DATA, extent.length or 0), extent]


def _edited(
    data: Buffer, span: range, kind: str, wanted: Callable[[range], bool], edit: Callable[[range], Pieces]
) -> Pieces:
    """A message of that kind, with ``edit`` applied to its tensors. Only ``wanted`` parts are entered."""
    if not wanted(span):
        return [data[span.start : span.stop]]
    if kind == "tensor":
        return edit(span)
    pieces: Pieces = []
    done = span.start
    for number, start, content in _fields(data, span):
        if number in _FIELDS[kind] and wanted(content):
            inner = _edited(data, content, _FIELDS[kind][number], wanted, edit)
            pieces += [data[done:start], _header(number, size_of(inner)), *inner]
            done = content.stop
    return [*pieces, data[done : span.stop]]


def _fields(data: Buffer, span: range) -> Iterator[tuple[int, int, range]]:
    """The number, the start and the content of each field that has a length."""
    position = span.start
    while (start := position) < span.stop:
        key, position = _varint(data, position)
        length, position = _varint(data, position) if key & 7 in (_VARINT, _DELIMITED) else (0, position)
        if key & 7 != _VARINT:
            position += length if key & 7 == _DELIMITED else _FIXED_SIZES[key & 7]
        if position > span.stop or key < 8:
            raise IndexError("no field of this message")
        if key & 7 == _DELIMITED:
            yield key >> 3, start, range(position - length, position)


def _varint(data: Buffer, position: int) -> tuple[int, int]:
    value = 0
    for k in range(10):
        value |= (data[position + k] & 0x7F) << 7 * k
        if data[position + k] < 0x80:
            return value, position + k + 1
    raise IndexError("a number without an end")


def _header(number: int, length: int) -> bytes:
    encoded = bytearray()
    for value in (number << 3 | _DELIMITED, length):
        while value >= 0x80:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)
