"""External data: its records, and the files that they may name."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from typing import NamedTuple

import onnx
from google.protobuf.message import DecodeError

from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.graphs import model_tensors
from onnx_segops.schemas.types import DTYPES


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


def set_extent(tensor: onnx.TensorProto, extent: Extent) -> None:
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.ClearField("external_data")
    for key, value in extent._asdict().items():
        tensor.external_data.add(key=key, value=str(value))


def real_files(model: onnx.ModelProto, place: Path) -> dict[str, Path]:
    """The file behind each location. ``place`` is the model's file, or the folder that it came from.

    As in onnxruntime, a file must lie in that folder, or if the model's file is a link, in the folder of its
    target. Download caches keep both as links into one folder of blobs.
    """
    folder = folder_at(place)
    files = {location: Path(os.path.realpath(folder / location)) for location in external_files(model)}
    for location, file in files.items():
        if not any(file.is_relative_to(os.path.realpath(root)) for root in _roots(place, location)):
            raise InvalidModelError(f"the model's weights in '{location}' lie outside the model's folder")
    return files


def has_linked_data(model: onnx.ModelProto, place: Path) -> bool:
    """Whether some file lies beside the target of the model's link, and not in the model's own folder."""
    return not _lie_in(real_files(model, place), place)


def follow_links(model: onnx.ModelProto, place: Path) -> str:
    """Changes the locations to those of the real files, and gives the folder that they are then in.

    onnxruntime needs this for a model in memory, since it cannot see that it came from a link.
    """
    files = real_files(model, place)
    if _lie_in(files, place):
        return os.path.abspath(folder_at(place))
    folder = os.path.commonpath([file.parent for file in files.values()])
    relocate(model, lambda location: os.path.relpath(files[location], folder))
    return folder


def relocate(model: onnx.ModelProto, new_location: Callable[[str], str]) -> None:
    for tensor in external_tensors(model):
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = new_location(os.fsdecode(entry.value))


def check_external_data(model: onnx.ModelProto, place: Path | None) -> None:
    """Checks each record, and with a place, that its file is allowed and long enough. Reads no data."""
    extents = [(tensor.name, extent_of(tensor)) for tensor in external_tensors(model)]
    if place is None:
        return
    files = real_files(model, place)
    for name, (location, offset, length) in extents:
        if files[location].stat().st_size < offset + (length or 0):
            raise InvalidModelError(f"'{location}' is truncated: it does not hold all of '{name}'")


def load_external_data(model: onnx.ModelProto, place: Path) -> onnx.ModelProto:
    """Reads the data into the model. onnx's own loader refuses every link."""
    check_external_data(model, place)
    files = real_files(model, place)
    for tensor in external_tensors(model):
        location, offset, length = extent_of(tensor)
        with open(files[location], "rb") as file:
            file.seek(offset)
            tensor.raw_data = file.read(length)
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
    return model


def folder_at(place: Path) -> Path:
    return place.parent if place.is_file() else place


def _lie_in(files: dict[str, Path], place: Path) -> bool:
    folder = os.path.realpath(folder_at(place))
    return all(file.is_relative_to(folder) for file in files.values())


def _roots(place: Path, location: str) -> Iterator[Path]:
    """The folders in which that file may lie. In a folder, the model is any link to one that names it."""
    yield folder_at(place)
    if place.is_file():
        yield Path(os.path.realpath(place)).parent
        return
    for link in filter(Path.is_symlink, place.glob("*.onnx")):
        with contextlib.suppress(OSError, DecodeError):
            if link.is_file() and location in external_files(onnx.ModelProto.FromString(link.read_bytes())):
                yield link.resolve().parent
