"""Inlines the local functions that hold this domain's operators."""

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
    inlined = ir.from_proto(model)
    try:
        InlinePass(criteria=lambda function: function.identifier() in users)(inlined)
    except (ValueError, ir.passes.PassError, ir.passes.InvariantError) as error:
        raise InvalidModelError(f"cannot inline the local functions: {error.__cause__ or error}") from error
    for identifier in users:
        inlined.functions.pop(identifier, None)
    result = ir.to_proto(inlined)
    if not result.graph.sparse_initializer:  # onnx-ir does not carry them.
        result.graph.sparse_initializer.extend(model.graph.sparse_initializer)
    return result


def _users(model: onnx.ModelProto) -> set[tuple[str, str, str]]:
    callees = {
        (function.domain, function.name, function.overload): {
            (node.domain, node.op_type, node.overload) for node in walk_nodes(function.node)
        }
        for function in model.functions
        if function.domain != DOMAIN
    }
    users = {key for key, called in callees.items() if any(domain == DOMAIN for domain, _, _ in called)}
    while more := {key for key, called in callees.items() if key not in users and called & users}:
        users |= more
    return users
