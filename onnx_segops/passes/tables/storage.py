"""Reads tables a block of rows at a time, and collects a model's external data in files of its own."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
import onnx_ir as ir

from onnx_segops.errors import InvalidInputError
from onnx_segops.graph.embedded import embedded_location, is_embedded
from onnx_segops.graph.external import Extent, extent_of, external_tensors, set_extent
from onnx_segops.kernels.limits import blocks
from onnx_segops.schemas.types import DTYPES

_ALIGNMENT = 1 << 16  # So that onnxruntime can map a large tensor.
_CHUNK = 1 << 22
# Stands for the new files until the model's other external data has been copied there too.
_PENDING = "segops-pending/"


def row_blocks(table: ir.TensorProtocol) -> Iterator[np.ndarray]:
    """A file is read and not mapped, so that its pages never count as this process's."""
    (rows, width), dtype = table.shape.numpy(), DTYPES[int(table.dtype)]
    if not isinstance(table, ir.ExternalTensor):
        array = table.numpy()
        yield from (array[block] for block in blocks(rows, width))
        return
    with open(table.path, "rb") as file:
        file.seek(table.offset or 0)
        for block in blocks(rows, width):
            size = (block.stop - block.start) * width * dtype.itemsize
            yield np.frombuffer(_read(file, size), dtype).reshape(-1, width)


def _read(file: BinaryIO, size: int) -> bytes:
    if len(data := file.read(size)) < size:
        raise InvalidInputError(f"'{file.name}' was changed while it was read")
    return data


class Store(contextlib.ExitStack):
    """Where new tensors go: into the model, or with a ``path``, where the ones that they replace were.

    A command leaves large embedded tensors in their file. Those get a second file, and stay marked.
    """

    def __init__(self, path: Path | None) -> None:
        super().__init__()
        self._path, self._files = path, dict[str, BinaryIO]()

    def put(
        self, parts: Iterable[np.ndarray], shape: tuple[int, int], old: ir.TensorProtocol
    ) -> ir.TensorProtocol:
        """A uint8 tensor of these rows. If making them raises, nothing stays."""
        if self._path is None or not isinstance(old, ir.ExternalTensor):
            array, start = np.empty(shape, np.uint8), 0
            for part in parts:
                array[start : (start := start + len(part))] = part
            return ir.Tensor(array)
        location, offset, length = self._append(str(old.location), (part.tobytes() for part in parts))
        return ir.ExternalTensor(
            _PENDING + location, offset, length, ir.DataType.UINT8, shape=ir.Shape(shape), name=old.name or ""
        )

    def collect(self, model: onnx.ModelProto, folder: Path | None) -> None:
        """Copies what the model still needs of its old external data."""
        copied: dict[Extent, Extent] = {}
        for tensor in external_tensors(model) if self._path else ():
            extent = extent_of(tensor)
            if extent.location.startswith(_PENDING):
                copied[extent] = extent._replace(location=extent.location.removeprefix(_PENDING))
            elif extent not in copied:
                copied[extent] = self._append(extent.location, _chunks(folder or Path(), extent))
            set_extent(tensor, copied[extent])

    def _append(self, old_location: str, chunks: Iterable[bytes]) -> Extent:
        assert self._path is not None
        stays_embedded = is_embedded(old_location)
        name = self._path.name + ".embedded" * stays_embedded
        if name not in self._files:
            self._files[name] = self.enter_context(self._path.with_name(name).open("xb"))
        file, chunks = self._files[name], iter(chunks)
        end, first = file.tell(), next(chunks, b"")
        start = file.seek(-end % (_ALIGNMENT if len(first) >= _ALIGNMENT else 64), 1)
        try:
            file.write(first)
            file.writelines(chunks)
        except BaseException:
            file.seek(end)
            raise
        finally:
            file.truncate()
        return Extent(embedded_location(name) if stays_embedded else name, start, file.tell() - start)


def _chunks(folder: Path, extent: Extent) -> Iterator[bytes]:
    with open(folder / extent.location, "rb") as file:
        end = file.seek(0, 2) if extent.length is None else extent.offset + extent.length
        for start in range(file.seek(extent.offset), end, _CHUNK):
            yield _read(file, min(_CHUNK, end - start))
