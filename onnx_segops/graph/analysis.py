"""Checks a model's ``ai.segops`` nodes against their signatures, with what inference can tell."""

import math
from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import helper, numpy_helper

from onnx_segops.errors import InvalidInputError, InvalidModelError
from onnx_segops.graph.graphs import (
    CONTROL_FLOW,
    STANDARD_DOMAINS,
    model_nodes,
    node_label,
    subgraphs,
    walk_graphs,
    walk_nodes,
)
from onnx_segops.graph.inference import LARGEST_CONSTANT, infer_shapes
from onnx_segops.graph.versions import FETCH_IN_SUBGRAPH, UNSTATED, newest_part
from onnx_segops.schemas import DOMAIN_VERSION, SIGNATURES
from onnx_segops.schemas.facts import Fact
from onnx_segops.schemas.signature import DOMAIN, Signature, one_of
from onnx_segops.schemas.types import DTYPES, UNKNOWN, type_name


@dataclass(frozen=True)
class CheckedNode:
    """A valid node. ``inputs`` has None for each omitted one, and ``attrs`` has the defaults filled in."""

    proto: onnx.NodeProto
    signature: Signature
    attrs: dict[str, Any]
    inputs: list[Fact | None]
    outputs: list[Fact]
    graph: onnx.GraphProto
    position: int
    in_subgraph: bool

    @property
    def label(self) -> str:
        return node_label(self.proto)


def signature_of(op_type: str) -> Signature:
    if op_type not in SIGNATURES:
        raise InvalidModelError(f"{DOMAIN} has no operator {op_type}, expected {one_of(list(SIGNATURES))}")
    return SIGNATURES[op_type]


def check_node(
    node: onnx.NodeProto, inputs: Sequence[Fact | None], version: int = DOMAIN_VERSION
) -> tuple[dict[str, Any], list[Fact]]:
    """The node's attributes and outputs, given what is known of its inputs and the imported version."""
    try:
        signature = signature_of(node.op_type)
        needed, part = newest_part(node)
        if needed > version:
            raise InvalidInputError(
                f"{part} needs {DOMAIN} version {needed}, and the model imports version {version}"
            )
        for position, spec in enumerate(signature.outputs):
            if not spec.optional and not (position < len(node.output) and node.output[position]):
                raise InvalidInputError(f"output {spec.name} is missing")
        attrs = signature.parse_attributes({a.name: _attribute_value(a) for a in node.attribute})
        kinds = {spec.name: spec for spec in signature.attributes if "float" in spec.kind}
        for a in node.attribute:  # Python takes an int for a float, and the library does not.
            if a.name in kinds and a.type != kinds[a.name].onnx_type:
                expected = "a float" if kinds[a.name].kind == "float" else "a list of floats"
                raise InvalidInputError(f"attribute {a.name} has another type, expected {expected}")
        omitted = [position for position, name in enumerate(node.output) if not name]
        return attrs, signature.infer(inputs, attrs, len(node.output), omitted)
    except InvalidInputError as error:
        raise InvalidModelError(f"{node_label(node)}: {error}") from None


def kept_outputs(node: onnx.NodeProto) -> list[str]:
    """A valid node's outputs, without the omitted ones at the end."""
    return list(node.output[: max(position for position, name in enumerate(node.output) if name) + 1])


def analyse(model: onnx.ModelProto) -> list[CheckedNode]:
    """Checks the domain's version and each of its nodes. The model has been through ``inline_users``."""
    used = any(node.domain == DOMAIN for node in model_nodes(model))
    version = _imported_version(model, used)
    if not used:
        return []
    try:
        typed = infer_shapes(_skeleton(model))
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, UnicodeDecodeError):
        # onnxruntime accepts graphs that onnx does not. The kernels check whatever is unknown here.
        typed = _skeleton(model)
    nodes = list(_check_graph(model.graph, typed.graph, ChainMap(), version, in_subgraph=False))
    _check_fetches(model.graph, [node for node in nodes if node.signature.name == "Fetch"], version)
    return nodes


def _attribute_value(attribute: onnx.AttributeProto) -> Any:
    if attribute.ref_attr_name or attribute.type == onnx.AttributeProto.UNDEFINED:
        raise InvalidInputError(f"attribute {attribute.name} has no value")
    return helper.get_attribute_value(attribute)


def _imported_version(model: onnx.ModelProto, used: bool) -> int:
    imports = [*model.opset_import, *(opset for f in model.functions for opset in f.opset_import)]
    versions = [opset.version for opset in imports if opset.domain == DOMAIN]
    versions = [DOMAIN_VERSION if version == UNSTATED else version for version in versions]
    if used and not versions:
        raise InvalidModelError(
            f"the model uses {DOMAIN} but does not import it: add it to opset_import, as make_model does"
        )
    for version in versions:
        if not 1 <= version <= DOMAIN_VERSION:
            fix = ": upgrade onnx-segops" if version > DOMAIN_VERSION else ""
            raise InvalidModelError(
                f"the model imports {DOMAIN} version {version}, and this release has {DOMAIN_VERSION}{fix}"
            )
    return versions[0] if versions else DOMAIN_VERSION


