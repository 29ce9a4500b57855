"""Asks onnx for the types and shapes of one node's outputs, in terms of symbolic sizes."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from onnx_segops.passes.analysis.shapes import Inputs
from onnx_segops.passes.analysis.sizes import Size
from onnx_segops.passes.analysis.tensor import LONGEST_CONTENT, Tensor
from onnx_segops.schemas.facts import Fact
from onnx_segops.schemas.types import DTYPES, UNKNOWN

Inferred = tuple[int, list[Size | None] | None]


def infer(
    node: ir.Node, inputs: Inputs, opsets: Mapping[str, int], answers: dict[Hashable, list[Fact] | None]
) -> list[Inferred] | None:
    """The element type and shape of each output, None if onnx cannot tell, and none if it objects.

    ``answers`` remembers what onnx said, since layers repeat and each sweep asks again.
    """
    if node.domain not in opsets or any(t is not None and t.element_type == UNKNOWN for t in inputs):
        return None
    names: dict[Size, str] = {}
    given = tuple(None if tensor is None else _Input.of(tensor, names) for tensor in inputs)
    attributes = tuple(ir.serde.serialize_attribute(a).SerializeToString() for a in node.attributes.values())
    question = node.domain, node.op_type, given, attributes, len(node.outputs)
    if question not in answers:
        answers[question] = _ask(*question, opsets)
    if (facts := answers[question]) is None:
        return None
    meanings: dict[str | None, Size] = {name: size for size, name in names.items()}
    return [
        (
            fact.element_type,
            None
            if fact.shape is None
            else [d if isinstance(d, int) else meanings.get(d) for d in fact.shape],
        )
        for fact in facts
    ]


class _Input(NamedTuple):
    element_type: int
    dims: tuple[int | str, ...] | None
    data: bytes | None

    @classmethod
    def of(cls, tensor: Tensor, names: dict[Size, str]) -> "_Input":
        """Adds the sizes that are not numbers to ``names``."""
        dims = (
            d if isinstance(d, int) else names.setdefault(d, f"#{len(names)}") for d in tensor.shape or ()
        )
        array = _small_constant(tensor)
        data = None if array is None else array.tobytes()
        return cls(tensor.element_type, None if tensor.shape is None else tuple(dims), data)


def _ask(
    domain: str,
    op_type: str,
    inputs: tuple[_Input | None, ...],
    attributes: tuple[bytes, ...],
    outputs: int,
    opsets: Mapping[str, int],
) -> list[Fact] | None:
    proto = helper.make_node(
        op_type,
        ["" if given is None else f"in{position}" for position, given in enumerate(inputs)],
        [f"out{position}" for position in range(outputs)],
        domain=domain,
    )
    proto.attribute.extend(map(onnx.AttributeProto.FromString, attributes))
    types, data = {}, {}
    for name, given in zip(proto.input, inputs, strict=True):
        if given is not None:
            types[name] = helper.make_tensor_type_proto(given.element_type, given.dims)
        if given is not None and given.data is not None:
            array = np.frombuffer(given.data, DTYPES[given.element_type])
            data[name] = numpy_helper.from_array(array.reshape(given.dims))  # type: ignore[arg-type]
    imports = [helper.make_opsetid(*item) for item in opsets.items()]
    try:
        schema = onnx.defs.get_schema(op_type, opsets[domain], domain)
        found = onnx.shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=imports)
    except onnx.shape_inference.InferenceError:
        return []
    except (onnx.defs.SchemaError, onnx.checker.ValidationError, ValueError, RuntimeError):
        return None
    return [Fact.of_type(found.get(name, onnx.TypeProto())) for name in proto.output]


def _small_constant(tensor: Tensor) -> np.ndarray | None:
    if not isinstance(tensor.size, int) or tensor.size > LONGEST_CONTENT:
        return None
    if tensor.size == 0 and tensor.rank != 1:  # Its other sizes may be unknown, or too large for numpy.
        return None
    if tensor.ints is None:
        return tensor.array
    return np.array(tensor.ints, DTYPES[tensor.element_type]).reshape(tensor.shape)  # type: ignore[arg-type]
