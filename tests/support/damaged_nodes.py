"""Seeded damage to our nodes in valid models, which must give an error or a result, and never a crash.

``python -m tests.support.damaged_nodes FIRST LAST`` tries those seeds, printing each as it begins.
"""

import collections
import contextlib
import random
import sys

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import TensorProto, helper, numpy_helper

import onnx_segops as segops
from onnx_segops.graph.graphs import model_nodes
from onnx_segops.schemas import SIGNATURES
from tests.support.known_answers import INT64_MAX, INT64_MIN
from tests.support.random_cases import MAKERS, random_case
from tests.support.runners import HOST_BACKENDS, session, stock_session

_NUMBERS = [0, 1, -1, -2, 2, 3, 7, 65536, 2**31, 2**40, INT64_MAX, INT64_MIN]
_VALUES = [*_NUMBERS, 0.5, "", "sum", "offsets", "NWC", b"\xff\0", [1.5], ["a"], [2, -1], [2**62] * 3]
_ATTRIBUTES = sorted({attribute.name for s in SIGNATURES.values() for attribute in s.attributes})
_LIMIT = {"max_output_bytes": 1 << 22}


def _set_attribute(rng, model, node):
    own = [a.name for a in SIGNATURES[node.op_type].attributes] if node.op_type in SIGNATURES else [""]
    value = rng.choice([*_VALUES, numpy_helper.from_array(np.ones(2)), helper.make_graph([], "g", [], [])])
    attribute = helper.make_attribute(rng.choice(rng.choice([own, own, own, _ATTRIBUTES])), value)
    kept = [a for a in node.attribute if a.name != attribute.name or rng.random() < 0.2]
    node.ClearField("attribute")
    node.attribute.extend([*kept, attribute])


def _damage_attribute(rng, model, node):
    if node.attribute:
        attribute = rng.choice(node.attribute)
        if rng.random() < 0.3:
            attribute.ref_attr_name = "gone"
        else:
            attribute.type = rng.choice(onnx.AttributeProto.AttributeType.values())


def _change_arguments(rng, model, node):
    names, pool = rng.choice([node.input, node.output]), ["", "", "new", *node.input, *node.output]
    action = rng.randrange(4)
    if action == 0 or not names:
        names.extend(rng.choices(pool, k=rng.choice([1, 1, 9])))
    elif action == 1:
        del names[rng.randrange(len(names)) :]
    else:
        names[rng.randrange(len(names))] = rng.choice(pool)


def _change_operator(rng, model, node):
    node.op_type = rng.choice([*SIGNATURES, "", "Nope"])


def _change_version(rng, model, node):
    imports = rng.choice([model, *model.functions]).opset_import
    if imports and rng.random() < 0.3:
        del imports[rng.randrange(len(imports))]
    elif imports:
        rng.choice(imports).version = rng.choice(_NUMBERS)


def _declare(rng, model, node):
    """A wrong type, shape or kind of value, for an input, an output or what lies between."""
    element_type = rng.choice([TensorProto.FLOAT, TensorProto.INT64, rng.randrange(30)])
    shape = rng.choice([None, rng.choices([*_NUMBERS, "a", None], k=rng.randrange(5))])
    tensor = helper.make_tensor_type_proto(element_type, shape)
    others = [helper.make_sequence_type_proto(tensor), helper.make_optional_type_proto(tensor)]
    between = model.graph.value_info.add(name=rng.choice([*node.input, *node.output, "x"]))
    value = rng.choice([*model.graph.input, *model.graph.output, between])
    value.type.CopyFrom(rng.choice([*[tensor] * 6, *others, onnx.TypeProto()]))


def _make_constant(rng, model, node):
    if model.graph.input:
        name = model.graph.input.pop(rng.randrange(len(model.graph.input))).name
        values = np.array(rng.choices(_NUMBERS, k=rng.randrange(4))).astype(rng.choice(["i8", "i4", "f4"]))
        tensor = numpy_helper.from_array(values, name)
        if rng.random() < 0.4:
            tensor.dims[:] = rng.choices(_NUMBERS, k=rng.randrange(3))
        if rng.random() < 0.2:
            tensor.data_type = rng.randrange(30)
        model.graph.initializer.append(tensor)


def _change_a_byte(rng, model):
    data = bytearray(model.SerializeToString())
    data[rng.randrange(len(data))] = rng.randrange(256)
    with contextlib.suppress(DecodeError):
        model.CopyFrom(onnx.ModelProto.FromString(bytes(data)))


_MUTATIONS = [
    *[_set_attribute, _change_arguments, _declare] * 2,
    _damage_attribute,
    _change_operator,
    _change_version,
    _make_constant,
]


def _in_function(model):
    inputs, outputs = [v.name for v in model.graph.input], [v.name for v in model.graph.output]
    body = helper.make_function("local", "f", inputs, outputs, model.graph.node, model.opset_import)
    model.functions.append(body)
    model.opset_import.add(domain="local", version=1)
    del model.graph.node[:]
    model.graph.node.append(helper.make_node("f", inputs, outputs, domain="local"))


def _in_branch(model):
    branch = helper.make_graph(model.graph.node, "branch", [], model.graph.output)
    chosen = [f"{value.name}_chosen" for value in model.graph.output]
    del model.graph.node[:], model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in chosen)
    yes = helper.make_node("Constant", [], ["yes"], value=numpy_helper.from_array(np.array(True)))
    model.graph.node.extend(
        [yes, helper.make_node("If", ["yes"], chosen, then_branch=branch, else_branch=branch)]
    )


def damaged(seed):
    """A model, and the feeds of the valid one that it was."""
    rng = random.Random(seed)
    case = random_case(rng.choice(MAKERS), seed)
    model = case.model(rng.choice(["none", "symbolic", "static"]))
    for wrap in rng.choice([[], [], [_in_function], [_in_branch], [_in_branch, _in_function]]):
        wrap(model)
    for mutate in rng.choices(_MUTATIONS, k=rng.choice([0, 1, 1, 1, 2, 3])):
        mutate(rng, model, rng.choice([n for n in model_nodes(model) if n.domain == segops.DOMAIN]))
    if rng.random() < 0.2:
        _change_a_byte(rng, model)
    names = {value.name for value in model.graph.input}
    return model, {name: array for name, array in case.feeds.items() if name in names}


def attempt(seed):
    """What became of the model in each kind of session. An error must be ours or onnxruntime's."""
    model, feeds = damaged(seed)
    for backend in ("stock", *HOST_BACKENDS):
        try:
            s = stock_session(model, **_LIMIT) if backend == "stock" else session(model, backend, **_LIMIT)
            s.run(None, feeds)
            yield "ran"
        except Exception as error:
            is_onnxruntimes = type(error).__module__.startswith("onnxruntime") or type(error) is RuntimeError
            if not (
                backend == "stock"
                or is_onnxruntimes
                or isinstance(error, segops.InvalidInputError | MemoryError)
            ):
                raise
            yield "refused"


def attempt_all(seeds):
    outcomes = collections.Counter()
    for seed in seeds:
        print(seed, flush=True)
        outcomes.update(attempt(seed))
    return outcomes


if __name__ == "__main__":
    print(dict(attempt_all(range(int(sys.argv[1]), int(sys.argv[2]) + 1))))
