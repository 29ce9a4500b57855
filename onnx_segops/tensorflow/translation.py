"""Turns a function that writes nodes with our builder into a handler of tf2onnx."""

from collections.abc import Callable
from typing import Any

import onnx_ir as ir

from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.builder import Builder
from onnx_segops.schemas import DOMAIN


class Operation:
    """One of TensorFlow's operations, in tf2onnx's graph. ``op`` collects what replaces it."""

    def __init__(self, graph: Any, node: Any) -> None:
        from tf2onnx.utils import make_name

        self._graph, self._node = graph, node
        self.kind: str = node.type
        self.inputs = [ir.Value(name=name) for name in node.input]
        self.op = Builder(lambda op_type: make_name(f"{node.name}/{op_type}"))

    def attribute(self, name: str, default: Any = None) -> Any:
        return self._node.get_attr_value(name, default)

    def type_of(self, value: ir.Value) -> int:
        return self._graph.get_dtype(value.name)

    def shape_of(self, value: ir.Value) -> list[int]:
        """An input's sizes, with -1 for those that are not known."""
        shape = self._graph.get_shape(value.name)
        self.require(shape is not None, f"the rank of '{value.name}' is not known; give it in the signature")
        return shape

    def is_only_gathered_by(self, ids: ir.Value) -> bool:
        readers = self._graph.find_output_consumers(self._node.output[0])
        return all(node.type in ("Gather", "GatherV2") and node.input[1] == ids.name for node in readers)

    def require(self, holds: Any, otherwise: str) -> None:
        if not holds:
            raise InvalidModelError(f"{self.kind} '{self._node.name}' cannot be converted: {otherwise}")

    def replace_by(self, *results: ir.Value) -> None:
        graph = self._graph
        for node in self.op.nodes:
            name = node.outputs[0].name
            if node.op_type == "Constant":
                graph.make_const(name, node.attributes["value"].value.numpy())
                continue
            inputs = [value.name if value else "" for value in node.inputs]
            given = {attribute.name: attribute.value for attribute in node.attributes.values()}
            graph.make_node(node.op_type, inputs, given, outputs=[name], name=name, domain=node.domain)
            if node.domain == DOMAIN:
                is_index = node.op_type in ("SearchSorted", "SegmentIds")
                graph.set_dtype(name, ir.DataType.INT64.value if is_index else graph.get_dtype(inputs[0]))
        for old, result in zip(self._node.output, results, strict=True):
            graph.copy_shape(old, result.name)
            graph.copy_dtype(old, result.name)
            graph.replace_all_inputs(old, result.name)
        graph.remove_node(self._node.name)


Translation = Callable[[Operation], ir.Value | tuple[ir.Value, ...]]


def handler(translate: Translation) -> Callable[[Any, Any, str, list[Any]], None]:
    """In the form that ``custom_op_handlers`` takes."""

    def handle(graph: Any, node: Any, name: str, arguments: list[Any]) -> None:
        operation = Operation(graph, node)
        results = translate(operation)
        operation.replace_by(*(results if isinstance(results, tuple) else [results]))

    return handle
