"""Builds nodes and models of the domain."""

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper

from onnx_segops.errors import InvalidInputError, InvalidModelError
from onnx_segops.graph.analysis import check_node, signature_of
from onnx_segops.graph.graphs import import_opset, model_nodes, node_label
from onnx_segops.graph.versions import import_domain
from onnx_segops.schemas.facts import Fact
from onnx_segops.schemas.signature import DOMAIN

# onnx's own defaults are newer than onnxruntime loads.
IR_VERSION = 10
OPSET = 18


def make_node(
    op: str,
    inputs: Sequence[str | None],
    outputs: Sequence[str | None],
    name: str | None = None,
    doc_string: str | None = None,
    **attrs: Any,
) -> onnx.NodeProto:
    """A node of the domain, checked against its schema. None or "" omits an input or output.

    What a later version added is written only where it is used, so that the node needs the lowest version.
    """
    signature = signature_of(op)
    if isinstance(inputs, str) or isinstance(outputs, str):
        raise InvalidModelError(f"{DOMAIN}.{op}: inputs and outputs are lists of names, not one string")
    first = signature.at(signature.since_version)
    given = _names(inputs, len(first.inputs), len(signature.inputs))
    made = _names(outputs, len(first.outputs), len(signature.outputs))
    node = helper.make_node(op, given, made, name, doc_string, DOMAIN)
    try:
        parsed = signature.parse_attributes(attrs)
    except InvalidInputError as error:
        raise InvalidModelError(f"{node_label(node)}: {error}") from None
    for spec in signature.attributes:
        value = parsed[spec.name]
        if attrs.get(spec.name) is not None and (spec in first.attributes or value != spec.parse(None)):
            node.attribute.append(helper.make_attribute(spec.name, value, attr_type=spec.onnx_type))
    check_node(node, [Fact() if name else None for name in node.input])
    return node


def _names(given: Sequence[str | None], at_first: int, at_last: int) -> list[str]:
    """Without the omitted ones at the end that only later versions have."""
    names = [name or "" for name in given]
    while at_first < len(names) <= at_last and not names[-1]:
        names.pop()
    return names


def make_model(graph: onnx.GraphProto, *, opset: int = OPSET, **kwargs: Any) -> onnx.ModelProto:
    """A model with the opset imports and an IR version that onnxruntime loads.

    It imports the lowest version of the domain that has all of its nodes.
    Other keywords, such as ``functions`` or ``opset_imports``, go to ``onnx.helper.make_model``.
    """
    model = helper.make_model(graph, **{"ir_version": IR_VERSION, "opset_imports": [], **kwargs})
    import_opset(model, "", opset)
    import_domain(model, model_nodes(model))
    for function in model.functions:
        import_opset(model, function.domain, 1)
    return model
