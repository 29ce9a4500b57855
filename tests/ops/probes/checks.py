"""Runs in the copy of the package that has the probes, with their library."""

from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
from onnx import helper

import onnx_segops as segops
from onnx_segops.graph.versions import import_domain
from onnx_segops.schemas import SIGNATURES
from tests.cuda.test_kernels import run_directly
from tests.support.case import Case
from tests.support.runners import BACKENDS, session, stock_session

X = np.array([1, 2, 4], np.float32)
TENTH = float(np.float32(0.1))
BYTES = np.array([1, 2, 255], np.uint8)
PARTS = [np.full((k % 3, 2), k, np.float16) for k in range(20)]

# Each with the version that it needs.
CASES = {
    "version 1": (1, "ProbeScale", [X], {"factor": 2.5}, [X * 2.5]),
    "a float32 default": (1, "ProbeScale", [X.astype(float)], {}, [X.astype(float) * TENTH]),
    "a later attribute at its default": (1, "ProbeScale", [X, None], {"factor": 2, "shift": 0}, [X * 2]),
    "a later attribute": (2, "ProbeScale", [X], {"factor": 2, "shift": -0.5}, [X * 2 - 0.5]),
    "a later output": (2, "ProbeScale", [X], {"factor": 1}, [X, np.arange(3)]),
    "a later input": (2, "ProbeScale", [X, np.array(5)], {"factor": 1}, [X, np.arange(5, 8)]),
    "tables of their own types": (
        2,
        "ProbeSum",
        [X.astype(float), None, BYTES, X, BYTES],
        {"weights": [2, 0.5, 1], "signs": "+-é"},
        [np.array([3.5, 7, 767])],
    ),
    "many tables": (
        2,
        "ProbeSum",
        [X, np.array(1, X.dtype), *[X] * 99],
        {"weights": [1] * 99},
        [X * 100 + 1],
    ),
    "one part": (2, "ProbeReverse", [X, np.array(7, np.int32)], {}, [X, np.array(7, np.int32)]),
    "many parts": (2, "ProbeReverse", [X.astype(float), *PARTS], {}, [X.astype(float), *PARTS[::-1]]),
}
by_case = pytest.mark.parametrize(("version", "op", "inputs", "attrs", "expected"), CASES.values(), ids=CASES)


def make(op, inputs, attrs, outputs, make_node=segops.make_node):
    """A model whose outputs have no declared type, and its feeds."""
    feeds = {f"x{k}": array for k, array in enumerate(inputs) if array is not None}
    names = [f"y{k}" for k in range(outputs)]
    node = make_node(op, [f"x{k}" * (f"x{k}" in feeds) for k in range(len(inputs))], names, "probe", **attrs)
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), [None] * a.ndim)
        for name, a in feeds.items()
    ]
    graph = helper.make_graph([node], "g", declared, [onnx.ValueInfoProto(name=name) for name in names])
    return segops.make_model(graph), feeds


def unchecked_node(*args, **attrs):
    return helper.make_node(*args, domain=segops.DOMAIN, **attrs)


def imported(model):
    return next(opset for opset in model.opset_import if opset.domain == segops.DOMAIN)


def assert_same(results, expected):
    for found, wanted in zip(results, expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)


def without_library(model):
    return ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])


RUNNERS = {
    **{backend: lambda model, backend=backend: session(model, backend) for backend in BACKENDS},
    "stock": stock_session,
    "reference": segops.ReferenceEvaluator,
    "lowered": lambda model: without_library(segops.lower(model)),
    "portable": lambda model: without_library(segops.make_portable(onnx.shape_inference.infer_shapes(model))),
}


