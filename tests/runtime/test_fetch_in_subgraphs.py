"""Fetch and tap inside If, Loop and Scan."""

import pickle

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import onnx_segops as segops
from onnx_segops.cli.commands.run import command as run_command
from onnx_segops.schemas.types import DTYPES
from tests.support.graphs import FUNCTION, parse
from tests.support.known_answers import f
from tests.support.runners import BACKENDS, session, stock_session

on_every_backend = pytest.mark.parametrize("backend", BACKENDS)

BRANCH = """g (bool c, float[N] x) => (float[N] y) {
    y = If(c) <then_branch = a () => (float[N] r) { t = Relu(x)  r = Neg(t) },
               else_branch = b () => (float[N] r) { r = Abs(x) }>
}"""
# For i < n: the first i of x, and if i is odd, each of those doubled.
NESTED = """g (int64 n, float[N] x) => (float total, int64[?] steps)
    <float start = {0}, int64 two = {2}, int64[1] zero = {0}, int64[1] flat = {-1}> {
    total, steps = Loop(n, , start) <
    body = outer (int64 i, bool go, float sum) => (bool on, float more, int64 step) {
        on = Identity(go)  step = Identity(i)  end = Reshape(i, flat)  head = Slice(x, zero, end)
        rest = Mod(i, two)  odd = Cast <to = 9> (rest)
        added = If(odd) <
            then_branch = a () => (float last) {
                last = Loop(i, , start) <
                body = inner (int64 j, bool g2, float s) => (bool o2, float doubled) {
                    o2 = Identity(g2)  item = Gather(head, j)  doubled = Add(item, item)
                }>
            },
            else_branch = b () => (float nothing) { nothing = Identity(start) }>
        more = Add(sum, added)
    }>
}"""


def plain(slot):
    return (
        [plain(item) for item in slot] if isinstance(slot, list) else slot if slot is None else slot.tolist()
    )


def version(model):
    return next(opset.version for opset in model.opset_import if opset.domain == segops.DOMAIN)


def nested_feeds(n):
    return {"n": np.array(n), "x": f([1, 2, 3])}


@on_every_backend
@pytest.mark.parametrize("opset", [10, 18])
def test_a_branch_gives_none_unless_taken(backend, opset):
    model = segops.tap(parse(BRANCH, opset), ["t", "y/else_branch/r", "y"])
    segops.check_model(model)
    s = session(model, backend)
    assert plain(s.fetch({"c": np.array(True), "x": f([-1, 2])})) == [[0, 2], None, [0, -2]]
    assert plain(s.fetch({"c": np.array(False), "x": f([-1, 2])})) == [None, [1, 2], [1, 2]]
    assert plain(s.fetch({"c": np.array(True), "x": f([])})) == [[], None, []]
    assert [arg.name for arg in s.get_outputs()] == ["y"]


@on_every_backend
def test_loops_give_lists_and_nest(backend):
    s = session(segops.tap(parse(NESTED), ["head", "doubled", "sum", "odd"]), backend)
    for opened in (s, pickle.loads(pickle.dumps(s))):
        assert plain(opened.fetch(nested_feeds(4))) == [
            [[], [1], [1, 2], [1, 2, 3]],
            [None, [2], None, [2, 4, 6]],
            [0, 0, 2, 2],
            [False, True, False, True],
        ]
    assert s.fetch(nested_feeds(0)) == [[], [], [], []]
    assert plain(s.run(None, nested_feeds(4))) == [8, [0, 1, 2, 3]]
    heads = s.fetch(nested_feeds(4))[0]
    assert all(head.flags.writeable and not np.shares_memory(head, heads[3]) for head in heads[:3])


@on_every_backend
def test_every_type_over_many_iterations(backend):
    casts = " ".join(f"t{kind} = Cast <to = {kind}> (small)" for kind in DTYPES)
    model = parse(f"""g (int64 n) => (int64[?] y) <int64 m = {{100}}> {{
        y = Loop(n, "") <body = b (int64 i, bool go) => (bool on, int64 small) {{
            on = Identity(go)  small = Mod(i, m)  {casts}
        }}>
    }}""")
    slots = session(segops.tap(model, [f"t{kind}" for kind in DTYPES]), backend).fetch({"n": np.array(30)})
    for slot, dtype in zip(slots, DTYPES.values(), strict=True):
        assert {(item.dtype, item.shape) for item in slot} == {(dtype, ())}
        assert plain(slot) == np.arange(30).astype(dtype).tolist()


