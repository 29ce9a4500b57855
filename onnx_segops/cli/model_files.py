"""Writes a model that was made from another one, with its external data."""

import shutil
from pathlib import Path

import onnx

from onnx_segops.cli.files import whole_file
from onnx_segops.errors import InvalidInputError, InvalidModelError
from onnx_segops.schemas.files import external_files, read_model
from onnx_segops.schemas.graphs import model_tensors

_ALIGNMENT = 1 << 16  # So that onnxruntime can still map the weights, on Windows too.


def check_target(source: Path, target: Path, *also_read: Path) -> None:
    """Refuses a target that would overwrite something that is read."""
    weights = [source.parent / location for location in external_files(read_model(source))]
    for written in (target, _data_file(target)) if weights else (target,):
        if written.exists() and any(map(written.samefile, (source, *weights, *also_read))):
            raise InvalidInputError(f"the output '{written}' is also an input: choose another name")


def write_model(model: onnx.ModelProto, source: Path, target: Path) -> None:
    """External data is streamed into a file of the target's own, so that it outlives the source's."""
    locations = sorted(external_files(model))
    with whole_file(target) as partial:
        if not locations:
            partial.write_bytes(model.SerializeToString())
            return
        with whole_file(_data_file(target)) as data, open(data, "wb") as joined:
            spans = {}
            for location in locations:
                if Path(location).is_absolute() or ".." in Path(location).parts:
                    raise InvalidModelError(f"'{source}' keeps weights in '{location}', outside its folder")
                start = joined.seek(-joined.tell() % _ALIGNMENT, 1)
                with open(source.parent / location, "rb") as part:
                    shutil.copyfileobj(part, joined, 1 << 22)
                spans[location] = (start, joined.tell())
            for tensor in model_tensors(model):
                if tensor.data_location == onnx.TensorProto.EXTERNAL:
                    _relocate(tensor, spans, _data_file(target).name)
            partial.write_bytes(model.SerializeToString())


def _data_file(target: Path) -> Path:
    return target.with_name(f"{target.name}.data")


def _relocate(tensor: onnx.TensorProto, spans: dict[str, tuple[int, int]], location: str) -> None:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    start, end = spans[entries["location"]]
    offset = start + int(entries.get("offset", 0))
    length = int(entries.get("length", end - offset))
    if not start <= offset <= offset + length <= end:
        raise InvalidModelError(
            f"'{entries['location']}' is truncated: it does not hold all of '{tensor.name}'"
        )
    tensor.ClearField("external_data")
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))
