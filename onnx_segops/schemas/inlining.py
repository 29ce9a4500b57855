"""Inlines the local functions that hold this domain's operators."""

import graphlib

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from onnx_segops.errors import InvalidModelError
from onnx_segops.schemas.graphs import walk_nodes
from onnx_segops.schemas.signature import DOMAIN


def inline_users(model: onnx.ModelProto) -> onnx.ModelProto:
    """A model whose ``ai.segops`` nodes all stand in graphs: the same object if they already do.

    In a function a node has neither types nor final attributes. Functions in the domain itself are
    standard-op stand-ins for the operators, and stay.
    """
    users = _users(model)
    if not users:
        return model
    try:
        inlined = ir.from_proto(model)
        InlinePass(criteria=lambda function: function.identifier() in users)(inlined)
        for identifier in users:
            inlined.functions.pop(identifier, None)
        result = ir.to_proto(inlined)
    except (ValueError, RuntimeError, ir.passes.InvariantError) as error:
        cause: BaseException = error  # onnx-ir wraps it, in several layers.
        while cause.__cause__:
            cause = cause.__cause__
        raise InvalidModelError(f"cannot inline the local functions: {cause}") from error
    if not result.graph.sparse_initializer:  # onnx-ir does not carry them.
        result.graph.sparse_initializer.extend(model.graph.sparse_initializer)
    return result


def _users(model: onnx.ModelProto) -> set[tuple[str, str, str]]:
    """Also refuses recursion, which overflows the stack in some releases of onnx and onnxruntime."""
    callees: dict[tuple[str, str, str], set[tuple[str, str, str]]] = {}
    for function in model.functions:
        called = callees.setdefault((function.domain, function.name, function.overload), set())
        called.update((node.domain, node.op_type, node.overload) for node in walk_nodes(function.node))
    try:
        callees_first = list(graphlib.TopologicalSorter(callees).static_order())
    except graphlib.CycleError as error:
        domain, name, _ = error.args[1][0]
        raise InvalidModelError(f"the local function {domain}.{name} calls itself") from None
    users: set[tuple[str, str, str]] = set()
    for key in callees_first:
        if key[0] != DOMAIN and any(c[0] == DOMAIN or c in users for c in callees.get(key, ())):
            users.add(key)
    return users
