"""The record that describes an operator, and the checks that follow from it alone.

A later version of an operator only adds to it: optional inputs and outputs at the end, and attributes whose
defaults keep the earlier meaning. Each states its ``since_version``. onnxruntime keeps one schema per custom
operator and never tells a kernel which version the model imports, so a node's own form must say what it
means. It follows that one kernel serves every version, and that raising a model's import changes no result.
"""

from __future__ import annotations

import functools
import itertools
import math
import numbers
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from onnx import AttributeProto, TensorProto

from onnx_segops.errors import InvalidInputError
from onnx_segops.schemas.facts import Fact, Shape, format_shape
from onnx_segops.schemas.types import INDEX, INT64_MAX, UNKNOWN, type_name

DOMAIN = "ai.segops"


@dataclass(frozen=True)
class TypeVariable:
    """Inputs and outputs that share a variable have one element type, out of ``types``.

    Data is moved or reduced. The other inputs steer, and shape rules read their values.
    """

    name: str
    types: tuple[int, ...]
    is_data: bool = False


INT64 = TypeVariable("Tint64", (TensorProto.INT64,))


def data_type(types: tuple[int, ...], name: str = "T") -> TypeVariable:
    return TypeVariable(name, types, is_data=True)


def index_type(name: str) -> TypeVariable:
    return TypeVariable(f"T{name}", INDEX)


@dataclass(frozen=True)
class Input:
    """``rank`` gives the least and greatest; a ``host`` input stays in CPU memory on any device.

    The last input may be ``variadic``: one or more tensors, of one type unless it is not ``homogeneous``.
    """

    name: str
    type: TypeVariable
    doc: str
    rank: tuple[int, int | None] = (0, None)
    optional: bool = False
    host: bool = False
    variadic: bool = False
    homogeneous: bool = True
    since_version: int = 1


@dataclass(frozen=True)
class Output:
    name: str
    type: TypeVariable
    doc: str
    optional: bool = False
    variadic: bool = False
    since_version: int = 1


@dataclass(frozen=True)
class Attribute:
    """With a ``default`` of None, absence has a meaning of its own, unless the attribute is ``required``.

    A flag is an int, 0 or 1. A float is a float32, and never NaN. A string without ``choices`` is free text.
    A program is text that the library parses when it loads the node.
    """

    name: str
    kind: Literal["int", "flag", "ints", "float", "floats", "string", "program"]
    default: float | str | None
    doc: str
    choices: tuple[str, ...] = ()
    minimum: float = -math.inf
    maximum: float = math.inf
    required: bool = False
    since_version: int = 1

    @property
    def onnx_type(self) -> AttributeProto.AttributeType:
        return getattr(AttributeProto, {"flag": "INT", "program": "STRING"}.get(self.kind, self.kind.upper()))

    def parse(self, value: Any) -> Any:
        """The value as a plain number, str or tuple of numbers, if it is allowed. None gives the default."""
        if value is None and self.required:
            raise InvalidInputError(f"attribute {self.name} is missing")
        if value is None:
            return self.parse(self.default) if isinstance(self.default, float) else self.default
        if self.kind in ("string", "program"):
            text = value.decode(errors="replace") if isinstance(value, bytes) else value
            if not isinstance(text, str) or (self.choices and text not in self.choices):
                raise self._refusal(self.name, text, one_of(self.choices or ["a string"]))
            return text
        number, plural = (self._float, "numbers") if "float" in self.kind else (self._integer, "integers")
        if self.kind not in ("ints", "floats"):
            return number(self.name, value)
        items = value.tolist() if isinstance(value, np.ndarray) else value
        if isinstance(items, str | bytes) or not isinstance(items, Sequence):
            raise self._refusal(self.name, value, f"a list of {plural}")
        return tuple(number(f"{self.name}[{i}]", item) for i, item in enumerate(items))

    def _integer(self, name: str, value: Any) -> float:
        if not isinstance(value, numbers.Integral | np.bool_):
            raise self._refusal(name, value, "an integer")
        number = int(value)
        if self.kind == "flag" and number not in (0, 1):
            raise self._refusal(name, number, "0 or 1")
        return _in_range(name, number, max(self.minimum, -INT64_MAX - 1), min(self.maximum, INT64_MAX), "")

    def _float(self, name: str, value: Any) -> float:
        if not isinstance(value, numbers.Real) or value != value:
            raise self._refusal(name, value, "a number")
        with np.errstate(over="ignore"):
            number, least, most = np.array([value, self.minimum, self.maximum], np.float32).tolist()
        return _in_range(name, number, least, most, "g")

    @staticmethod
    def _refusal(name: str, value: Any, expected: str) -> InvalidInputError:
        return InvalidInputError(f"attribute {name} is {value!r}, expected {expected}")


