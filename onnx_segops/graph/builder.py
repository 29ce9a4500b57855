"""Writes nodes as calls: ``op.Gather(shape, 0)``."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_segops.schemas import DOMAIN, SIGNATURES
from onnx_segops.schemas.types import DTYPES

# Adds a node, given its domain, type, inputs, attributes and number of outputs.
Emit = Callable[[str, str, Sequence[ir.Value | None], Mapping[str, Any], int], Sequence[ir.Value]]


class Builder:
    """Any operator is a method. Arrays become constants, and so do ints and lists of them, as int64."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit

    @classmethod
    def appending_to(cls, nodes: list[ir.Node], namer: Callable[[str], str]) -> Builder:
        """``namer`` gives a new name each time that it is called with an operator's."""

        def emit(*call: Any) -> Sequence[ir.Value]:
            domain, op_type, inputs, attributes, count = call
            outputs = [ir.Value(name=namer(op_type)) for _ in range(count)]
            nodes.append(
                ir.node(op_type, inputs, attributes, domain=domain, outputs=outputs, name=outputs[0].name)
            )
            return outputs

        return cls(emit)

    def __getattr__(self, op_type: str) -> Callable[..., ir.Value]:
        return functools.partial(self.call, op_type)

    def call(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        return self.several(op_type, 1, *inputs, **attributes)[0]

    def several(self, op_type: str, outputs: int, *inputs: Any, **attributes: Any) -> Sequence[ir.Value]:
        values = [x if x is None or isinstance(x, ir.Value) else self.constant(x) for x in inputs]
        while values and values[-1] is None:
            values.pop()
        given = {name: value for name, value in attributes.items() if value is not None}
        return self._emit(DOMAIN if op_type in SIGNATURES else "", op_type, values, given, outputs)

    def constant(self, value: Any, element_type: int | None = None) -> ir.Value:
        dtype = getattr(value, "dtype", np.int64) if element_type is None else DTYPES[element_type]
        return self.call("Constant", value=ir.Tensor(np.array(value, dtype)))
