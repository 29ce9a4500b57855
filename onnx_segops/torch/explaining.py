"""Turns a failed export into one short message: the line of the model's code, the cause, and the cure."""

import re
import traceback
from collections.abc import Iterator

import torch

from onnx_segops.torch import internals
from onnx_segops.torch.branches import Unexportable

_LONGEST_CAUSE = 300
# By a pattern in torch's message: the cause, if we can say it better, and what to write instead.
_KNOWN = {
    r"No ONNX function found for <?(?:OpOverload\(op=')?([\w.]+)": (
        "{0} has no translation to ONNX",
        "Write it with other operators, or give it one in custom_translation_table",
    ),
    r"\.numpy\(\) is not supported|Cannot access data pointer|to numpy": (
        "the tensor's values leave torch here, for numpy or another library, and a trace cannot follow",
        "Compute this with torch's functions, or before the model and pass it in",
    ),
    r"data-dependent expression|specialized integer": (
        "an operator needs a number that comes from data",
        "State what holds of it with torch._check, or use a mask in place of a selection",
    ),
    r"unhashable type: non-nested SymInt": (
        "a size or an item is used as a key of a dict or a set",
        "Look it up in a tensor",
    ),
    r"Constraints violated|Found the following conflicts": (
        "",
        "Use torch.export.Dim.AUTO for that axis, or leave out dynamic_shapes",
    ),
    r"no fake impl|There was no fake|Meta' backend|Meta tensors": (
        "",
        "Give the operator a fake kernel with torch.library.register_fake, and a translation",
    ),
    r"Unsupported input type <class '(?:.*\.)?(\w+)'>": (
        "an argument of class {0} is neither a tensor nor a container that torch knows",
        "Pass tensors, in tuples, lists and dicts, or use torch.export.register_dataclass",
    ),
    r"Found <class '(?:.*\.)?(\w+)'> in output": (
        "a result of class {0} is neither a tensor nor a container that torch knows",
        "Return tensors, in tuples, lists and dicts, or use torch.export.register_dataclass",
    ),
    r"unsupported input|not a known type|Expected all .* to be": (
        "",
        "Pass and return tensors, in tuples, lists and dicts",
    ),
}
_OTHERWISE = "Write this step with other operators"


def explained(
    error: BaseException, remark: str | None = None, start: internals.Place | None = None
) -> torch.onnx.OnnxExporterError:
    """``remark`` takes the place of the cure, and ``start`` is named if no line is at fault."""
    chain = list(_chain(error))
    places = next(filter(None, map(_places, reversed(chain))), [start] if start else [])
    cause, cure = _diagnosis(chain[-1])
    own = [place for place in places if not place.is_installed] or places[:1]
    where = f"{own[-1]}, `{own[-1].source}`" if own else "the model"
    if own and places[-1] != own[-1]:
        where += f" (in {places[-1]})"
    kind = type(error) if isinstance(error, torch.onnx.OnnxExporterError) else torch.onnx.OnnxExporterError
    return kind(f"cannot export {where}: {cause}. {remark or cure}")


def is_raised_by_the_model(error: BaseException | None) -> bool:
    """Whether a ``raise`` or an ``assert`` in the model's code is the cause."""
    *_, cause = _chain(error)
    frames = list(traceback.walk_tb(cause.__traceback__))
    place = internals.place_of(*frames[-1]) if frames else None
    return place is not None and place.source.startswith(("raise", "assert"))


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _places(error: BaseException) -> list[internals.Place]:
    """From the outermost call. After the trace, it is a node of the graph that remembers them."""
    frames = list(traceback.walk_tb(error.__traceback__))
    if places := [place for frame, line in frames if (place := internals.place_of(frame, line))]:
        return places
    nodes = (v for frame, _ in reversed(frames) for v in frame.f_locals.values() if type(v) is torch.fx.Node)
    stack = next((node.stack_trace for node in nodes if node.stack_trace), "")
    places = [
        internals.Place(file, int(line)) for file, line in re.findall(r'File "(.*)", line (\d+)', stack)
    ]
    return [place for place in places if place.is_of_model]


def _diagnosis(error: BaseException) -> tuple[str, str]:
    if isinstance(error, Unexportable):
        return error.args[0], error.args[1]
    first = next(iter(str(error).strip().splitlines()), "")
    said = f"{type(error).__name__}: {first[:_LONGEST_CAUSE]}".rstrip(".: ")
    for pattern, (cause, cure) in _KNOWN.items():
        if match := re.search(pattern, str(error)):
            return cause.format(*match.groups()) or said, cure
    return said, _OTHERWISE