@dataclass(frozen=True)
class Call:
    """One use of an operator, as its shape rule sees it: defaults filled in, types and ranks checked."""

    inputs: Mapping[str, Fact]
    attrs: Mapping[str, Any]
    num_outputs: int | None
    omitted_outputs: Collection[int] = ()

    def has_output(self, position: int) -> bool:
        return position < (self.num_outputs or 0) and position not in self.omitted_outputs

    def variadic(self, name: str) -> list[Fact]:
        """The tensors of a variadic input, which ``inputs`` has as ``name[0]``, ``name[1]`` and so on."""
        return [fact for key, fact in self.inputs.items() if key.startswith(f"{name}[")]


@dataclass(frozen=True)
class Signature:
    """``rule`` refuses whatever is known to be wrong and returns the shape of each output."""

    name: str
    doc: str
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    attributes: tuple[Attribute, ...]
    rule: Callable[[Call], Sequence[Shape | None]]
    since_version: int = 1

    def __post_init__(self) -> None:
        sides: list[Sequence[Input | Output]] = [self.inputs, self.outputs]
        for specs in sides:
            for earlier, spec in itertools.pairwise(specs):
                is_added = spec.since_version > self.since_version
                if earlier.variadic or earlier.since_version > spec.since_version:
                    raise ValueError(f"{self.name}: {earlier.name} must come after {spec.name}")
                if is_added and (spec.variadic or not spec.optional):
                    raise ValueError(f"{self.name}: {spec.name} is added later, so it must be optional")
        for attribute in self.attributes:
            if attribute.required and attribute.since_version > self.since_version:
                raise ValueError(f"{self.name}: {attribute.name} is added later, so it must be optional")

    @property
    def parts(self) -> list[Input | Output | Attribute]:
        return [*self.inputs, *self.outputs, *self.attributes]

    @property
    def versions(self) -> list[int]:
        """The versions of the domain that brought the operator or added to it."""
        return sorted({max(part.since_version, self.since_version) for part in self.parts})

    def at(self, version: int) -> Signature:
        """The operator as a model that imports this version sees it."""
        return replace(
            self,
            inputs=tuple(spec for spec in self.inputs if spec.since_version <= version),
            outputs=tuple(spec for spec in self.outputs if spec.since_version <= version),
            attributes=tuple(spec for spec in self.attributes if spec.since_version <= version),
            since_version=max(since for since in self.versions if since <= version),
        )

    def needed_version(self, inputs: int, outputs: int, attributes: Collection[str]) -> tuple[int, str]:
        """The lowest version that has a node of so many inputs and outputs, and what in it needs that."""
        needs = [
            (self.since_version, "the operator"),
            *((spec.since_version, f"input {spec.name}") for spec in self.inputs[:inputs]),
            *((spec.since_version, f"output {spec.name}") for spec in self.outputs[:outputs]),
            *((a.since_version, f"attribute {a.name}") for a in self.attributes if a.name in attributes),
        ]
        return max(needs, key=lambda need: need[0])

    @functools.cached_property
    def output_flags(self) -> dict[str, int]:
        """The keywords by which a Python function returns a later version's output, and its position.

        Without them a function returns what it always has.
        """
        later = [(k, spec) for k, spec in enumerate(self.outputs) if spec.since_version > self.since_version]
        return {f"return_{spec.name}": position for position, spec in later}

    def returning(self, flags: Mapping[str, Any]) -> Signature:
        """The operator with its first version's outputs, and those up to the last that ``flags`` asks for."""
        asked = [position + 1 for flag, position in self.output_flags.items() if flags.get(flag)]
        count = max(asked, default=len(self.outputs) - len(self.output_flags))
        return self if count == len(self.outputs) else replace(self, outputs=self.outputs[:count])

    @property
    def function_name(self) -> str:
        return re.sub(r"(?<!^)(?=[A-Z])", "_", self.name).lower()

    def inputs_for(self, count: int) -> tuple[Input, ...]:
        """The inputs of a call that is given ``count``, with one for each tensor of a variadic input."""
        last = self.inputs[-1]
        if not last.variadic:
            return self.inputs
        specs = list(self.inputs[:-1])
        for k in range(max(count - len(specs), 1)):
            variable = last.type if last.homogeneous else replace(last.type, name=f"{last.type.name}[{k}]")
            specs.append(replace(last, name=f"{last.name}[{k}]", type=variable, variadic=False))
        return tuple(specs)

    def output(self, position: int) -> Output:
        return self.outputs[min(position, len(self.outputs) - 1)]

    def parse_attributes(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every attribute's value: the given one, checked, or else its default."""
        known = [attribute.name for attribute in self.attributes]
        for name in given:
            if name not in known:
                raise InvalidInputError(f"attribute {name} is unknown, expected {one_of(known)}")
        return {attribute.name: attribute.parse(given.get(attribute.name)) for attribute in self.attributes}

    def infer(
        self,
        inputs: Sequence[Fact | None],
        attrs: Mapping[str, Any],
        num_outputs: int | None = None,
        omitted_outputs: Collection[int] = (),
    ) -> list[Fact]:
        """Checks a call with parsed attributes and describes its outputs. None is an omitted input."""
        specs, is_variadic = self.inputs_for(len(inputs)), self.outputs[-1].variadic
        if len(inputs) > len(specs):
            raise InvalidInputError(f"has {len(inputs)} inputs, expected at most {len(specs)}")
        if not is_variadic:
            num_outputs = len(self.outputs) if num_outputs is None else num_outputs
            if num_outputs > len(self.outputs):
                raise InvalidInputError(f"has {num_outputs} outputs, expected at most {len(self.outputs)}")
        present = {spec.name: fact for spec, fact in zip(specs, inputs, strict=False) if fact is not None}
        bound = _check_inputs(specs, present)
        shapes = self.rule(Call(present, attrs, num_outputs, omitted_outputs))[:num_outputs]
        variables = [self.output(position).type for position in range(len(shapes))]
        # Where all inputs of an output's type are omitted, it has the first that it may.
        open_types = {spec.type for spec in specs if spec.name in present and spec.type.types[1:]}
        return [
            Fact(bound.get(variable, UNKNOWN) if variable in open_types else variable.types[0], shape)
            for variable, shape in zip(variables, shapes, strict=True)
        ]


def _check_inputs(specs: Sequence[Input], present: Mapping[str, Fact]) -> dict[TypeVariable, int]:
    first: dict[TypeVariable, str] = {}
    for spec in specs:
        fact = present.get(spec.name)
        if fact is None:
            if not spec.optional:
                raise InvalidInputError(f"input {spec.name} is missing")
            continue
        _check_rank(spec, fact)
        if fact.element_type == UNKNOWN:
            continue
        found = f"{spec.name} has type {type_name(fact.element_type)}"
        leader = first.setdefault(spec.type, spec.name)
        if fact.element_type != present[leader].element_type:
            expected = type_name(present[leader].element_type)
            raise InvalidInputError(f"{found}, expected {expected} (the type of {leader})")
        if fact.element_type not in spec.type.types:
            raise InvalidInputError(f"{found}, expected {one_of_types(spec.type.types)}")
    return {variable: present[name].element_type for variable, name in first.items()}


def _in_range(name: str, number: float, least: float, most: float, style: str) -> float:
    if not least <= number <= most:
        expected = f"at least {least:{style}}" if number < least else f"at most {most:{style}}"
        raise InvalidInputError(f"attribute {name} is {number:{style}}, expected {expected}")
    return number


def _check_rank(spec: Input, fact: Fact) -> None:
    least, most = spec.rank
    if fact.shape is None or (least <= len(fact.shape) and (most is None or len(fact.shape) <= most)):
        return
    expected = f"{least} or more" if most is None else f"{least}" if least == most else f"{least} to {most}"
    raise InvalidInputError(f"{spec.name} has shape {format_shape(fact.shape)}, expected rank {expected}")


def one_of(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} or {names[-1]}"


def one_of_types(types: Sequence[int]) -> str:
    return one_of([type_name(element_type) for element_type in sorted(types)])
