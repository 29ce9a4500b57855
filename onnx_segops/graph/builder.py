"""Writes nodes as calls: ``op.Gather(shape, 0)``."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from onnx_segops.schemas import DOMAIN, SIGNATURES
from onnx_segops.schemas.types import DTYPES


class Builder:
    """Any operator is a method. Arrays become constants, and so do ints and lists of them, as int64.

    ``namer`` gives a new name each time that it is called with an operator's.
    """

    def __init__(self, namer: Callable[[str], str]) -> None:
        self.nodes: list[ir.Node] = []
        self._namer = namer

    def __getattr__(self, op_type: str) -> Callable[..., ir.Value]:
        return functools.partial(self.call, op_type)

    def call(self, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        return self.several(op_type, 1, *inputs, **attributes)[0]

    def several(self, op_type: str, outputs: int, *inputs: Any, **attributes: Any) -> Sequence[ir.Value]:
        values = [x if x is None or isinstance(x, ir.Value) else self.constant(x) for x in inputs]
        while values and values[-1] is None:
            values.pop()
        given = {name: value for name, value in attributes.items() if value is not None}
        domain = DOMAIN if op_type in SIGNATURES else ""
        results = [self.new_value(op_type) for _ in range(outputs)]
        self.nodes.append(
            ir.node(op_type, values, given, domain=domain, outputs=results, name=results[0].name)
        )
        return results

    def value(self, stem: str) -> ir.Value:
        """A new name, for a value that no node here makes."""
        return ir.Value(name=self._namer(stem))

    def protos(self) -> list[onnx.NodeProto]:
        return [ir.serde.serialize_node(node) for node in self.nodes]

    def new_value(self, stem: str) -> ir.Value:
        return ir.Value(name=self._namer(stem))

    def constant(self, value: Any, element_type: int | None = None) -> ir.Value:
        dtype = getattr(value, "dtype", np.int64) if element_type is None else DTYPES[element_type]
        return self.call("Constant", value=ir.Tensor(np.array(value, dtype)))
