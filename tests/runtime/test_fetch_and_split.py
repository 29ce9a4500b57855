"""Fetch, tap, and SplitByRef's views."""

import numpy as np
import onnxruntime as ort
import pytest

import onnx_segops as segops
from onnx_segops import models
from tests.support.case import BFLOAT16
from tests.support.graphs import FUNCTION, parse
from tests.support.known_answers import f
from tests.support.runners import BACKENDS, session, stock_session

pytestmark = pytest.mark.parametrize("backend", BACKENDS)


def test_slots_follow_the_columns(backend):
    model = parse(f"""g (float[N] x) => (float[N] y) {{
        y = ai.segops.Fetch <col = 3> (x)
        unused = local.look(x)
    }} {FUNCTION} look (a) => (c) {{ b = Neg(a) \n c = ai.segops.Fetch <col = 1> (b) }}""")
    s, x = session(segops.tap(model, ["y", "x"]), backend), f([1, 2])
    slots = s.fetch({"x": x})
    assert [None if v is None else v.tolist() for v in slots] == [
        None,
        [-1, -2],
        None,
        [1, 2],
        [1, 2],
        [1, 2],
    ]
    arrays = [x, *(v for v in slots + s.fetch({"x": x}) if v is not None)]
    assert not any(np.shares_memory(a, b) for k, a in enumerate(arrays) for b in arrays[:k])
    assert [arg.name for arg in s.get_outputs()] == ["y"] and len(s.run(None, {"x": x})) == 1


def test_tap_reads_a_tensor_that_would_be_fused_away(backend):
    model = parse("""g (float[1, 1, 2] x) => (float[1, 1, 2] y) <float[1, 1, 1] w = {1}, float six = {6}> {
        c = Conv(x, w)
        t = Relu(c)
        y = Clip(t, , six)
    }""")
    del model.opset_import[1:]
    before, feeds = model.SerializeToString(), {"x": f([[[-1, 2]]])}
    slots = session(segops.tap(model, ["t", "c", "six"]), backend).fetch(feeds)
    assert [value.ravel().tolist() for value in slots] == [[0, 2], [-1, 2], [6]]
    assert session(model, backend).fetch(feeds) == [] and model.SerializeToString() == before
    with pytest.raises(segops.InvalidInputError, match="no such tensor; similar names: six"):
        segops.tap(model, ["sixx"])


def test_fetches_that_are_refused_at_load(backend):
    twice = parse("g (float[N] x) => (float[N] y) { t = ai.segops.Fetch(x) \n y = ai.segops.Fetch(t) }")
    with pytest.raises(segops.InvalidInputError, match="col 0 is already used"):
        session(twice, backend)
    branch = "b () => (float[N] t) { t = ai.segops.Fetch(x) }"
    nested = parse(f"""g (bool c, float[N] x) => (float[N] y) {{
        y = If(c) <then_branch = {branch}, else_branch = {branch}>
    }}""")
    with pytest.raises(segops.InvalidInputError, match="inside a subgraph"):
        session(nested, backend)


@pytest.mark.parametrize("dtype", [np.float32, BFLOAT16])
def test_parts_of_an_input_are_views_of_it(backend, dtype):
    s = session(models.split_by_ref(dtype=dtype, row_shape=[2], sections=[1, 3]), backend)
    x = np.arange(8).reshape(4, 2).astype(dtype)
    first, second = s.run(None, {"X": x})
    assert np.shares_memory(first, x[:1]) and np.shares_memory(second, x[1:])
    assert (first.tolist(), second.tolist()) == (x[:1].tolist(), x[1:].tolist())
    assert [arg.name for arg in s.get_inputs()] == ["X"]
    assert [(arg.name, arg.shape) for arg in s.get_outputs()] == [("part_0", [1, 2]), ("part_1", [3, 2])]
    with pytest.raises(segops.InvalidInputError, match="X has 3 rows, expected 4"):
        s.run(None, {"X": x[:3]})
    with pytest.raises(segops.InvalidInputError, match="invalid dimensions"):
        s.run(None, {"X": x[:, :1]})


CHAINS = parse("""g (float[N] x) => (float[?] b, float[?] d, float[?] f, float[?] g, float[?] h) {
    a, b = ai.segops.SplitByRef <num = 2> (x)
    c, d = ai.segops.SplitByRef <num = 2> (a)
    both = Concat <axis = 0> (b, c)
    negated = Neg(both)
    e, f = ai.segops.SplitByRef <sections = [2, 1]> (negated)
    g, h = ai.segops.SplitByRef <num = 2> (e)
}""")
ANSWER = [[3, 4], [2], [-1], [-3], [-4]]


def test_chains_of_splits_at_both_ends(backend):
    s, x = session(CHAINS, backend), f([1, 2, 3, 4])
    b, d, last, g, h = results = s.run(None, {"x": x})
    assert [r.tolist() for r in results] == ANSWER
    assert np.shares_memory(b, x) and np.shares_memory(d, x)
    assert g.base is h.base is last.base and np.shares_memory(g.base, last)
    assert [r.tolist() for r in s.run(["h", "b"], {"x": x})] == [[-4], [3, 4]]


def test_the_kernel_does_the_splits_that_views_cannot(backend):
    s, x = session(CHAINS, backend), f([1, 2, 3, 4])
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert [r.numpy().tolist() for r in s.run_with_ort_values(None, {"x": value})] == ANSWER
    assert [r.tolist() for r in s.run(None, {"x": value})] == ANSWER
    assert [r.tolist() for r in stock_session(CHAINS).run(None, {"x": x})] == ANSWER
    binding = s.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("g")
    s.run_with_iobinding(binding)
    assert binding.copy_outputs_to_cpu()[0].tolist() == [-3]
