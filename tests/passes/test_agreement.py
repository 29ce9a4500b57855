"""The shapes that the passes work out, against those of onnxruntime's kernels."""

import warnings

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from onnx_segops.graph.conversion import to_ir
from onnx_segops.passes.analysis.agreement import AGREED_AXES
from onnx_segops.passes.analysis.facts import Facts
from tests.support.differential.compare import stock
from tests.support.differential.text import Text


def contradictions(model, feeds):
    """None if onnxruntime refuses the model. The last node's outputs are compared, on three declarations."""
    model.ir_version = 10
    for value in model.graph.output:
        value.ClearField("type")
    for value in model.graph.input:
        value.type.tensor_type.ClearField("shape")
    try:
        results = stock(model, ort.GraphOptimizationLevel.ORT_DISABLE_ALL).run(None, feeds)
    except Exception:
        return None
    found = []
    for fixed_from in (0, 1, 99):
        for value in model.graph.input:
            shape = [
                n if k >= fixed_from else f"{value.name}_{k}" for k, n in enumerate(feeds[value.name].shape)
            ]
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))
        graph = to_ir(model, None)
        facts, meanings = Facts(graph), {}
        arrays = [*(feeds[value.name] for value in graph.graph.inputs), *results]
        for value, array in zip([*graph.graph.inputs, *graph.graph.outputs], arrays, strict=True):
            if (shape := facts[value].shape) is not None and isinstance(array, np.ndarray):
                pairs = zip(shape, array.shape, strict=False)
                if (
                    tuple(n if isinstance(n, int) else meanings.setdefault(n, real) for n, real in pairs)
                    != array.shape
                    or len(shape) != array.ndim
                ):
                    found.append((onnx.printer.to_text(model.graph), shape, array.shape))
    return found


@pytest.mark.slow
def test_on_the_cases_of_onnx_itself():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases()
    compared = set()
    for case in cases:
        model, given = case.model, case.data_sets[0][0]
        arrays = [onnx.numpy_helper.to_array(a) if isinstance(a, onnx.TensorProto) else a for a in given]
        if len(model.graph.node) > 1 or not all(isinstance(a, np.ndarray | np.generic) for a in arrays):
            continue
        feeds = {value.name: np.asarray(a) for value, a in zip(model.graph.input, arrays, strict=True)}
        for value in list(model.graph.input)[1:]:  # Axes, sizes and the like are usually constants.
            if feeds[value.name].size <= 8 and feeds[value.name].ndim <= 1:
                model.graph.initializer.append(
                    onnx.numpy_helper.from_array(feeds.pop(value.name), value.name)
                )
                model.graph.input.remove(value)
        for opset in model.opset_import:
            opset.version = opset.version if opset.domain else min(opset.version, 24)
        if (found := contradictions(model, feeds)) is not None:
            assert not found
            compared.add(model.graph.node[0].op_type)
    assert AGREED_AXES.keys() - compared == set()


def random_node(g, x, y, rank):
    """The operators whose sizes take arithmetic or broadcasting, with arguments at the edges."""

    def number(*more):
        return g.pick(-9, -2, -1, 0, 1, 2, 3, 9, *more)

    axis, far = int(g.rng.integers(-rank, rank)), (2**63 - 1, -(2**63) + 1, 2**31 - 1)
    window = {
        "strides": [g.pick(1, 2, 3)],
        "pads": [g.pick(0, 1), g.pick(0, 1)],
        "kernel_shape": [g.pick(2, 3)],
    }
    nothing = np.zeros(0, np.int64)
    return g.pick(
        lambda: g.Slice(x, [number(*far)], [number(*far)], [axis], [g.pick(1, 1, 2, -1, -2)]),
        lambda: g.Reshape(
            x, [g.pick(0, -1, 1, 2, 3) for _ in range(g.pick(1, 2, 3))], allowzero=g.pick(0, 1)
        ),
        lambda: g.Reshape(x, g.Shape(y)),
        lambda: g.Squeeze(x, g.pick(None, nothing, [axis])),
        lambda: g.Flatten(x, axis=axis),
        lambda: g.Expand(x, g.Shape(y)),
        lambda: g.Tile(x, [g.pick(0, 1, 2) for _ in range(rank)]),
        lambda: g.Pad(x, [g.pick(-1, 0, 1, 2) for _ in range(2 * rank)]),
        lambda: g.Concat(*[g.Slice(x, [0], [g.pick(0, 9)]), y][:: g.pick(1, -1)], axis=0),
        lambda: g.node("Split", 2, x, axis=axis, num_outputs=2)[g.pick(0, 1)],
        lambda: getattr(g, g.pick("ReduceSum", "ReduceMax", "ReduceMean"))(
            x, g.pick(None, nothing, [axis]), keepdims=g.pick(0, 1), noop_with_empty_axes=g.pick(0, 1)
        ),
        lambda: g.ArgMax(x, axis=axis, keepdims=g.pick(0, 1)),
        lambda: getattr(g, g.pick("Add", "Max", "PRelu", "Pow", "MatMul", "Gemm"))(x, y),
        lambda: getattr(g, g.pick("MaxPool", "AveragePool"))(x, ceil_mode=g.pick(0, 1), **window),
        lambda: g.Resize(x, None, [1.0] * (rank - 1) + [g.pick(0.7, 1.4, 1 / 3)]),
        lambda: g.Range(
            *(g.pick(int, int, lambda n: n / 10)(n) for n in (number(), number(), g.pick(1, 3, -2)))
        ),
        lambda: g.Shape(x, start=number(), end=number()),
        lambda: g.Einsum(x, y, equation=g.pick("ij,ij->ij", "ij,jk->ik", "...j,...j->...", "ij,ij")),
    )()


@pytest.mark.parametrize("first", range(0, 1200, 400))
def test_on_random_nodes(first):
    compared = 0
    for seed in range(first, first + 400):
        g = Text(np.random.default_rng(seed), 18)
        rank = g.pick(1, 2, 2, 3)
        result = g.Identity(random_node(g, "x", "y", rank))
        sizes = (1, 1, 2, 3, 10) if "Einsum" in str(g) else (0, 1, 1, 2, 2, 3, 10)  # Einsum dies on a 0.
        feeds = {name: np.ones([g.pick(*sizes) for _ in range(rank)], np.float32) for name in "xy"}
        if "Concat" in str(g) and any(len(array) and not array.size for array in feeds.values()):
            continue  # onnxruntime would leave those rows unwritten, if the widths differ.
        text = f'<opset_import: ["": 18]> one (float[?] x, float[?] y) => ({result}) {{ {g} }}'
        found = contradictions(onnx.parser.parse_model(text), feeds)
        assert not found, seed
        compared += found is not None
    assert compared > 200
