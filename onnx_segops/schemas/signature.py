"""The record that describes an operator, and the checks that follow from it alone."""

from __future__ import annotations

import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from onnx import TensorProto

from onnx_segops.errors import InvalidInputError
from onnx_segops.schemas.facts import Fact, Shape, format_shape
from onnx_segops.schemas.types import INDEX, INT64_MAX, UNKNOWN, type_name

DOMAIN = "ai.segops"
DOMAIN_VERSION = 1


@dataclass(frozen=True)
class TypeVariable:
    """Inputs and outputs that share a variable have one element type, out of ``types``."""

    name: str
    types: tuple[int, ...]

    @property
    def is_data(self) -> bool:
        """Data is moved or reduced. The other inputs steer, and shape rules read their values."""
        return self.name == "T"


INT64 = TypeVariable("Tint64", (TensorProto.INT64,))


def data_type(types: tuple[int, ...]) -> TypeVariable:
    return TypeVariable("T", types)


def index_type(name: str) -> TypeVariable:
    return TypeVariable(f"T{name}", INDEX)


@dataclass(frozen=True)
class Input:
    """``rank`` gives the least and greatest; a ``host`` input stays in CPU memory on any device."""

    name: str
    type: TypeVariable
    doc: str
    rank: tuple[int, int | None] = (0, None)
    optional: bool = False
    host: bool = False


@dataclass(frozen=True)
class Output:
    name: str
    type: TypeVariable
    doc: str
    optional: bool = False
    variadic: bool = False


@dataclass(frozen=True)
class Attribute:
    """A ``default`` of None means that absence has a meaning of its own. A flag is an int, 0 or 1."""

    name: str
    kind: Literal["int", "flag", "ints", "string"]
    default: int | str | None
    doc: str
    choices: tuple[str, ...] = ()
    minimum: int = -INT64_MAX - 1
    maximum: int = INT64_MAX

    def parse(self, value: Any) -> Any:
        """The value as a plain int, str or tuple of ints, if it is allowed."""
        if self.kind == "string":
            text = value.decode(errors="replace") if isinstance(value, bytes) else value
            if not isinstance(text, str) or text not in self.choices:
                raise self._refusal(self.name, text, one_of(self.choices))
            return text
        if self.kind != "ints":
            return self._integer(self.name, value)
        items = value.tolist() if isinstance(value, np.ndarray) else value
        if isinstance(items, str | bytes) or not isinstance(items, Sequence):
            raise self._refusal(self.name, value, "a list of integers")
        return tuple(self._integer(f"{self.name}[{i}]", item) for i, item in enumerate(items))

    def _integer(self, name: str, value: Any) -> int:
        if not isinstance(value, numbers.Integral | np.bool_):
            raise self._refusal(name, value, "an integer")
        number = int(value)
        if self.kind == "flag" and number not in (0, 1):
            raise self._refusal(name, number, "0 or 1")
        if number < self.minimum:
            raise self._refusal(name, number, f"at least {self.minimum}")
        if number > self.maximum:
            raise self._refusal(name, number, f"at most {self.maximum}")
        return number

    @staticmethod
    def _refusal(name: str, value: Any, expected: str) -> InvalidInputError:
        return InvalidInputError(f"attribute {name} is {value!r}, expected {expected}")


@dataclass(frozen=True)
class Call:
    """One use of an operator, as its shape rule sees it: defaults filled in, types and ranks checked."""

    inputs: Mapping[str, Fact]
    attrs: Mapping[str, Any]
    num_outputs: int | None


@dataclass(frozen=True)
class Signature:
    """``rule`` refuses whatever is known to be wrong and returns the shape of each output."""

    name: str
    doc: str
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    attributes: tuple[Attribute, ...]
    rule: Callable[[Call], Sequence[Shape | None]]

    @property
    def function_name(self) -> str:
        return re.sub(r"(?<!^)(?=[A-Z])", "_", self.name).lower()

    def output(self, position: int) -> Output:
        return self.outputs[min(position, len(self.outputs) - 1)]

    def parse_attributes(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every attribute's value: the given one, checked, or else its default."""
        known = [attribute.name for attribute in self.attributes]
        for name in given:
            if name not in known:
                raise InvalidInputError(f"attribute {name} is unknown, expected {one_of(known)}")
        return {
            a.name: a.default if given.get(a.name) is None else a.parse(given[a.name])
            for a in self.attributes
        }

    def infer(
        self, inputs: Sequence[Fact | None], attrs: Mapping[str, Any], num_outputs: int | None = None
    ) -> list[Fact]:
        """Checks a call with parsed attributes and describes its outputs. None is an omitted input."""
        if len(inputs) > len(self.inputs):
            raise InvalidInputError(f"has {len(inputs)} inputs, expected at most {len(self.inputs)}")
        most = INT64_MAX if self.outputs[-1].variadic else len(self.outputs)
        if num_outputs is not None and num_outputs > most:
            raise InvalidInputError(f"has {num_outputs} outputs, expected at most {most}")
        present = {i.name: fact for i, fact in zip(self.inputs, inputs, strict=False) if fact is not None}
        bound = self._check_inputs(present)
        shapes = self.rule(Call(present, attrs, num_outputs))[:num_outputs]
        variables = [self.output(position).type for position in range(len(shapes))]
        return [
            Fact(variable.types[0] if len(variable.types) == 1 else bound.get(variable, UNKNOWN), shape)
            for variable, shape in zip(variables, shapes, strict=True)
        ]

    def _check_inputs(self, present: Mapping[str, Fact]) -> dict[TypeVariable, int]:
        first: dict[TypeVariable, str] = {}
        for spec in self.inputs:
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
