"""Keeps one Fetch node for each column, where several traces of a model are joined."""

import contextlib
from collections.abc import Iterator, Sequence

import onnx_ir as ir

from onnx_segops.passes.rewrite.editing import Names
from onnx_segops.schemas import DOMAIN


@contextlib.contextmanager
def fetching_once(models: Sequence[ir.Model]) -> Iterator[None]:
    """Around their joining into the first. What every one of them fetches is an output meanwhile."""
    found = [
        {node.attributes.get_int("col", 0): node for node in model.graph if node.op_type == "Fetch"}
        for model in models
    ]
    shared = [col for col in found[0] if len(models) > 1 and all(col in fetches for fetches in found)]
    attributes = [list(found[0][col].attributes.values()) for col in shared]
    for model, fetches in zip(models, found, strict=True):
        names = Names(model)
        for node in (fetches[col] for col in shared):
            node.domain, node.op_type, node.version = "", "Identity", None
            node.attributes.clear()
            (value,) = node.outputs
            result = ir.Value(name=names("fetched"), type=value.type, shape=value.shape)
            model.graph.append(ir.Node("", "Identity", [value], outputs=[result], name=names("fetched")))
            model.graph.outputs.append(result)
    yield
    graph, names = models[0].graph, Names(models[0])
    for given in reversed(attributes):
        result = ir.Value(name=names("fetch"))
        graph.append(
            ir.Node(DOMAIN, "Fetch", [graph.outputs.pop()], given, outputs=[result], name=names("fetch"))
        )
