"""Seeded changes to a model. Some break it, and others leave a valid model that is nearly an idiom."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from onnx_segops.graph.graphs import defined_names, model_nodes, model_tensors, walk_graphs

_NUMBERS = [0, 1, -1, 2, -2, 3, 0, 1, -1, 2**31, 10**12, 2**63 - 1, -(2**63)]
_WORDS = ["add", "mul", "max", "min", "none", "sum", "mean", "offsets", "starts", "", "\N{SNOWMAN}"]
_ALIKE = [
    ["Add", "Sub", "Mul", "Div", "Max", "Min"],
    ["Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual"],
    ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd"],
    ["Gather", "GatherElements", "GatherND"],
    ["ScatterElements", "ScatterND"],
    ["Expand", "Tile", "Reshape", "Squeeze", "Unsqueeze"],
    ["Identity", "Neg", "Abs", "Not", "Exp", "Relu", "Transpose", "Shape", "Size"],
]


def _node(rng, model, condition=lambda node: True):
    """A node that meets the condition, or else one that is not in the model."""
    nodes = [node for node in model_nodes(model) if condition(node)]
    return rng.choice(nodes) if nodes else helper.make_node("Add", ["a", "b"], ["c"], axis=0)


def swap_inputs(rng, model):
    inputs = _node(rng, model, lambda node: len(node.input) > 1).input
    a, b = rng.sample(range(len(inputs)), 2)
    inputs[a], inputs[b] = inputs[b], inputs[a]


def similar_operator(rng, model):
    node = _node(rng, model, lambda node: any(node.op_type in group for group in _ALIKE))
    node.op_type = rng.choice(next(group for group in _ALIKE if node.op_type in group))


def read_something_earlier(rng, model):
    graph = rng.choice(list(walk_graphs(model.graph)))
    if readers := [k for k, node in enumerate(graph.node) if node.input]:
        position = rng.choice(readers)
        earlier = [name for node in graph.node[:position][-8:] for name in (*node.input, *node.output)]
        inputs = graph.node[position].input
        inputs[rng.randrange(len(inputs))] = rng.choice(earlier or inputs)


def skip_a_node(rng, model):
    node = _node(rng, model, lambda node: node.input and len(node.output) == 1)
    node.CopyFrom(helper.make_node("Identity", [rng.choice(node.input)], node.output))


def other_constant(rng, model):
    small = [t for t in model_tensors(model) if 0 < np.prod(t.dims, dtype=float) <= 8 and t.data_type]
    for tensor in rng.sample(small, min(1, len(small))):
        try:
            array = numpy_helper.to_array(tensor).copy()
        except (ValueError, TypeError, KeyError, onnx.checker.ValidationError):  # An earlier change broke it.
            return
        choices = [*_NUMBERS, 0.5, np.inf, -np.inf, np.nan] if array.dtype.kind == "f" else _NUMBERS
        with np.errstate(all="ignore"):
            array.flat[rng.randrange(array.size)] = np.array(rng.choice(choices)).astype(array.dtype)
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def other_attribute(rng, model):
    attribute = rng.choice(_node(rng, model, lambda node: node.attribute).attribute)
    if attribute.type == attribute.INT:
        attribute.i = rng.choice([*_NUMBERS, 6, 7, 11])
    elif attribute.type == attribute.STRING:
        attribute.s = rng.choice(_WORDS).encode()
    elif attribute.ints:
        attribute.ints[rng.randrange(len(attribute.ints))] = rng.choice(_NUMBERS)


def return_an_intermediate(rng, model):
    names = [name for node in model.graph.node for name in node.output]
    model.graph.output.add(name=rng.choice(names or [""]))


def reverse_the_nodes(rng, model):
    rng.choice(list(walk_graphs(model.graph))).node.reverse()


def drop_or_add_a_name(rng, model):
    node = _node(rng, model)
    names = rng.choice([node.input, node.output])
    if names and rng.random() < 0.6:
        del names[rng.randrange(len(names))]
    else:
        names.append(rng.choice([*names, "", "extra"]))


def wrong_name(rng, model):
    """Makes a cycle, a name that dangles or one that is defined twice."""
    node = _node(rng, model, lambda node: node.input and node.output)
    names = rng.choice([node.input, node.input, node.output])
    choices = ["", "nowhere", node.output[0], rng.choice(sorted(defined_names(model.graph)) or [""])]
    names[rng.randrange(len(names))] = rng.choice(choices)


def wrong_attribute(rng, model):
    attributes = _node(rng, model, lambda node: node.attribute).attribute
    position = rng.randrange(len(attributes))
    value = rng.choice([None, 1, 0.5, "text", [1, 2], onnx.GraphProto(), onnx.TensorProto()])
    if value is None:
        del attributes[position]
    else:
        attributes[position].CopyFrom(helper.make_attribute(attributes[position].name, value))


def absurd_declaration(rng, model):
    graph = rng.choice(list(walk_graphs(model.graph)))
    value = rng.choice([*graph.input, *graph.output, *graph.value_info, onnx.ValueInfoProto()])
    tensor, choice = value.type.tensor_type, rng.randrange(5)
    if choice == 0:
        value.ClearField("type")
    elif choice == 1:
        tensor.elem_type = rng.choice([0, 1, 6, 7, 8, 9, 999])
    elif choice == 2 or not tensor.shape.dim:
        tensor.shape.dim.add(dim_value=rng.choice(_NUMBERS))
    else:
        rng.choice(tensor.shape.dim).dim_value = rng.choice(_NUMBERS)


def absurd_tensor(rng, model):
    tensor, choice = rng.choice([*model_tensors(model), onnx.TensorProto()]), rng.randrange(3)
    if choice == 0:
        tensor.dims[:] = rng.choices(_NUMBERS, k=rng.randrange(3))
    elif choice == 1:
        tensor.data_type = rng.choice([0, 1, 6, 7, 8, 9, 22, 999])
    else:
        tensor.raw_data = tensor.raw_data[:-1]


def wrong_external_data(rng, model):
    """``weights`` is a file of 64 bytes beside the model."""
    tensor = rng.choice([*model_tensors(model), onnx.TensorProto()])
    tensor.ClearField("raw_data")
    tensor.data_location = tensor.EXTERNAL
    numbers = [None, None, "0", "8", "64", "-1", "ten", "", str(10**30)]
    locations = [*["weights"] * 6, None, "", "gone", ".", "../weights", "a\0b", "x" * 300]
    for key, values in (("location", locations), ("offset", numbers), ("length", numbers)):
        if (value := rng.choice(values)) is not None:
            tensor.external_data.add(key=key, value=value)


def wrong_interface(rng, model):
    """Drops or repeats a node, input, output, initializer, opset or function."""
    graph = rng.choice(list(walk_graphs(model.graph)))
    fields = [graph.node, graph.input, graph.output, graph.initializer, model.opset_import, model.functions]
    items = rng.choice([field for field in fields if field])
    if rng.random() < 0.6:
        del items[rng.randrange(len(items))]
    else:
        items.append(rng.choice(items))


def other_version(rng, model):
    if model.opset_import and rng.random() < 0.8:
        rng.choice(model.opset_import).version = rng.choice([*_NUMBERS, 7, 9, 11, 13, 16, 21, 99])
    else:
        model.ir_version = rng.choice(_NUMBERS)


def call_a_function(rng, model):
    node = _node(rng, model)
    for function in rng.sample(list(model.functions), min(1, len(model.functions))):
        node.domain, node.op_type, node.overload = function.domain, function.name, function.overload


SUBTLE = [
    swap_inputs,
    similar_operator,
    read_something_earlier,
    skip_a_node,
    other_constant,
    other_attribute,
    return_an_intermediate,
    reverse_the_nodes,
]
BREAKING = [
    drop_or_add_a_name,
    wrong_name,
    wrong_attribute,
    absurd_declaration,
    absurd_tensor,
    wrong_external_data,
    wrong_interface,
    other_version,
    call_a_function,
]


def mutant(rng, original):
    """The bytes of a changed copy, and what was done to it."""
    model = onnx.ModelProto.FromString(original.SerializeToString())
    choice = rng.random()
    if choice < 0.1:
        data = bytearray(model.SerializeToString())
        if choice < 0.02:
            return bytes(data[: rng.randrange(len(data))]), "truncated"
        data[rng.randrange(len(data))] = rng.randrange(256)
        return bytes(data), "one byte changed"
    changes = rng.choices(SUBTLE if choice < 0.6 else BREAKING, k=rng.choice([1, 1, 1, 2]))
    for change in changes:
        change(rng, model)
    return model.SerializeToString(), ", ".join(change.__name__ for change in changes)