def test_the_probes_raise_the_domain_version():
    assert segops.DOMAIN_VERSION == 2 and "cuda" in BACKENDS
    old, new = (onnx.defs.get_schema("ProbeScale", version, segops.DOMAIN) for version in (1, 2))
    assert (old.since_version, len(old.inputs), len(old.outputs), set(old.attributes)) == (
        1,
        1,
        1,
        {"factor"},
    )
    assert (new.since_version, len(new.inputs), len(new.outputs), len(new.attributes)) == (2, 2, 2, 2)
    assert not onnx.defs.has("ProbeSum", 1, segops.DOMAIN)


@by_case
@pytest.mark.parametrize("runner", RUNNERS)
def test_every_path_agrees(runner, version, op, inputs, attrs, expected):
    model, feeds = make(op, inputs, attrs, len(expected))
    assert imported(model).version == version
    for imported(model).version in range(version, 3):
        assert_same(RUNNERS[runner](model).run(None, feeds), expected)


@by_case
def test_inference_gives_types_and_ranks(version, op, inputs, attrs, expected):
    model = onnx.shape_inference.infer_shapes(make(op, inputs, attrs, len(expected))[0], strict_mode=True)
    segops.check_model(model)
    tensors = [value.type.tensor_type for value in model.graph.output]
    found = [(helper.tensor_dtype_to_np_dtype(t.elem_type), len(t.shape.dim)) for t in tensors]
    assert found == [(array.dtype, array.ndim) for array in expected]


def flags(op, expected):
    return {"return_position": True} if op == "ProbeScale" and len(expected) == 2 else {}


@by_case
def test_calls_without_a_model(version, op, inputs, attrs, expected):
    results = getattr(segops.kernels, SIGNATURES[op].function_name)(*inputs, **attrs, **flags(op, expected))
    assert_same(results if len(expected) > 1 else [results], expected)
    assert_same(run_directly(Case("probe", op, inputs, attrs, expected)), expected)


@pytest.mark.parametrize(
    ("case", "part"),
    [
        ("a later attribute", "attribute shift"),
        ("a later output", "output position"),
        ("a later input", "input first"),
        ("one part", "the operator"),
    ],
)
@pytest.mark.parametrize("runner", [name for name in RUNNERS if name != "stock"])
def test_a_node_newer_than_the_import_is_refused(runner, case, part):
    _, op, inputs, attrs, expected = CASES[case]
    model, feeds = make(op, inputs, attrs, len(expected))
    imported(model).version = 1
    message = f"node 'probe': {part} needs ai.segops version 2, and the model imports version 1"
    with pytest.raises(segops.InvalidInputError, match=message):
        RUNNERS[runner](model).run(None, feeds)


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "message"),
    [
        ("ProbeScale", [X], {"factor": -0.1}, "attribute factor is -0.1, expected at least 0"),
        ("ProbeScale", [X], {"factor": np.nan}, "attribute factor is nan, expected a number"),
        ("ProbeScale", [X], {"factor": 2}, "attribute factor has another type, expected a float"),
        ("ProbeSum", [X, None, X], {}, "attribute weights is missing"),
        ("ProbeSum", [X, None, X], {"weights": [1.0, 1e9]}, "weights[1] is 1e+09, expected at most 100"),
        ("ProbeSum", [X, None, X, X[:2]], {"weights": [1.0, 1.0]}, "tables[1] has shape [2], expected [3]"),
        ("ProbeSum", [X, None, X, X[None]], {"weights": [1.0]}, "expected rank 1"),
        (
            "ProbeSum",
            [X, None, X, np.arange(3)],
            {"weights": [1.0]},
            "tables[1] has type int64, expected float32, uint8 or float64",
        ),
    ],
)
@pytest.mark.parametrize("runner", [*BACKENDS, "stock"])
def test_python_and_the_library_refuse_alike(runner, op, inputs, attrs, message):
    model, feeds = make(op, inputs, attrs, 1, unchecked_node)
    with pytest.raises(Exception, match="node 'probe'") as refusal:
        RUNNERS[runner](model).run(None, feeds)
    assert message in str(refusal.value)


