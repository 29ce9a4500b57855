"""The operators' results while tracing, from the shape rules that onnx's inference uses."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from typing import Any

import torch

from onnx_segops.errors import InvalidInputError
from onnx_segops.schemas import DOMAIN, Signature
from onnx_segops.schemas.facts import Dim, Fact
from onnx_segops.schemas.ops.interpolate import spatial_axes
from onnx_segops.schemas.signature import Input
from onnx_segops.torch.tensors import TORCH_DTYPES, device_of, element_type, to_array

Size = int | torch.SymInt

# A size times a multiple of 1/16 is exact in float32 for any axis of an image or a volume.
_EXACT_DENOMINATOR = 16


@contextlib.contextmanager
def labelled(signature: Signature) -> Iterator[None]:
    """Puts the operator's name before the message of a refusal."""
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(f"{DOMAIN}.{signature.name}: {error}") from None


def count_outputs(signature: Signature, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> int:
    """``attrs`` have been parsed. Of ``inputs``, only the presence counts."""
    if not signature.outputs[-1].variadic:
        return len(signature.outputs)
    with labelled(signature):
        return len(signature.infer([None if value is None else Fact() for value in inputs], attrs))


class _Symbols:
    """Names torch's symbolic sizes for the shape rules, and finds them again."""

    def __init__(self) -> None:
        self._sizes: dict[str, Size] = {}

    def name(self, size: Size) -> Dim:
        if isinstance(size, int):
            return size
        self._sizes[str(size)] = size
        return str(size)

    def size(self, dim: Dim) -> Size:
        if isinstance(dim, int):
            return dim
        if str(dim) not in self._sizes:
            self._sizes[str(dim)] = torch.library.get_ctx().new_dynamic_size()
        return self._sizes[str(dim)]

    def fact(self, spec: Input, value: Any) -> Fact:
        if isinstance(value, torch.Tensor):
            return Fact(element_type(spec, value), tuple(map(self.name, value.shape)))
        items = value if isinstance(value, Sequence) else [value]
        if not any(isinstance(item, torch.SymInt) for item in items):
            return Fact.of_array(to_array(spec, value))
        shape = (len(items),) if items is value else ()
        return Fact(spec.type.types[0], shape, symbols=tuple(map(self.name, items)))


def infer(
    signature: Signature, inputs: Sequence[Any], attrs: Mapping[str, Any]
) -> list[tuple[list[Size], torch.dtype]]:
    """Checks a call as far as its types and shapes allow, and gives each result's shape and type."""
    symbols, specs = _Symbols(), signature.inputs_for(len(inputs))
    given = {spec.name: value for spec, value in zip(specs, inputs, strict=False)}
    with labelled(signature):
        parsed = signature.parse_attributes(attrs)
        facts = [None if given.get(i.name) is None else symbols.fact(i, given[i.name]) for i in specs]
        outputs = signature.infer(facts, parsed)
    derived = _derived_sizes(signature.name, given, parsed)
    return [
        (
            [derived[k] if k in derived else symbols.size(dim) for k, dim in enumerate(fact.shape or ())],
            TORCH_DTYPES[fact.element_type],
        )
        for fact in outputs
    ]


def run(signature: Signature, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> list[torch.Tensor]:
    device = device_of(signature.inputs, inputs)
    return [
        torch.empty(shape, dtype=dtype, device=device) for shape, dtype in infer(signature, inputs, attrs)
    ]


def _derived_sizes(op: str, given: Mapping[str, Any], attrs: Mapping[str, Any]) -> dict[int, Size]:
    """By axis, the sizes that are arithmetic on others, which torch can state and onnx cannot."""
    if op in ("PackSegments", "SegmentReduce", "EmbeddingBag"):
        has_offsets = attrs["encoding"] == "offsets" and given.get("segments") is not None
        return {0: given["segments"].shape[0] - 1} if has_offsets else {}
    if op == "EmbeddingBags" and given["segments"] is not None:
        tables = sum(name.startswith("tensors[") for name in given)
        return {0: (given["segments"].shape[0] - (attrs["encoding"] == "offsets")) // tables}
    if op == "EmbeddingBags" and not attrs["sections"] and (attrs["segmented"] or [1])[0]:
        has_offsets = attrs["encodings"][0] == 1 if attrs["encodings"] else attrs["encoding"] == "offsets"
        return {0: given["tensors[2]"].shape[0] - has_offsets}
    if op == "SplitByRef" and attrs["num"]:
        return {0: given["X"].shape[0] // attrs["num"]}
    if op == "Interpolate" and isinstance(given.get("scale"), Sequence):
        shape, axes = given["X"].shape, spatial_axes(given["X"].ndim, attrs["data_format"])
        ratios = [Fraction(scale) for scale in given["scale"]] * len(axes)
        return {
            axis: shape[axis] * ratio.numerator // ratio.denominator
            for axis, ratio in zip(axes, ratios, strict=False)
            if isinstance(shape[axis], torch.SymInt) and ratio.denominator <= _EXACT_DENOMINATOR
        }
    return {}
