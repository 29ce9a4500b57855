"""What a form is given."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.graph.builder import Builder
from onnx_segops.schemas.facts import Fact
from onnx_segops.schemas.types import HALF, UNKNOWN


@dataclass(frozen=True)
class Call:
    """``inputs`` and ``facts`` hold the inputs that are present, by name. ``attrs`` has the defaults."""

    op: Builder
    inputs: Mapping[str, ir.Value]
    facts: Mapping[str, Fact]
    attrs: Mapping[str, Any]
    num_outputs: int

    def variadic(self, name: str) -> list[str]:
        """The names of a variadic input's tensors."""
        return [key for key in self.inputs if key.startswith(f"{name}[")]

    def index(self, name: str) -> ir.Value:
        """An index-like input as int64."""
        if self.facts[name].element_type == TensorProto.INT64:
            return self.inputs[name]
        return self.op.Cast(self.inputs[name], to=TensorProto.INT64)

    def wide(self, name: str, part: ir.Value | None = None) -> ir.Value:
        """A data input, or a part taken from it, in the type that it accumulates in."""
        value = part or self.inputs[name]
        return self.op.Cast(value, to=TensorProto.FLOAT) if self.facts[name].element_type in HALF else value

    def wide_or_none(self, name: str) -> ir.Value | None:
        return self.wide(name) if name in self.inputs else None

    def narrow(self, result: ir.Value, like: str) -> ir.Value:
        """Undoes ``wide``."""
        element_type = self.facts[like].element_type
        return self.op.Cast(result, to=element_type) if element_type in HALF else result

    def number(self, value: float, like: str) -> ir.Value:
        """A 0-D constant of an input's type."""
        element_type = self.facts[like].element_type
        if element_type != UNKNOWN:
            return self.op.constant(value, element_type)
        return self.op.CastLike(self.op.constant(value, TensorProto.FLOAT), self.inputs[like])