@on_every_backend
@pytest.mark.parametrize("axis", [0, 1, -1, -2])
def test_a_scan_keeps_its_results(backend, axis):
    model = parse(f"""g (float[2, 3] start, float[A, 2, 3] a, float[2, B, 3] b) => (last, all, found) {{
        last, all, found = Scan(start, a, b) <
            num_scan_inputs = 2, scan_input_axes = [0, -2], scan_input_directions = [0, 1],
            scan_output_axes = [{axis}, 0], scan_output_directions = [1, 0],
            body = step (float[2, 3] state, float[2, 3] p, float[2, 3] q) => (next, copy, count) {{
                product = Mul(p, q)  next = Add(state, product)  copy = Identity(next)
                positive = Relu(p)  places = NonZero(positive)  count = Size(places)
            }}>
    }}""")
    rng = np.random.default_rng(0)
    feeds = {n: f(rng.normal(size=s)) for n, s in (("start", (2, 3)), ("a", (4, 2, 3)), ("b", (2, 4, 3)))}
    s = session(segops.tap(model, ["places", "q"]), backend)
    assert plain(s.run(None, feeds)) == plain(stock_session(model).run(None, feeds))
    places, q = s.fetch(feeds)
    assert plain(places) == [np.argwhere(p > 0).T.tolist() for p in feeds["a"]]
    assert plain(q) == feeds["b"].swapaxes(0, 1)[::-1].tolist()
    with pytest.raises(Exception, match="equally_long"):
        s.run(None, feeds | {"a": feeds["a"][:3]})


@on_every_backend
def test_types_that_only_onnxruntime_knows(backend):
    model = parse("""g (int64 n, float[N] x) => (float[N] y) {
        y = Loop(n, , x) <body = b (int64 i, bool go, state) => (bool on, next) {
            on = Identity(go)  smooth = com.microsoft.Gelu(state)  next = Add(smooth, smooth)
        }>
    }""")
    s = session(segops.tap(model, "smooth"), backend)
    assert plain(s.fetch({"n": np.array(2), "x": f([10])})) == [[[10], [20]]]


def test_names_and_versions():
    assert version(segops.tap(parse(BRANCH), "y")) == 1
    tapped = segops.tap(parse(BRANCH), "t")
    assert version(tapped) == version(segops.make_model(tapped.graph)) == 2
    assert len(session(segops.tap(tapped, "x")).fetch({"c": np.array(True), "x": f([1])})) == 2
    with pytest.raises(
        segops.InvalidInputError, match=r"2 subgraphs .* 'y/then_branch/r', 'y/else_branch/r'"
    ):
        segops.tap(parse(BRANCH), "r")
    with pytest.raises(segops.InvalidInputError, match="similar names: doubled"):
        segops.tap(parse(NESTED), "double")


def test_other_subgraphs_are_refused():
    model = parse("""g (float[N] x) => (y) {
        s = SequenceConstruct(x)
        y = SequenceMap(s) <body = b (float[N] a) => (float[N] t) { t = ai.segops.Fetch(a) }>
    }""")
    model.opset_import[1].version = 2
    with pytest.raises(segops.InvalidInputError, match="inside a SequenceMap, expected If, Loop or Scan"):
        session(model)


def test_lower_and_portable():
    tapped = segops.tap(parse(NESTED), ["doubled"])
    lowered, portable = segops.lower(tapped), segops.make_portable(tapped)
    assert all(opset.domain != segops.DOMAIN for opset in lowered.opset_import)
    assert plain(stock_session(lowered).run(None, nested_feeds(4))) == [8, [0, 1, 2, 3]]
    assert plain(session(portable).fetch(nested_feeds(2))) == [[None, [2]]]


@pytest.mark.parametrize("look", ["ai.segops.Fetch", "local.look"])
def test_optimize_keeps_an_unused_and_decided_branch(look):
    model = parse(f"""g (float[N] x, int64[K] lengths) => (float[N] y) <bool never = {{0}}> {{
        ids = ai.segops.SegmentIds(lengths)  y = ai.segops.ScatterSoftmax(x, ids)
        unused = If(never) <then_branch = a () => (float[N] r) {{ r = {look}(x) }},
                            else_branch = b () => (float[N] r) {{ r = Abs(x) }}>
    }} {FUNCTION} look (a) => (b) {{ b = ai.segops.Fetch(a) }}""")
    model.opset_import[1].version = model.functions[0].opset_import[1].version = 2
    optimized = segops.optimize(model)
    assert "SegmentSoftmax" in [node.op_type for node in optimized.graph.node]
    assert session(optimized).fetch({"x": f([1]), "lengths": np.array([1])}) == [None]


def test_the_run_command(tmp_path):
    model, feeds, out = (str(tmp_path / name) for name in ("m.onnx", "feeds.npz", "out.npz"))
    onnx.save(parse(NESTED), model)
    np.savez(feeds, **nested_feeds(2))
    result = CliRunner().invoke(
        run_command, [model, feeds, "--fetch", "doubled", "--fetch", "head", "-o", out]
    )
    assert "doubled[0]: not reached\ndoubled[1][0]: float32 []\n2.\n" in result.output
    saved = {name: array.tolist() for name, array in np.load(out).items()}
    assert saved == {"total": 2, "steps": [0, 1], "doubled[1][0]": 2, "head[0]": [], "head[1]": [1]}
