"""The files that commands write, which appear whole or not at all."""

import contextlib
import io
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import click
import onnx

from onnx_segops.errors import InvalidInputError, InvalidModelError
from onnx_segops.graph.embedded import is_embedded, size_of, with_weights
from onnx_segops.graph.external import Extent, extent_of, external_files, external_tensors, set_extent
from onnx_segops.graph.files import ModelFile, read_model
from onnx_segops.graph.formats import named_format, parse_text, text_format_of
from onnx_segops.graph.graphs import copy_of

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
_ALIGNMENT = 1 << 16  # So that onnxruntime can still map the weights, on Windows too.
_CHUNK = 1 << 22


def check_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuses a path that cannot be written, or is one of the inputs under any name."""
    folder = Path(os.path.realpath(path)).parent
    if not folder.is_dir():
        missing = folder if path.parent.is_dir() else path.parent
        raise InvalidInputError(f"cannot write '{path}': the folder '{missing}' does not exist")
    if not os.access(folder, os.W_OK):
        raise InvalidInputError(f"cannot write '{path}': the folder '{folder}' is not writable")
    if path.exists() and not path.is_file():
        raise InvalidInputError(f"cannot write '{path}': it is not a regular file")
    if path.exists() and any(map(path.samefile, inputs)):
        raise InvalidInputError(f"the output '{path}' is also an input: choose another name")


@contextlib.contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """A path to write to. The file takes the place of ``path``, and its mode, only if the block succeeds."""
    check_output(path)
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".segops-{secrets.token_hex(4)}.partial")
    try:
        yield partial
        with open(partial, "r+b") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        os.replace(partial, target)
    except OSError as error:
        if error.filename not in (None, os.fspath(partial)):
            raise
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        partial.unlink(missing_ok=True)


def report_written(path: Path) -> None:
    click.echo(f"Wrote {click.format_filename(path)}.")


def files_of(source: ModelFile) -> list[Path]:
    """The model's file, and those of its external data."""
    return [source.path, *(source.path.parent / location for location in _data_files(source.model))]


def check_target(source: ModelFile, target: Path, *also_read: Path) -> None:
    """Refuses a target that cannot be written, or that would overwrite something that is read."""
    if target.suffix.lower() == ".ort":
        raise InvalidInputError(f"cannot write '{target}': only onnxruntime writes the ORT format")
    if named_format(target) == "onnxtxt":
        raise InvalidInputError(f"cannot write '{target}': the onnxtxt format leaves out parts of a model")
    own = files_of(source)
    check_output(target, [*own, *also_read])
    if len(own) > 1:
        check_output(_data_file(target), [*own, *also_read])


def write_model(model: onnx.ModelProto, source: Path, target: Path) -> None:
    """External data is streamed into a file of the target's own, so that it outlives the source's.

    Two files cannot be replaced in one step. So where the data file exists, the target first moves to a
    spare one: however the process ends, the target is the old model or the new one, with its own data.
    """
    if not _data_files(model):
        _write_file(model, source, target)
        return
    data = _data_file(target)
    spare = data.with_suffix(f".{secrets.token_hex(4)}.data")
    created, mode = [], data.stat().st_mode if data.exists() else None
    try:
        if os.path.lexists(data):
            created.append(spare)
            _write_pair(model, source, target, spare, mode)
            data.unlink()
        created.append(data)
        _write_pair(model, source, target, data, mode)
    finally:
        for path in created:
            if not _uses(target, path):
                path.unlink(missing_ok=True)


def _data_files(model: onnx.ModelProto) -> set[str]:
    return {location for location in external_files(model) if not is_embedded(location)}


def _data_file(target: Path) -> Path:
    real = Path(os.path.realpath(target))
    if not real.parent.samefile(target.parent):
        raise InvalidInputError(
            f"'{target}' links to another folder, and external data can lie in only one: name '{real}'"
        )
    if not real.name.isprintable():
        raise InvalidInputError(f"{real.name!r} is not plain text, as the name of external data must be")
    return target.with_name(f"{real.name}.data")


def _uses(target: Path, data: Path) -> bool:
    with contextlib.suppress(FileNotFoundError, InvalidModelError):
        content, name = target.read_bytes(), text_format_of(target)
        return data.name in external_files(parse_text(content, name, "") if name else read_model(content))
    return False


def _write_pair(model: onnx.ModelProto, source: Path, target: Path, data: Path, mode: int | None) -> None:
    """The data file is in place before the model that names it."""
    model, spans = copy_of(model), {}
    with whole_file(data) as partial, open(partial, "wb") as joined:
        if mode is not None:
            partial.chmod(mode)
        for location in sorted(_data_files(model)):
            start = joined.seek(-joined.tell() % _ALIGNMENT, 1)
            with open(source.parent / location, "rb") as part:
                shutil.copyfileobj(part, joined, _CHUNK)
            spans[location] = (start, joined.tell())
        joined.truncate()  # An empty last file still has its offset inside.
    for tensor in external_tensors(model):
        location, offset, length = extent_of(tensor)
        if location in spans:
            start, end = spans[location]
            length = end - start - offset if length is None else length
            set_extent(tensor, Extent(data.name, start + offset, length))
    _write_file(model, source, target)


def _write_file(model: onnx.ModelProto, source: Path, target: Path) -> None:
    """In the format that onnx takes from the target's name."""
    with whole_file(target) as partial, open(partial, "wb") as file:
        if (name := named_format(target)) is None:
            _encode(model, source, file)
            return
        _encode(model, source, binary := io.BytesIO())
        text = onnx.serialization.registry.get(name).serialize_proto(read_model(binary.getvalue()))
        parse_text(text, name, f"nothing was written, since what '{target}' would hold")
        file.write(text)


def _encode(model: onnx.ModelProto, source: Path, file: BinaryIO) -> None:
    """The tensors that were left in the source's file are streamed from there."""
    pieces = with_weights(model)
    if size_of(pieces) > onnx.checker.MAXIMUM_PROTOBUF:
        raise InvalidInputError("the result is over protobuf's 2 GiB: save the source with external data")
    for piece in pieces:
        if isinstance(piece, bytes):
            file.write(piece)
            continue
        with open(source.parent / piece.location, "rb") as part:
            part.seek(piece.offset)
            left = piece.length or 0
            while left and (chunk := part.read(min(left, _CHUNK))):
                left -= file.write(chunk)
        if left:
            raise InvalidInputError(f"'{source}' was changed while it was read")
