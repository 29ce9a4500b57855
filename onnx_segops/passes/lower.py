"""``lower`` and ``make_portable``: the way back to standard ONNX."""

import hashlib
import importlib
from collections import defaultdict
from collections.abc import Sequence

import onnx
import onnx_ir as ir
from onnx import helper

from onnx_segops.graph.analysis import CheckedNode, analyse
from onnx_segops.graph.authoring import IR_VERSION, OPSET
from onnx_segops.graph.builder import Builder
from onnx_segops.graph.files import ModelSource
from onnx_segops.graph.graphs import Namer, copy_of, remove_where, standard_opset, walk_graphs
from onnx_segops.graph.inlining import inline_users
from onnx_segops.graph.opsets import raise_opset
from onnx_segops.passes import lowering
from onnx_segops.passes.analysis.validation import validated
from onnx_segops.passes.lowering._call import Call
from onnx_segops.schemas import DOMAIN

_NEEDS_OVERLOADS = "this_model_needs_onnxruntime_1_27_or_the_segops_library"


def lower(model: ModelSource) -> onnx.ModelProto:
    """A copy of the model in standard operators only, right on valid input. A Fetch becomes an Identity."""
    with validated(model) as proto:
        return _lowered(*_prepared(proto))


def make_portable(model: ModelSource) -> onnx.ModelProto:
    """A copy of the model with the standard form of each of our nodes as a local function.

    Stock onnxruntime runs the functions. Where our kernels are loaded, they run instead.
    """
    with validated(model) as proto:
        return _portable(*_prepared(proto))


def _lowered(lowered: onnx.ModelProto, nodes: list[CheckedNode]) -> onnx.ModelProto:
    namer = Namer(lowered.graph)
    bodies: dict[int, dict[int, list[onnx.NodeProto]]] = defaultdict(dict)
    for node in nodes:
        stem = node.proto.name or node.proto.output[0]
        body = _standard_form(node, node.proto.input, node.proto.output, namer, f"{stem}/")
        body[-1].name, body[-1].doc_string = node.proto.name or body[-1].name, node.proto.doc_string
        body[-1].metadata_props.extend(node.proto.metadata_props)
        bodies[id(node.graph)][node.position] = body
    for graph in reversed(list(walk_graphs(lowered.graph))):  # Inner graphs first: their owners get copied.
        if replaced := bodies.get(id(graph)):
            spliced = [new for k, old in enumerate(graph.node) for new in replaced.get(k, [old])]
            graph.ClearField("node")
            graph.node.extend(spliced)
    for imports in (lowered.opset_import, *(function.opset_import for function in lowered.functions)):
        remove_where(imports, lambda opset: opset.domain == DOMAIN)
    return lowered


def _portable(portable: onnx.ModelProto, nodes: list[CheckedNode]) -> onnx.ModelProto:
    opset = standard_opset(portable)
    functions: dict[str, onnx.FunctionProto] = {}
    for node in nodes:
        while not node.proto.output[-1]:
            node.proto.output.pop()
        function = _function(node, opset)
        # A function has one set of inputs, outputs and types, so each set is an overload.
        digest = hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()[:12]
        function.overload = node.proto.overload = digest
        functions[digest] = function
    overloads = defaultdict(list)
    for function in functions.values():
        overloads[function.name].append(function)
    portable.functions.extend(functions.values())
    portable.functions.extend(_refusal(several) for several in overloads.values() if len(several) > 1)
    if functions:
        portable.ir_version = max(portable.ir_version, IR_VERSION)
    return portable


def _prepared(source: onnx.ModelProto) -> tuple[onnx.ModelProto, list[CheckedNode]]:
    """A copy without earlier standard forms and at an opset that has what they need, and our nodes in it."""
    model = copy_of(inline_users(source))
    nodes = analyse(model)
    remove_where(model.functions, lambda function: function.domain == DOMAIN)
    if nodes and standard_opset(model) < OPSET:
        raise_opset(model)
        nodes = analyse(model)
    return model, nodes


def _function(node: CheckedNode, opset: int) -> onnx.FunctionProto:
    inputs = [spec.name for spec in node.signature.inputs_for(len(node.inputs))[: len(node.inputs)]]
    outputs = [f"output_{position}" for position in range(len(node.proto.output))]
    present = [name if given else "" for name, given in zip(inputs, node.proto.input, strict=True)]
    body = _standard_form(node, present, outputs, Namer(onnx.GraphProto()))
    attributes = [attribute.name for attribute in node.proto.attribute]
    imports = [helper.make_opsetid("", opset)]
    return helper.make_function(DOMAIN, node.proto.op_type, inputs, outputs, body, imports, attributes)


def _refusal(overloads: list[onnx.FunctionProto]) -> onnx.FunctionProto:
    """One more overload, which nothing calls, and which cannot run.

    onnx.reference, and onnxruntime before 1.27, take a function's last overload for all of them. With this
    one last, they fail where they would give wrong results.
    """
    inputs, outputs, attributes = (
        max((list(getattr(function, field)) for function in overloads), key=len)
        for field in ("input", "output", "attribute")
    )
    body = [
        helper.make_node("Constant", [], ["one"], value_ints=[1]),
        # A constant index would fail in constant folding, where the error leaves out the node's name.
        helper.make_node("RandomUniform", [], ["random"], shape=[1], low=2.0, high=3.0),
        helper.make_node("Cast", ["random"], ["position"], to=onnx.TensorProto.INT64),
        helper.make_node("Gather", ["one", "position"], ["beyond"], _NEEDS_OVERLOADS),
        *(helper.make_node("Expand", [inputs[0], "beyond"], [output]) for output in outputs),
    ]
    imports = overloads[0].opset_import
    return helper.make_function(
        DOMAIN, overloads[0].name, inputs, outputs, body, imports, attributes, overload="refusal"
    )


def _standard_form(
    node: CheckedNode, inputs: Sequence[str], outputs: Sequence[str], namer: Namer, prefix: str = ""
) -> list[onnx.NodeProto]:
    signature, op = node.signature, Builder(lambda op_type: namer(prefix + op_type))
    specs = signature.inputs_for(len(inputs))
    given = {spec.name: ir.Value(name=name) for spec, name in zip(specs, inputs, strict=False) if name}
    facts = {spec.name: fact for spec, fact in zip(specs, node.inputs, strict=False) if fact}
    form = importlib.import_module(f"{lowering.__name__}.{signature.function_name}").form
    results = form(Call(op, given, facts, node.attrs, len(outputs)))
    for name, result in zip(outputs, [results] if isinstance(results, ir.Value) else results, strict=False):
        if name:
            result.name = name
    return [ir.serde.serialize_node(standard) for standard in _needed(op.nodes, set(outputs))]


def _needed(nodes: list[ir.Node], names: set[str]) -> list[ir.Node]:
    kept = []
    for node in reversed(nodes):
        if any(value.name in names for value in node.outputs):
            bodies = (a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH)
            for reader in (node, *(inner for body in bodies for inner in body.all_nodes())):
                names.update(value.name or "" for value in reader.inputs if value is not None)
            kept.append(node)
    return kept[::-1]