def _skeleton(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model without its weights, and without the shapes that onnxruntime does not enforce."""
    source = model.graph
    skeleton = onnx.ModelProto(
        ir_version=max(model.ir_version, 4), opset_import=model.opset_import, functions=model.functions
    )
    graph = skeleton.graph
    graph.node.extend(source.node)
    graph.output.extend(source.output)
    graph.value_info.extend(source.value_info)
    for scope in walk_graphs(graph):
        for value in (*scope.input, *scope.output, *scope.value_info):
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
    graph.input.extend(source.input)
    inputs = {value.name for value in source.input}
    for tensor in source.initializer:
        if tensor.name in inputs:
            continue
        if _is_small(tensor):
            graph.initializer.append(tensor)
        else:
            graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    return skeleton


def _is_small(tensor: onnx.TensorProto) -> bool:
    return tensor.data_location != onnx.TensorProto.EXTERNAL and math.prod(tensor.dims) <= LARGEST_CONSTANT


def _constant(tensor: onnx.TensorProto) -> Fact:
    if tensor.data_type in DTYPES and _is_small(tensor):
        try:
            return Fact.of_array(numpy_helper.to_array(tensor))
        except ValueError as error:
            raise InvalidModelError(f"tensor '{tensor.name}' is damaged: {error}") from None
    return Fact(tensor.data_type, tuple(tensor.dims))


def _check_graph(
    graph: onnx.GraphProto,
    typed: onnx.GraphProto,
    outer: ChainMap[str, Fact],
    version: int,
    in_subgraph: bool,
) -> Iterator[CheckedNode]:
    facts = outer.new_child({value.name: Fact() for value in typed.input})
    for value in (*typed.value_info, *typed.output, *typed.input):
        if value.type.HasField("tensor_type"):
            facts[value.name] = Fact.of_type(value.type)
    facts.update({tensor.name: _constant(tensor) for tensor in typed.initializer})

    for position, (node, typed_node) in enumerate(zip(graph.node, typed.node, strict=True)):
        for body, typed_body in zip(subgraphs(node), subgraphs(typed_node), strict=True):
            yield from _check_graph(body, typed_body, facts, version, in_subgraph=True)
        if (node.domain, node.op_type) == ("", "Constant") and node.output:
            facts.update((node.output[0], _constant(a.t)) for a in node.attribute if a.name == "value")
        if node.domain != DOMAIN:
            continue
        inputs = [facts.get(name, Fact()) if name else None for name in node.input]
        attrs, outputs = check_node(node, inputs, version)
        for name, fact in zip(node.output, outputs, strict=True):
            declared = facts.get(name, Fact()).element_type if name else UNKNOWN
            if declared == UNKNOWN:
                facts[name] = fact
            elif fact.element_type not in (UNKNOWN, declared):
                raise InvalidModelError(
                    f"{node_label(node)}: output '{name}' is declared as {type_name(declared)}, "
                    f"expected {type_name(fact.element_type)}"
                )
        yield CheckedNode(
            node, SIGNATURES[node.op_type], attrs, inputs, outputs, graph, position, in_subgraph
        )


def _check_fetches(main: onnx.GraphProto, fetches: Sequence[CheckedNode], version: int) -> None:
    owners: dict[int, CheckedNode] = {}
    for node in fetches:
        if node.in_subgraph and version < FETCH_IN_SUBGRAPH:
            raise InvalidModelError(
                f"{node.label}: stands inside a subgraph, which needs {DOMAIN} version {FETCH_IN_SUBGRAPH}, "
                f"and the model imports version {version}"
            )
        owner = owners.setdefault(node.attrs["col"], node)
        if owner is not node:
            raise InvalidModelError(f"{node.label}: col {node.attrs['col']} is already used by {owner.label}")
    for outer in walk_nodes(main.node) if any(node.in_subgraph for node in fetches) else ():
        if outer.op_type not in CONTROL_FLOW or outer.domain not in STANDARD_DOMAINS:
            for inner in (inner for graph in subgraphs(outer) for inner in walk_nodes(graph.node)):
                if (inner.domain, inner.op_type) == (DOMAIN, "Fetch"):
                    place = f"a {outer.op_type}, expected {one_of(CONTROL_FLOW)}"
                    raise InvalidModelError(f"{node_label(inner)}: stands inside {place}")
