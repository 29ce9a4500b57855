"""The functions and ``torch.ops.segops``: results, gradients, tracing and export."""

import inspect
import multiprocessing
import subprocess
import sys

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.utils import _pytree as pytree

import onnx_segops as segops
import onnx_segops.torch as st
from onnx_segops.schemas import SIGNATURES
from tests.support.corpus import INVALID, VALID, without_memory_size
from tests.support.runners import run_numpy, session
from tests.torch.exporting import Function, assert_matches, count_ops, to_array, to_tensor

NAMES = segops.kernels.__all__
REDUCTIONS = ["sum", "mean", "max", "min", "prod"]
T = torch.tensor
SUM_OF_NEIGHBOURS = "version 1\n%0 = source $0 2 0\n%1 = sum %0\noutput %1 2"


def floats(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def run_case(case):
    inputs = [None if array is None else to_tensor(array) for array in case.inputs]
    return getattr(st, SIGNATURES[case.op].function_name)(*inputs, **case.attrs, **case.flags)


@pytest.mark.parametrize("op", SIGNATURES)
def test_the_corpus(op):
    for case in VALID:
        if case.op == op:
            case.check([to_array(result) for result in pytree.tree_leaves(run_case(case))])


def outcome(run, case):
    try:
        return len(pytree.tree_leaves(run(case)))
    except segops.InvalidInputError as error:
        return without_memory_size(str(error)).replace(f" node '{SIGNATURES[case.op].function_name}'", "")


@pytest.mark.parametrize("case", INVALID, ids=str)
def test_bad_input_gets_the_message_of_the_numpy_function(case):
    found = outcome(run_case, case)
    assert found == outcome(run_numpy, case)
    if isinstance(found, int):  # The fault is the node's number of outputs, which a function is not given.
        assert case.op in ("SplitByRef", "MessagePassing") and found != case.num_outputs
    else:
        assert found.startswith(f"ai.segops.{case.op}: ") and case.error in found


@pytest.mark.parametrize("name", NAMES)
def test_the_parameters_are_those_of_the_numpy_function(name):
    ours, twin = (inspect.signature(getattr(module, name)).parameters for module in (st, segops.kernels))
    assert [(p.name, p.kind, p.default) for p in ours.values()] == [
        (p.name, p.kind, p.default) for p in twin.values()
    ]
    # A flag such as return_arg chooses the operator.
    arguments = [name for name in twin if not name.startswith("return_")]
    assert [a.name for a in getattr(torch.ops.segops, name).default._schema.arguments] == arguments


def calls():
    """By name: a function's name, inputs and attributes. Each has empty segments or unused rows."""
    lengths, offsets, index = T([2, 0, 3]), T([1, 3, 3, 4]), T([3, 0, -1, 1, 0])
    rows, wrap = T([0, 2, 2, -1, 1]), {"wrap_negative": 1}
    yield "pack_segments", (lengths, floats(5, 2), floats()), {"max_length": 2}
    yield "unpack_segments", (lengths, floats(3, 4, 2)), {}
    yield "split_by_ref", (floats(6, 2),), {"num": 3}
    yield "interpolate", (floats(2, 2, 3, 4), [1.5, 2.0]), {"mode": "bicubic"}
    yield "fetch", (floats(3, 2),), {"col": 1, "dims": [-1, 2]}
    yield "merge_selected_rows", (T([7, -2, 7, 10**12]), floats(4, 2)), {}
    yield "segment_reduce", (floats(5, 2), offsets, floats()), {"encoding": "offsets", "reduction": "max"}
    yield "segment_softmax", (floats(5, 2), offsets), {"encoding": "offsets"}
    yield "segment_ids", (lengths,), {}
    yield "segment_mat_mul", (floats(5, 2), offsets, floats(3, 2, 3), floats(3, 3)), {"encoding": "offsets"}
    yield "embedding_bag", (floats(4, 2), rows, lengths, floats(5)), {"reduction": "mean", **wrap}
    tables = torch.randn(3, 2), torch.randn(3, 1).half()
    yield "embedding_bags", (rows, T([2, 0, 1, 2]), None, None, *tables), {"reductions": [0, 2], **wrap}
    yield "scatter_reduce", (floats(5, 2), index, 4), {"reduction": "prod", **wrap}
    yield "gather_scatter_reduce", (floats(4, 2, 3), rows, index, None, floats(4, 2, 3), floats(5, 2)), wrap
    yield "scatter_softmax", (floats(5, 2), index, 4), wrap
    yield "search_sorted", (T([1.0, 3, 3]), T([[3.0, 0]])), {"right": 1}
    yield "neighbors", (floats(5, 2), floats(4, 2), lengths, T([1, 1, 2])), {"k": 2}
    yield "farthest_points", (floats(5, 2), lengths), {"ratio": 0.6}
    yield "group_edges", (index, 4, rows, [3]), wrap
    graph = (offsets, None, T([0, 2, 2, 1], dtype=torch.int32))
    yield "message_passing", (*graph, torch.randn(3, 2)), {"program": SUM_OF_NEIGHBOURS}


def more_calls():
    """The variants that take another way through a gradient."""
    starts, index, rows = T([1, 3, 3], dtype=torch.int32), T([3, 0, 3, 1, 0]), T([0, 2, 2, 3, 1])
    yield "pack_segments", (starts, floats(5, 2), floats()), {"encoding": "starts"}
    yield "pack_segments", (T([1, 2, 4]), floats(5)), {"encoding": "offsets", "max_length": 0}
    yield "unpack_segments", (T([2, 5, 5, 6]), floats(3, 2)), {"encoding": "offsets", "max_length": 2}
    yield "split_by_ref", (floats(5),), {"sections": [2, 0, 3]}
    yield "scatter_softmax", (floats(3), T([10**15, 4, 10**15])), {}
    yield "scatter_softmax", (floats(3), T([-1, 4, 0]), T(5)), {"wrap_negative": 1}
    yield "segment_reduce", (floats(4, 2), T([3, 0, 1])), {"reduction": "min", "return_arg": True}
    yield "scatter_reduce", (floats(3, 2), T([2, 0, 2])), {"reduction": "max", "return_arg": True}
    yield "segment_mat_mul", (floats(9, 2), T([7, 0, 1, 1]), floats(4, 1, 2)), {"transposed_weights": 1}
    some, drops = T([1, -1, 1, -4]), {"drop_negative": 1}
    yield "scatter_softmax", (floats(4), some, 2), drops
    yield "scatter_reduce", (floats(4, 2), some, 2), {"reduction": "max", **drops}
    yield "gather_scatter_reduce", (floats(2, 2), T([0, 1, 1, 0]), some, 2, None, floats(4)), drops
    yield "segment_softmax", (floats(5), T([5, 0])), {}
    for reduction in REDUCTIONS:
        how = {"reduction": reduction}
        yield "segment_reduce", (floats(5, 2), starts, floats()), {"encoding": "starts", **how}
        yield (
            "embedding_bag",
            (floats(4, 2), rows, T([1, 2, 2]), floats(5), floats()),
            {"padding_idx": -2, **how},
        )
        yield "embedding_bag", (floats(4), T([[0, 1], [3, 2]]), None, floats(2, 2)), how
        yield (
            "gather_scatter_reduce",
            (floats(4, 2, 2), rows, index, T(5), None, floats(5, 1, 2), floats()),
            how,
        )
        for include in (0, 1):
            yield (
                "scatter_reduce",
                (floats(5, 2), index, None, floats(5, 2)),
                {"include_initial": include, **how},
            )
    for zeros in ([0], [0, 2], [0, 1, 2]):
        data = torch.randn(4, dtype=torch.float64).index_fill(0, T(zeros), 0).requires_grad_()
        yield "segment_reduce", (data, T([3, 1])), {"reduction": "prod"}
    yield "interpolate", (floats(1, 5, 2), 0.7), {"data_format": "NWC"}
    yield "interpolate", (floats(1, 1, 3), T(2.5)), {"mode": "linear", "align_mode": 1}
    yield "interpolate", (floats(1, 1, 3, 2), [1.2, 2]), {"mode": "bilinear"}
    yield "interpolate", (floats(1, 1, 3, 2), 1.2), {"mode": "bilinear"}
    yield (
        "interpolate",
        (floats(1, 1, 2, 3, 2), None, T([3, 1, 4])),
        {"mode": "trilinear", "align_corners": 1},
    )
    yield "interpolate", (floats(1, 1, 5, 2), None, [3, 5]), {"mode": "area"}


def each(*makers):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        found = [call for make in makers for call in make()]
    return pytest.mark.parametrize(("name", "inputs", "attrs"), found, ids=[call[0] for call in found])


def test_every_operator_has_a_call():
    assert sorted(name for name, _, _ in calls()) == NAMES


@each(calls, more_calls)
def test_gradients(name, inputs, attrs):
    def function(*given):
        results = pytree.tree_leaves(getattr(st, name)(*given, **attrs))
        return tuple(result for result in results if result.is_floating_point())

    if name == "embedding_bags":  # For inference only.
        (result,) = st.embedding_bags(*inputs[:-1], inputs[-1].clone().requires_grad_(), **attrs)
        with pytest.raises(RuntimeError, match="no autograd formula"):
            result.sum().backward()
        return
    if name in ("segment_ids", "search_sorted", "neighbors", "farthest_points"):
        results = pytree.tree_leaves(getattr(st, name)(*inputs, **attrs))
        assert {(result.dtype, result.requires_grad) for result in results} == {(torch.int64, False)}
        return
    if name in ("group_edges", "message_passing"):
        assert not any(result.requires_grad for result in getattr(st, name)(*inputs, **attrs))
        return
    assert gradcheck(function, inputs)
    assert gradgradcheck(function, inputs, fast_mode=True)


def test_message_passing_refuses_a_gradient():
    x = torch.ones(3, 2, requires_grad=True)
    for count in (2, T(2)):
        graph = st.group_edges(T([1, 1]), count, T([0, 2]), 3)
        (y,) = st.message_passing(*graph, x, program=SUM_OF_NEIGHBOURS)
        assert y.tolist() == [[0, 0], [2, 2]]
    with pytest.raises(NotImplementedError, match="MessagePassing has no gradient"):
        y.sum().backward()


@each(calls)
@pytest.mark.slow
def test_opcheck(name, inputs, attrs):
    operator = getattr(torch.ops.segops, name).default
    if name == "embedding_bags":
        inputs = (*inputs[:4], list(inputs[4:]))
    if name == "message_passing":
        inputs = (*inputs[:3], list(inputs[3:]))
    if name == "merge_selected_rows":
        # opcheck's traced backward adds the results into the first, which fails when that is an integer.
        torch.library.opcheck(operator, inputs, attrs, test_utils="test_autograd_registration")
        inputs = [tensor.detach() for tensor in inputs]
    assert set(torch.library.opcheck(operator, inputs, attrs).values()) == {"SUCCESS"}


@pytest.mark.slow
def test_opcheck_with_sizes_that_depend_on_data():
    for operator, inputs in [
        (torch.ops.segops.pack_segments.default, (T([2, 0, 1]), floats(3, 2), floats())),
        (torch.ops.segops.gather_scatter_reduce.default, (floats(3, 2), T([0, 2]), T([4, 1]))),
        (torch.ops.segops.scatter_reduce.tensor, (floats(3, 2), T([0, 2, 0]), T(4))),
        (torch.ops.segops.interpolate.tensor, (floats(1, 2, 3), T(2.0))),
    ]:
        assert set(torch.library.opcheck(operator, inputs).values()) == {"SUCCESS"}


def results_and_gradients(function, inputs):
    results = pytree.tree_leaves(function(*inputs))
    leaves = [value for value in inputs if getattr(value, "requires_grad", False)]
    loss = sum((result**2).sum() for result in results if result.requires_grad)
    return results, torch.autograd.grad(loss, leaves) if torch.is_tensor(loss) else ()


@each(calls)
@pytest.mark.slow
def test_compiles_without_a_break(name, inputs, attrs):
    def function(*given):
        return getattr(st, name)(*given, **attrs)

    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(
        results_and_gradients(compiled, inputs), results_and_gradients(function, inputs)
    )


@pytest.mark.exhaustive
def test_one_inductor_graph_serves_every_size():
    def attend(x, source, target):
        weights = st.scatter_softmax(x[source, 0], target, x.shape[0])
        return st.gather_scatter_reduce(x, source, target, x.shape[0], weights=weights, empty_value=1)

    compiled = torch.compile(attend, fullgraph=True, dynamic=True)
    for step, (nodes, edges) in enumerate([(5, 9), (11, 4)]):
        inputs = (floats(nodes, 3), torch.randint(nodes, (edges,)), torch.randint(nodes, (edges,)))
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            found = results_and_gradients(compiled, inputs)
        torch.testing.assert_close(found, results_and_gradients(attend, inputs))


def test_each_function_exports_to_one_node():
    found = list(calls())
    tensors = [[value.detach() for value in inputs if torch.is_tensor(value)] for _, inputs, _ in found]

    def everything(*groups):
        results = []
        for (name, inputs, attrs), group in zip(found, map(iter, groups), strict=True):
            results.append(
                getattr(st, name)(*(next(group) if torch.is_tensor(v) else v for v in inputs), **attrs)
            )
        return results

    module, example = Function(everything), pytree.tree_map(torch.clone, tuple(tensors))
    model = st.export(module, example, verbose=False).model_proto
    assert count_ops(model) == {f"segops.{op}": 1 for op in SIGNATURES}
    assert_matches(model, module, example)


def test_exported_sizes_follow_the_input():
    def function(x, index, count):
        return (
            st.scatter_reduce(x, index),
            st.scatter_reduce(x, index, x.shape[0] + 5, empty_value=-1),
            st.scatter_reduce(x, index, count),
            st.interpolate(x[None], 2).flatten(),
            st.interpolate(x[None], 0.7, data_format="NWC"),
            st.interpolate(x[None, None], size=(x.shape[0] + 1, 3), mode="bilinear"),
            st.split_by_ref(torch.cat([x, x]), num=2),
        )

    module, example = Function(function), (torch.ones(2, 3), T([0, 1]), T(2))
    model = st.export(module, example, verbose=False).model_proto
    others = [(torch.ones(2, 3), T([0, 4]), T(-1)), (torch.randn(10, 3), torch.randint(4, (10,)), T(6))]
    assert_matches(model, module, example, *others)


def test_an_unused_fetch_is_exported():
    def function(x):
        st.fetch(x.relu(), col=1)
        return -x

    model = st.export(Function(function), (T([1.0, 1.0]),), input_names=["x"], verbose=False).model_proto
    running = session(model)
    assert len(running.get_outputs()) == 1
    unused, fetched = running.fetch({"x": T([-1.0, 2.0]).numpy()})
    assert (unused, fetched.tolist()) == (None, [0, 2])


def test_truncated_rows_get_no_gradient():
    data = T([1.0, 2.0, 3.0, 4.0], requires_grad=True)
    packed, mask = st.pack_segments([3, 1], data, max_length=2)
    packed.sum().backward()
    assert (packed.tolist(), mask.tolist()) == ([[1, 2], [4, 0]], [[True, True], [True, False]])
    assert data.grad.tolist() == [1, 1, 0, 1]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_tied_maxima_share_the_gradient(dtype):
    table = T([0.7, 0.7, 0.1], dtype=dtype, requires_grad=True)
    st.embedding_bag(table, [0, 1, 2], [3], [0.3] * 3, reduction="max").sum().backward()
    torch.testing.assert_close(table.grad, T([0.15, 0.15, 0], dtype=dtype))


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_a_nan_in_no_segment_stays_out_of_the_gradients(reduction):
    table, weights = T([torch.nan, 2.0], requires_grad=True), T([torch.nan, 3.0], requires_grad=True)
    st.embedding_bag(table, [0, 1], [2], weights, padding_idx=0, reduction=reduction).sum().backward()
    assert (table.grad.tolist(), weights.grad.tolist()) == ([0, 3], [0, 2])


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_gradients_without_rows_or_segments(reduction):
    for lengths in ([0, 0], []):
        data = floats(0, 3)
        st.segment_reduce(data, lengths, reduction=reduction).sum().backward()
        assert data.grad.shape == (0, 3)


def test_a_split_gives_views():
    x = torch.arange(6.0)
    assert st.split_by_ref(x, sections=[2, 4])[1].data_ptr() == x[2:].data_ptr()


def test_inputs_may_be_strided_or_named():
    data = torch.arange(6.0).view(2, 3).t()
    assert st.scatter_reduce(data=data, index=T([1]).expand(3)).tolist() == [[0, 0], [3, 12]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: st.segment_reduce(T([1]), [1], 0.5), "empty_value has type float64, expected int64"),
        (lambda: st.segment_reduce(T([1j]), [1]), "data has type complex64"),
        (lambda: st.segment_reduce(T([1.0]), [1], reduction=3), "attribute reduction is 3"),
        (lambda: st.scatter_reduce(T([1.0]), [0], 1.5), "num_segments has type float64"),
        (lambda: st.segment_ids(None), "input segments is missing"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(segops.InvalidInputError, match=message):
        call()


def test_a_forked_child_computes_on_its_own_threads():
    data = torch.ones(100_000)

    def check():
        assert st.segment_reduce(data, [100_000]).item() == 100_000

    check()
    child = multiprocessing.get_context("fork").Process(target=check, daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_the_main_package_does_not_import_torch():
    program = "import sys, onnx_segops; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