def test_onnxruntime_itself_refuses_an_operator_newer_than_the_import():
    model, _ = make("ProbeReverse", [X, X], {}, 2)
    imported(model).version = 1
    with pytest.raises(Exception, match=r"ProbeReverse.*not a registered"):
        stock_session(model)


def test_a_variadic_input_has_a_tensor_or_more_of_one_type():
    with pytest.raises(segops.InvalidInputError, match=r"input parts\[0\] is missing"):
        segops.make_node("ProbeReverse", ["x"], ["y", "z"])
    with pytest.raises(segops.InvalidInputError, match=r"parts\[1\] has type float16, expected float32"):
        segops.kernels.probe_reverse(X, X, PARTS[1])


def test_what_needs_only_version_1_is_written_as_version_1():
    plain = onnx.load(Path(__file__).parents[2] / "data/exports/scatter_add_dynamo.onnx")
    tapped = segops.tap(plain, [plain.graph.output[0].name])
    for model in (segops.optimize(plain), tapped, segops.models.scatter_reduce()):
        assert imported(model).version == 1


def test_local_functions_follow_a_raised_import():
    inner = segops.make_node("ProbeScale", ["a"], ["b"])
    function = helper.make_function(
        "local", "f", ["a"], ["b"], [inner], [helper.make_opsetid(segops.DOMAIN, 1)]
    )
    graph = make("ProbeScale", [X], {}, 1)[0].graph
    edited = ir.from_proto(segops.make_model(graph, functions=[function]))
    import_domain(edited, [ir.node("ProbeScale", [None], {"shift": 1.0}, domain=segops.DOMAIN)])
    graph.node.append(segops.make_node("ProbeScale", ["x0"], ["z"], shift=1))
    for model in (segops.make_model(graph, functions=[function]), ir.to_proto(edited)):
        assert (imported(model).version, imported(model.functions[0]).version) == (2, 2)


def test_the_reference_page_says_what_is_new():
    page = Path("docs/operators.md").read_text(encoding="utf-8")
    assert "| attribute | `shift` | float; default `0.0` | The shift. Since version 2. |" in page
    assert "| variadic input | `tables` | float32, uint8 or float64, each its own |" in page
    assert "| `weights` | list of floats; required |" in page and "| `signs` | text;" in page


@pytest.mark.parametrize(
    "case", ["a later attribute at its default", "a later input", "tables of their own types", "many parts"]
)
def test_torch_runs_and_exports(case):
    torch = pytest.importorskip("torch")
    import onnx_segops.torch as st

    version, op, inputs, attrs, expected = CASES[case]

    class Probe(torch.nn.Module):
        def forward(self, *tensors):
            given = iter(tensors)
            arguments = [None if array is None else next(given) for array in inputs]
            results = getattr(st, SIGNATURES[op].function_name)(*arguments, **attrs, **flags(op, expected))
            return results if len(expected) > 1 else (results,)

    tensors = tuple(torch.tensor(array) for array in inputs if array is not None)
    for module in (Probe(), torch.compile(Probe(), backend="eager", fullgraph=True)):
        assert_same([result.numpy() for result in module(*tensors)], expected)
    model = st.export(Probe().eval(), tensors, dynamic_shapes={}, verbose=False).model_proto
    assert imported(model).version == version
    feeds = {value.name: tensor.numpy() for value, tensor in zip(model.graph.input, tensors, strict=True)}
    assert_same(session(model).run(None, feeds), expected)


def test_gradients_reach_each_tensor_of_a_variadic_input():
    torch = pytest.importorskip("torch")
    import onnx_segops.torch as st

    x, a, b = (torch.ones(2, requires_grad=True) for _ in range(3))
    y, from_b, from_a = st.probe_reverse(x, a, b)
    (y + 2 * from_a + 3 * from_b).sum().backward()
    assert [tensor.grad.tolist() for tensor in (x, a, b)] == [[1, 1], [2, 2], [3, 3]]
