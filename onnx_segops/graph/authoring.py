"""Builds nodes and models of the domain."""

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper

from onnx_segops.errors import InvalidInputError, InvalidModelError
from onnx_segops.graph.analysis import check_node, signature_of
from onnx_segops.graph.graphs import import_opset, node_label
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
    """A node of the domain, checked against its schema. None or "" omits an input or output."""
    signature = signature_of(op)
    if isinstance(inputs, str) or isinstance(outputs, str):
        raise InvalidModelError(f"{DOMAIN}.{op}: inputs and outputs are lists of names, not one string")
    node = helper.make_node(
        op, [i or "" for i in inputs], [o or "" for o in outputs], name, doc_string, DOMAIN
    )
    try:
        parsed = signature.parse_attributes(attrs)
    except InvalidInputError as error:
        raise InvalidModelError(f"{node_label(node)}: {error}") from None
    for key, value in parsed.items():
        if attrs.get(key) is not None:
            kind = onnx.AttributeProto.INTS if isinstance(value, tuple) else None
            node.attribute.append(helper.make_attribute(key, value, attr_type=kind))
    check_node(node, [Fact() if name else None for name in node.input])
    return node


def make_model(graph: onnx.GraphProto, *, opset: int = OPSET, **kwargs: Any) -> onnx.ModelProto:
    """A model with the opset imports and an IR version that onnxruntime loads.

    Other keywords, such as ``functions`` or ``opset_imports``, go to ``onnx.helper.make_model``.
    """
    model = helper.make_model(graph, **{"ir_version": IR_VERSION, "opset_imports": [], **kwargs})
    import_opset(model, "", opset)
    import_opset(model)
    for function in model.functions:
        import_opset(model, function.domain, 1)
    return model
