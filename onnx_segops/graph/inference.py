"""onnx's shape inference, in time that is linear in the number of subgraphs.

onnx copies the types of the whole outer scope for each subgraph. So a graph with many of them is inferred a
batch of nodes at a time, and each batch is given only the tensors and functions that it names.
"""

import itertools
import math
from collections import ChainMap
from collections.abc import Iterable

import onnx
from onnx import helper

from onnx_segops.graph.functions import FunctionKey, calls_in, key_of
from onnx_segops.graph.graphs import defined_names, subgraphs, walk_graphs, walk_nodes

# Larger initializers count as inputs, so that checking a model does not copy its weights.
LARGEST_CONSTANT = 1024
_MOST_SUBGRAPHS = 200
_BATCH_NODES = 100


def has_many_subgraphs(nodes: Iterable[onnx.NodeProto]) -> bool:
    return sum(1 for node in walk_nodes(nodes) for _ in subgraphs(node)) > _MOST_SUBGRAPHS


def infer_shapes(model: onnx.ModelProto, strict: bool = False) -> onnx.ModelProto:
    """The model with value_info; the given one may be changed. ``strict`` is as in onnx's full check.

    Two batches may make up the same symbol, so equal symbols do not mean equal sizes.
    """
    if not has_many_subgraphs(model.graph.node):
        return onnx.shape_inference.infer_shapes(model, check_type=strict, strict_mode=strict)
    _Scope(model, model.graph, ChainMap(), check_type=strict, strict=strict).infer()
    return model


class _Scope:
    """Infers one graph in place. ``outer`` holds the typed tensors of the graphs around it."""

    def __init__(
        self,
        model: onnx.ModelProto,
        graph: onnx.GraphProto,
        outer: ChainMap[str, onnx.ValueInfoProto],
        check_type: bool,
        strict: bool,
    ) -> None:
        self._model, self._graph, self._check_type, self._strict = model, graph, check_type, strict
        self._functions = {key_of(function): function for function in model.functions}
        declared = (*graph.value_info, *graph.input, *graph.output)
        self._types = outer.new_child({v.name: v for v in declared if v.type.WhichOneof("value")})
        self._untyped = {v.name: v for v in declared if not v.type.WhichOneof("value")}
        # onnx reads the contents of a graph's own constants, not of the outer ones, and never of weights.
        self._initializers = {t.name: t for t in graph.initializer if not _is_weight(t)}
        self._constants: dict[str, onnx.NodeProto] = {}

    def infer(self) -> None:
        graph = self._graph
        declared = [tensor for tensor in graph.initializer if tensor.name in self._types]
        # Each initializer must suit its declared type, if it has one.
        self._run(onnx.GraphProto(initializer=declared, sparse_initializer=graph.sparse_initializer))
        for t in graph.initializer:
            self._types.setdefault(t.name, helper.make_tensor_value_info(t.name, t.data_type, t.dims))
        for sparse in graph.sparse_initializer:
            name, element_type = sparse.values.name, sparse.values.data_type
            self._types.setdefault(
                name, helper.make_sparse_tensor_value_info(name, element_type, sparse.dims)
            )
        for holds_many, group in itertools.groupby(graph.node, lambda node: has_many_subgraphs([node])):
            while nodes := list(itertools.islice(group, 1 if holds_many else _BATCH_NODES)):
                self._infer_batch([self._infer_bodies(nodes[0])] if holds_many else nodes)

    def _infer_batch(self, nodes: list[onnx.NodeProto]) -> None:
        typed = self._run(self._graph_of(nodes))
        for value in typed.value_info:
            if value.name not in self._types:
                self._types[value.name] = self._untyped.get(value.name) or self._graph.value_info.add()
            self._types[value.name].CopyFrom(value)
        for node, typed_node in zip(nodes, typed.node[-len(nodes) :], strict=True):
            node.CopyFrom(typed_node)
            if (node.domain, node.op_type) == ("", "Constant"):
                self._constants.update(dict.fromkeys(node.output, node))
            # After an operator that it does not know, onnx reports no more errors in the graph.
            self._strict &= onnx.defs.has(node.op_type, node.domain) or key_of(node) in self._functions

    def _infer_bodies(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """The node types its subgraphs' inputs. Once they are inferred, it needs only their outputs."""
        if not onnx.defs.has(node.op_type, node.domain):
            return node
        entered = self._run(self._graph_of([_without_bodies(node)]), strict=False).node[-1]
        for body, typed in zip(subgraphs(node), subgraphs(entered), strict=True):
            body.ClearField("input")
            body.input.extend(typed.input)
            try:
                _Scope(self._model, body, self._types, self._check_type, self._strict).infer()
            except onnx.shape_inference.InferenceError:
                if self._strict:
                    raise
                return node  # onnx lets some errors in a subgraph pass, so it gets the whole node.
        return _without_bodies(node)

    def _graph_of(self, nodes: list[onnx.NodeProto]) -> onnx.GraphProto:
        reads = {name for node in nodes for name in node.input}
        return onnx.GraphProto(
            node=[*(self._constants[name] for name in reads if name in self._constants), *nodes],
            initializer=[self._initializers[name] for name in reads if name in self._initializers],
        )

    def _run(self, graph: onnx.GraphProto, strict: bool = True) -> onnx.GraphProto:
        names = {name for node in walk_nodes(graph.node) for name in node.input}
        names.update(*map(defined_names, walk_graphs(graph)))
        graph.value_info.extend(self._types[name] for name in names if name in self._types)
        batch = onnx.ModelProto(
            ir_version=self._model.ir_version,
            opset_import=self._model.opset_import,
            graph=graph,
            functions=self._called_by(graph.node),
        )
        return onnx.shape_inference.infer_shapes(batch, self._check_type, strict and self._strict).graph

    def _called_by(self, nodes: Iterable[onnx.NodeProto]) -> list[onnx.FunctionProto]:
        called: dict[FunctionKey, onnx.FunctionProto] = {}
        keys = list(calls_in(nodes)) if self._functions else []
        while keys:
            if (key := keys.pop()) in self._functions and key not in called:
                called[key] = self._functions[key]
                keys += calls_in(called[key].node)
        return list(called.values())


def _is_weight(tensor: onnx.TensorProto) -> bool:
    return math.prod(tensor.dims) > LARGEST_CONSTANT and tensor.data_type not in (tensor.INT32, tensor.INT64)


def _without_bodies(node: onnx.NodeProto) -> onnx.NodeProto:
    hollow = onnx.NodeProto()
    hollow.CopyFrom(node)
    for body in subgraphs(hollow):
        body.ClearField("node")
    return hollow
