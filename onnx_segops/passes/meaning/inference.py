"""Asks onnx for the types and shapes of one node's outputs, in terms of symbolic sizes."""

from collections.abc import Mapping

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from onnx_segops.passes.meaning.shapes import Inputs
from onnx_segops.passes.meaning.sizes import Size
from onnx_segops.passes.meaning.tensor import LONGEST_CONTENT, Tensor
from onnx_segops.schemas.facts import Fact
from onnx_segops.schemas.types import DTYPES, UNKNOWN

Inferred = tuple[int, list[Size | None] | None]
_REFUSALS = (onnx.defs.SchemaError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError)


def infer(node: ir.Node, inputs: Inputs, opsets: Mapping[str, int]) -> list[Inferred] | None:
    """The element type and shape of each output, or None if onnx cannot tell."""
    if node.domain not in opsets or any(t is not None and t.element_type == UNKNOWN for t in inputs):
        return None
    names: dict[Size, str] = {}
    types, data = {}, {}
    for position, tensor in enumerate(inputs):
        if tensor is None:
            continue
        dims = (
            None
            if tensor.shape is None
            else [
                dim if isinstance(dim, int) else names.setdefault(dim, f"#{len(names)}")
                for dim in tensor.shape
            ]
        )
        types[f"in{position}"] = helper.make_tensor_type_proto(tensor.element_type, dims)
        if (array := _small_constant(tensor)) is not None:
            data[f"in{position}"] = numpy_helper.from_array(array)
    proto = helper.make_node(
        node.op_type,
        ["" if tensor is None else f"in{position}" for position, tensor in enumerate(inputs)],
        [f"out{position}" for position in range(len(node.outputs))],
        domain=node.domain,
    )
    proto.attribute.extend(ir.serde.serialize_attribute(found) for found in node.attributes.values())
    imports = [helper.make_opsetid(*item) for item in opsets.items()]
    try:
        schema = onnx.defs.get_schema(node.op_type, opsets[node.domain], node.domain)
        found = onnx.shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=imports)
    except (*_REFUSALS, ValueError, RuntimeError):
        return None
    meanings: dict[str | None, Size] = {name: size for size, name in names.items()}
    facts = [Fact.of_type(found.get(name, onnx.TypeProto())) for name in proto.output]
    return [
        (
            fact.element_type,
            None
            if fact.shape is None
            else [d if isinstance(d, int) else meanings.get(d) for d in fact.shape],
        )
        for fact in facts
    ]


def _small_constant(tensor: Tensor) -> np.ndarray | None:
    if not isinstance(tensor.size, int) or tensor.size > LONGEST_CONTENT:
        return None
    if tensor.ints is None:
        return tensor.array
    return np.array(tensor.ints, DTYPES[tensor.element_type]).reshape(tensor.shape)  # type: ignore[arg-type]
