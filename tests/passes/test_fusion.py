"""What ``optimize`` compiles to GroupEdges and MessagePassing, and what it leaves."""

import re

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import onnx_segops as segops
from onnx_segops.graph.graphs import model_nodes
from tests.support import random_layers
from tests.support.commands import command
from tests.support.exports import EXPORTS, load, recorded
from tests.support.rewrites import assert_same, messages, normal, operators, ours, parse
from tests.support.runners import BACKENDS, session
from tests.support.stock import run_stock

INPUTS = "float[N, 12] x, int64[2, E] edges, float[E, 12] attr"
FEEDS = {
    "x": normal(7, 12),
    "edges": np.random.default_rng(0).integers(-7, 6, size=(2, 40)),
    "attr": normal(40, 12),
}
ENDS = """source = Gather(edges, zero) target = Gather(edges, one) n = Shape<end = 1>(x) count = Squeeze(n)
    xj = Gather(x, source) xi = Gather(x, target)"""
HALVES = {"inputs": INPUTS.replace("float", "float16"), "outputs": "float16[N, ?] y"}
GATED = "gate = Sigmoid(xi) m = Mul(gate, xj)"
PLUMBING = {"Constant", "Shape", "Gather", "Squeeze", "Reshape", "GroupEdges", "MessagePassing"}


def layer(body, weights=None, inputs=INPUTS, outputs="float[N, ?] y", reduction="sum", ends=ENDS):
    """Reduces the messages ``m``."""
    scatter = f'y = ai.segops.ScatterReduce<wrap_negative = 1, reduction = "{reduction}">(m, target, count)'
    model = parse(f"({inputs}) => ({outputs})", f"{ends} {body} {'' if ' y = ' in body else scatter}")
    for name, array in (weights or {}).items():
        array = normal(*array) / 3 if isinstance(array, tuple) else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def torch_sum(rows, result):
    """As torch exports it, with the index stretched to the rows."""
    return f"""{rows}_shape = Shape({rows}) {rows}_column = Unsqueeze(target, second) {rows}_nodes = Shape(x)
        {rows}_index = Expand({rows}_column, {rows}_shape) {rows}_zeros = ConstantOfShape({rows}_nodes)
        {result} = ScatterElements<reduction = "add">({rows}_zeros, {rows}_index, {rows})"""


def halved(feeds):
    return {name: x.astype(np.float16) if x.dtype.kind == "f" else x for name, x in feeds.items()}


def fused(model, feeds=FEEDS, tolerance=1e-4):
    optimized = segops.optimize(model)
    segops.check_model(optimized)
    assert "MessagePassing" in ours(optimized) and segops.optimize(optimized) == optimized
    assert_same(session(optimized).run(None, feeds), session(model).run(None, feeds), tolerance)
    return optimized


def products_per_edge(model):
    programs = [
        node.attribute[0].s.decode() for node in model_nodes(model) if node.op_type == "MessagePassing"
    ]
    steps = [step for text in programs for step in segops.schemas.program.parse(text).instructions]
    return sum(step.name == "matmul" and step.level.name == "EDGE" for step in steps)


def largest_tensor(model, feeds):
    names = [name for node in model.graph.node for name in node.output if name]
    return max(array.size for array in session(segops.tap(model, names)).fetch(feeds))


@pytest.mark.parametrize("seeds", [range(12), pytest.param(range(12, 100), marks=pytest.mark.slow)], ids=str)
def test_random_networks_keep_their_results(seeds):
    counts = [random_layers.compare(seed) for seed in seeds]
    assert sum("MessagePassing" in count for count in counts) > len(seeds) / 2


@pytest.mark.parametrize("name", [name for name in EXPORTS if re.match("gcn|gat|sage", name)])
def test_exported_networks_group_once_and_keep_no_tensor_per_edge(name):
    model = segops.optimize(load(name))
    assert ours(model)["GroupEdges"] == 1 and set(ours(model)) == {"GroupEdges", "MessagePassing"}
    assert not operators(model) & {"NonZero", "GatherND", "Concat"}
    feeds, _ = recorded(name)
    edges = next(key for key, array in feeds.items() if array.dtype == np.int64)
    feeds[edges] = np.tile(feeds[edges], 50)
    assert largest_tensor(model, feeds) <= feeds[edges].size


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_backend_and_the_standard_forms_agree(backend):
    model = layer(
        """score = Add(xi, attr) weight = ai.segops.ScatterSoftmax<wrap_negative = 1>(score, target, count)
        m = Mul(weight, xj)""",
        outputs="float[N, 12] y, float[E, 12] weight",
    )
    optimized, expected = fused(model), session(model).run(None, FEEDS)
    assert ours(optimized) == {"GroupEdges": 1, "MessagePassing": 1}
    assert_same(session(optimized, backend).run(None, FEEDS), expected, 1e-4)
    for standard in (segops.lower(optimized), segops.make_portable(optimized)):
        assert_same(run_stock(standard, FEEDS), expected, 1e-4)


def test_scatters_share_a_grouping_though_only_one_takes_negative_indices():
    model = layer("s = Add(xi, attr) weight = ai.segops.ScatterSoftmax(s, target, count) m = Mul(weight, xj)")
    optimized = segops.optimize(model)
    assert ours(optimized) == {"GroupEdges": 1, "MessagePassing": 1}
    feeds = FEEDS | {"edges": np.stack([FEEDS["edges"][0], FEEDS["edges"][1] % 7])}
    assert_same(session(optimized).run(None, feeds), session(model).run(None, feeds), 1e-4)
    for refusing in (model, optimized):
        with pytest.raises(segops.InvalidInputError, match=r"index\[\d+\] is -"):
            session(refusing).run(None, FEEDS)


def test_a_chunk_whose_width_is_rounded_up():
    """As the legacy exporter writes it."""
    model = layer(
        """d = Sub(xj, xi) width = Shape<start = 1>(d) unit = Constant<value_ints = [1]>()
        pair = Constant<value_ints = [2]>() more = Add(width, unit) half = Div(more, pair)
        part = Slice(d, half, width, unit) m = Tanh(part)"""
    )
    assert ours(fused(model)) == {"GroupEdges": 1, "MessagePassing": 1}


def test_several_reductions_share_one_pass():
    reductions = [
        f'{kind}s = ai.segops.ScatterReduce<wrap_negative = 1, reduction = "{kind}">(m, target, count)'
        for kind in ("mean", "max", "min")
    ]
    model = layer(f"m = Sub(xj, xi) {' '.join(reductions)} y = Concat<axis = 1>(means, maxs, mins)")
    assert ours(fused(model)) == {"GroupEdges": 1, "MessagePassing": 1}


@pytest.mark.parametrize(
    ("body", "reduction", "left"),
    [
        ("d = Sub(xj, xi) c = Concat<axis = 1>(xi, d) p = MatMul(c, w24) m = Relu(p)", "max", 0),
        ("c = Concat<axis = 1>(xj, attr) p = MatMul(c, w24) m = Relu(p)", "sum", 1),
        ("a = Mul(xi, xj) p = Gemm(a, w12, bias) s = ReduceSum(attr, last) m = Mul(p, s)", "mean", 0),
        ("a = Mul(xi, xj) m = Gemm(a, w12, bias)", "max", 1),
    ],
    ids=["before the gather", "but for a per-edge input", "after the sum", "not past a maximum"],
)
def test_linear_work_moves_to_the_nodes(body, reduction, left):
    model = layer(body, {"w24": (24, 16), "w12": (12, 16), "bias": (16,)}, reduction=reduction)
    assert products_per_edge(fused(model, tolerance=1e-3)) == left


def test_a_narrowing_matrix_goes_before_the_propagation():
    hop = "ai.segops.GatherScatterReduce<wrap_negative = 1>"
    body = f"a = {hop}(x, source, target, count) b = {hop}(a, source, target, count) y = MatMul(b, w)"
    optimized = fused(layer(body, {"w": (12, 2)}), tolerance=1e-3)
    assert re.findall(r"source \$\d (\d+)", str(optimized)) == ["2", "2"]


def test_a_difference_of_distant_points_stays_exact():
    model = layer("d = Sub(xj, xi) p = MatMul(d, w) m = Tanh(p)", {"w": (12, 12)})
    fused(model, FEEDS | {"x": FEEDS["x"] + 1e6})


def test_an_embedding_table_is_not_multiplied_whole():
    body = "rows = Gather(table, source) p = MatMul(rows, w) m = Relu(p)"
    assert products_per_edge(fused(layer(body, {"table": (3000, 12), "w": (12, 4)}))) == 1


def test_a_program_splits_around_an_obstacle():
    model = layer("a = Mul(xi, xj) [wave] b = Cos(a) m = Mul(b, xj)")
    optimized = fused(model)
    assert ours(optimized) == {"GroupEdges": 1, "MessagePassing": 2}
    assert operators(optimized) - PLUMBING == {"Cos"}
    (left,) = (finding for finding in segops.diagnose(model) if finding.kind == "left")
    assert str(left) == "left: Cos 'wave': programs have no Cos [message-passing]"


def test_a_large_product_stays_with_onnxruntime():
    body = "a = Mul(xi, xj) b = MatMul(a, up) c = Tanh(b) d = MatMul(c, wide) m = Relu(d)"
    optimized = fused(layer(body, {"up": (12, 300), "wide": (300, 300)}), tolerance=2e-3)
    assert operators(optimized) - PLUMBING == {"Flatten", "MatMul"}


@pytest.mark.parametrize("width", [64, 100, 248, 256])
@pytest.mark.parametrize("copies", [1, 4], ids=["in place", "packed"])
def test_a_wide_product_on_the_edges_joins_the_program(width, copies):
    body = "a = Mul(xi, xj) b = MatMul(a, up) c = Tanh(b) d = MatMul(c, wide) m = Relu(d)"
    feeds = FEEDS | {"edges": np.tile(FEEDS["edges"], copies)}
    optimized = fused(layer(body, {"up": (12, width), "wide": (width, width)}), feeds, 2e-3)
    assert operators(optimized) <= PLUMBING and ours(optimized)["MessagePassing"] == 1


def batched(body, reduction="add", batch=3, width=12):
    """Over ``x`` of shape [batch, N, 12], as torch exports a scatter along axis 1."""
    text = f"""source = Gather(edges, zero) target = Gather(edges, one)
        xj = Gather<axis = 1>(x, source) xi = Gather<axis = -2>(x, target) {body}
        ids = Reshape(target, middle) like = Shape(m) index = Expand(ids, like)
        outer = Shape<end = 2>(x) inner = Shape<start = 2>(m) size = Concat<axis = 0>(outer, inner)
        zeros = ConstantOfShape(size)
        y = ScatterElements<axis = 1, reduction = "{reduction}">(zeros, index, m)"""
    weights = {"w": (24, 12), "row": (12,), "each": (3, 1, 12), "middle": np.array([1, -1, 1])}
    weights |= {"heads": np.array([0, 0, 3, 4]), "bound": np.array([5]), "begin": np.array([1])}
    inputs = f"float[{batch}, N, 12] x, int64[2, E] edges, float[E, 12] attr"
    return layer(text, weights, inputs, f"float[{batch}, N, {width}] y", ends="")


BATCHED = FEEDS | {"x": normal(3, 7, 12)}


@pytest.mark.parametrize(
    ("body", "reduction", "width"),
    [
        ("a = Add(xj, attr) b = Mul(a, each) m = Sub(b, row)", "add", 12),
        ("c = Concat<axis = -1>(xi, xj) p = MatMul(c, w) m = LayerNormalization(p, row)", "max", 12),
        ("a = Mul(xi, xj) h = Reshape(a, heads) m = ReduceSum<keepdims = 0>(h, last)", "min", 3),
        ("a = Sub(xi, xj) s = Softmax(a) m = Slice(s, begin, bound, last)", "add", 4),
        ("a = Sub(xi, xj) p, q = Split<axis = 2, num_outputs = 2>(a) m = Mul(p, q)", "add", 6),
    ],
    ids=["broadcasts", "product", "heads", "slice", "split"],
)
def test_edges_on_another_axis_move_to_the_front(body, reduction, width):
    model = batched(body, reduction, width=width)
    optimized = fused(model, BATCHED)
    assert ours(optimized)["GroupEdges"] == 1 and not messages(model, "left")
    many = BATCHED | {"edges": np.tile(FEEDS["edges"], 9), "attr": normal(360, 12)}
    assert largest_tensor(optimized, many) <= 360 * 2
    fused(model, BATCHED | {"edges": FEEDS["edges"][:, :0], "attr": normal(0, 12)})


@pytest.mark.parametrize("step", ["Softmax<axis = 0>(a)", "Softmax<axis = 1>(a)", "CumSum(a, one)"])
def test_work_across_the_batch_or_the_edges_keeps_its_axes(step):
    fused(batched(f"a = Mul(xi, xj) b = {step} m = Mul(b, xj)"), BATCHED)


def test_a_batch_of_any_size_gathers_as_it_scatters():
    model = batched("m = Identity(xj)", batch="B")
    optimized = segops.optimize(model)
    assert ours(optimized) == {"GatherScatterReduce": 1}
    assert_same(session(optimized).run(None, BATCHED), session(model).run(None, BATCHED), 1e-4)


def test_transposes_around_rows_cancel():
    """As torch exports ``x[:, source]`` and ``index_add_`` along axis 1."""
    turn = "Transpose<perm = [1, 0, 2]>"
    body = f"a = {turn}(xi) b = {turn}(xj) c = Mul(a, b) d = Tanh(c) m = {turn}(d)"
    model = layer(body, None, INPUTS.replace("[N, 12]", "[N, 3, 4]"), "float[N, 3, 4] y")
    assert operators(fused(model, FEEDS | {"x": normal(7, 3, 4)})) <= PLUMBING


def test_a_long_chain_takes_several_programs():
    steps = " ".join(f"s{k} = Add(m{k}, attr) m{k + 1} = Tanh(s{k})" for k in range(300))
    optimized = fused(layer(f"m0 = Mul(xi, xj) {steps} m = Neg(m300)"))
    assert ours(optimized)["MessagePassing"] == 3


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"inputs": INPUTS.replace("float", "double"), "outputs": "double[N, 12] y"}, "do not take float64"),
        ({"inputs": INPUTS.replace("12", "W")}, "the shape of its rows is not fixed"),
        ({"reduction": "prod"}, "a product over a segment"),
    ],
)
def test_scatters_that_stay_say_why(changes, reason):
    model = layer("a = Add(xi, xj) m = Neg(a)", **changes)
    assert set(ours(segops.optimize(model))) == {"ScatterReduce"}
    assert any(reason in message for message in messages(model, "left"))


def test_float16():
    fused(layer(GATED, reduction="mean", **HALVES), halved(FEEDS), 5e-3)


def test_a_float16_mean_does_not_overflow_before_a_large_product():
    weights = {"w": np.full((12, 1500), 0.01, np.float16)}
    model = layer("a = Mul(xj, attr) m = MatMul(a, w)", weights, reduction="mean", **HALVES)
    feeds = {"x": np.full((7, 12), 60.0), "attr": np.full((40, 12), 60.0), "edges": FEEDS["edges"] * 0}
    fused(model, halved(feeds), 5e-3)


def test_a_float16_softmax_sums_to_1_in_a_later_program():
    """The logits are not float16 numbers, and so their peak is not."""
    body = """a = Gather(scores, source) b = Gather(scores, target) logits = Add(a, b)
        w = ai.segops.ScatterSoftmax<wrap_negative = 1>(logits, target, count)
        total = ai.segops.ScatterReduce<wrap_negative = 1>(w, target, count)
        later = Gather(total, source) m = Mul(w, later)"""
    model = layer(body, None, f"{HALVES['inputs']}, float16[N, 1] scores", HALVES["outputs"])
    fused(model, halved(FEEDS | {"scores": normal(7, 1) + 3000}), 5e-3)


def test_a_factor_beyond_float16_is_not_folded():
    zeros = np.zeros(12, np.float32)
    weights = {"scale": np.arange(300, 312, dtype=np.float32), "zeros": zeros}
    body = "a = Mul(xi, xj) m = BatchNormalization(a, scale, zeros, zeros, zeros)"
    fused(layer(body, weights, reduction="max", **HALVES), halved(FEEDS | {"x": FEEDS["x"] / 30}), 2e-2)


def test_one_row_is_broadcast_to_the_edges():
    model = layer("a = Mul(xj, attr) m = Tanh(a)", inputs=INPUTS.replace("[E, 12]", "[F, 12]"))
    for rows in (1, 40):
        fused(model, FEEDS | {"attr": FEEDS["attr"][:rows]})


def test_one_row_is_broadcast_outside_the_edges():
    """Two layers read ``a``, so a program of its own computes it."""
    body = f"""sum = Add(state, attr) p = MatMul(sum, w) a = Tanh(p) m0 = Mul(a, xj) {torch_sum("m0", "h")}
        hj = Gather(h, source) m = Mul(hj, a) {torch_sum("m", "y")}"""
    model = layer(body, {"w": (12, 12)}, f"{INPUTS}, float[B, 12] state")
    for rows in (1, 40):
        fused(model, FEEDS | {"state": normal(rows, 12)}, 1e-3)


@pytest.mark.parametrize(
    "step", ["a = Add(pooled, attr)", "size = Shape(attr) ones = Expand(f1, size) a = Mul(pooled, ones)"]
)
def test_one_segment_is_broadcast_to_the_edges(step):
    body = f"""graphs = Size(state) p = ai.segops.ScatterReduce(x, batch, graphs)
        q = ai.segops.ScatterReduce<reduction = "max">(x, batch, graphs) pooled = Add(p, q)
        {step} b = Add(a, xj) m = Tanh(b) {torch_sum("m", "y")}"""
    inputs, outputs = f"{INPUTS}, int64[N] batch, float[B] state", "float[N, 12] y, float[?, 12] a"
    model = layer(body, None, inputs, outputs)
    fused(model, FEEDS | {"batch": np.zeros(7, np.int64), "state": normal(1)})


def test_an_exponent_broadcasts_its_base():
    body = "a = Mul(xi, xj) b = Unsqueeze(a, second) c = Pow(b, twos) m = Flatten(c)"
    fused(layer(body, {"twos": np.full((3, 1), 2, np.float32)}))


def test_a_scale_that_does_not_fit_is_left_to_onnxruntime():
    body = "a = Mul(xi, xj) b = Reshape(a, heads) c = LayerNormalization<axis = 1>(b, scale) m = Flatten(c)"
    model = layer(body, {"heads": np.array([-1, 3, 4]), "scale": (12,)})
    assert "its shapes do not fit" in messages(model, "left")


def test_a_scatter_that_only_gives_a_shape_stays():
    body = "a = Add(xi, xj) m = Neg(a) h = ai.segops.ScatterReduce(m, target) s = Shape(h) y = Expand(f1, s)"
    model = layer(body, outputs="float[?, 12] y")
    assert segops.optimize(model) == model


def test_a_count_is_still_checked_against_the_initial_rows():
    body = "a = Add(xi, xj) m = Neg(a) y = ai.segops.ScatterReduce<wrap_negative = 1>(m, target, stated, x)"
    optimized = segops.optimize(layer(body, inputs=f"{INPUTS}, int64 stated"))
    with pytest.raises(segops.InvalidInputError, match="num_segments is 3, expected 7"):
        session(optimized).run(None, FEEDS | {"stated": np.array(3)})


def test_layers_that_share_weights_still_do():
    hop = "ai.segops.ScatterReduce<wrap_negative = 1>"
    steps = " ".join(
        f"j{k} = Gather(h{k}, source) a{k} = Add(j{k}, attr) p{k} = MatMul(a{k}, w) m{k} = Tanh(p{k}) "
        f"h{k + 1} = {hop}(m{k}, target, count)"
        for k in range(4)
    )
    optimized = fused(layer(f"h0 = Neg(x) {steps} y = Neg(h4)", {"w": (12, 12)}), tolerance=1e-2)
    constants = [node.attribute[0].t for node in optimized.graph.node if node.op_type == "Constant"]
    assert [list(tensor.dims) for tensor in constants].count([12, 12]) == 1


def test_two_sets_of_nodes():
    ends = ENDS.replace("Gather(x, source)", "Gather(other, source)")
    model = layer(GATED, inputs=f"{INPUTS}, float[M, 12] other", ends=ends)
    fused(model, FEEDS | {"other": normal(9, 12)})


def test_an_index_that_follows_from_the_rows():
    body = """a = Mul(xi, xj) choice = ArgMax<axis = 1, keepdims = 0>(a) b = Mul(a, xj) twelve = Size(bias)
        p = ai.segops.ScatterReduce(b, choice, twelve)
        q = ai.segops.ScatterReduce(a, choice, twelve) y = Add(p, q)"""
    fused(layer(body, {"bias": (12,)}, outputs="float[12, 12] y"))


def test_dropped_edges():
    body = "a = Mul(xi, xj) m = Tanh(a) y = ai.segops.ScatterReduce<drop_negative = 1>(m, target, count)"
    model, needs_edges = layer(body), layer(body, outputs="float[N, 12] y, float[E, 12] m")
    model.opset_import[1].version = needs_edges.opset_import[1].version = 2
    fused(model)
    assert segops.optimize(needs_edges) == needs_edges
    assert any("drops edges" in message for message in messages(needs_edges, "left"))


@pytest.mark.parametrize("nodes", ["7", "N"])
def test_a_constant_index_is_grouped_in_advance(nodes):
    model = layer(GATED, {"edges": FEEDS["edges"] % 7}, f"float[{nodes}, 12] x", "float[?, 12] y")
    optimized = fused(model, {"x": FEEDS["x"]})
    assert "GroupEdges" not in ours(optimized)
    if nodes == "N":
        fused(model, {"x": normal(11, 12)})
        with pytest.raises(segops.InvalidInputError, match="at least the 7 segments"):
            session(optimized).run(None, {"x": normal(5, 12)})


@pytest.mark.parametrize("length", ["E", "F"])
def test_weights_that_a_mask_picks_are_compressed(length):
    ends = """all_sources = Gather(edges, zero) all_targets = Gather(edges, one)
        is_loop = Equal(all_sources, all_targets) keep = Not(is_loop) found = NonZero(keep)
        places = Transpose(found) source = GatherND(all_sources, places)
        target = GatherND(all_targets, places) w = GatherND(weights, places)
        n = Shape<end = 1>(x) count = Squeeze(n) xj = Gather(x, source)"""
    body = "wave = Cos(w) scale = Unsqueeze(wave, second) a = Mul(xj, scale) m = Tanh(a)"
    model = layer(body, None, f"{INPUTS}, float[{length}] weights", ends=ends)
    feeds = FEEDS | {"edges": FEEDS["edges"] % 7, "weights": normal(40)}
    optimized = fused(model, feeds)
    assert ("NonZero" not in operators(optimized)) == (length == "E")
    with pytest.raises(Exception, match=r"cannot be reshaped|invalid index"):
        session(optimized).run(None, feeds | {"weights": normal(20)})


def test_copies_of_a_constant_index_are_grouped_once():
    source, target = np.random.default_rng(0).integers(7, size=(2, 300))
    body = " ".join(
        f"j{k} = Gather(h{k}, source{k}) m{k} = Tanh(j{k}) "
        f"h{k + 1} = ai.segops.ScatterReduce(m{k}, target{k}, count)"
        for k in range(3)
    )
    weights = {f"{name}{k}": row for name, row in (("source", source), ("target", target)) for k in range(3)}
    ends = "n = Shape<end = 1>(x) count = Squeeze(n) h0 = Neg(x)"
    optimized = fused(layer(f"{body} y = Neg(h3)", weights, "float[7, 12] x", ends=ends), {"x": FEEDS["x"]})
    programs = [node for node in optimized.graph.node if node.op_type == "MessagePassing" and node.input[0]]
    assert len(programs) == 3 and len({(node.input[0], node.input[2]) for node in programs}) == 1


@pytest.mark.parametrize(("row", "name"), [(0, "source"), (1, "index")])
def test_a_bad_index_is_named(row, name):
    edges = FEEDS["edges"].copy()
    edges[row, 3] = 7
    with pytest.raises(segops.InvalidInputError, match=rf"{name}\[3\] is 7, expected an index in \[-7, 7\)"):
        session(fused(layer(GATED))).run(None, FEEDS | {"edges": edges})


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_gather_does_not_make_a_scatter_count_from_the_end(backend):
    body = "a = Add(xi, xj) m = Neg(a) y = ai.segops.ScatterReduce(m, target, count)"
    edges = FEEDS["edges"] % [[-7], [7]]
    optimized = fused(layer(body), FEEDS | {"edges": edges})
    edges[1, 3] = -1
    with pytest.raises(segops.InvalidInputError, match=r"index\[3\] is -1, expected an index in \[0, 7\)"):
        session(optimized, backend).run(None, FEEDS | {"edges": edges})


@pytest.mark.parametrize(("name", "value"), [("picks", -1), ("edges", -8), ("edges", 7)])
def test_sources_that_count_from_the_end_beside_those_that_do_not(name, value):
    body = """a = Add(xi, xj) m = Neg(a) p = ai.segops.ScatterReduce(m, target, count)
        q = ai.segops.GatherScatterReduce(x, picks, target, count) y = Add(p, q)"""
    feeds = FEEDS | {"edges": FEEDS["edges"] % [[-7], [7]], "picks": np.arange(40) % 7}
    optimized = fused(layer(body, inputs=f"{INPUTS}, int64[E] picks"), feeds)
    assert ours(optimized) == {"GroupEdges": 1, "MessagePassing": 1}
    feeds[name].flat[3] = value
    with pytest.raises(segops.InvalidInputError, match=rf"source\[., 3\] is {value}, expected"):
        session(optimized).run(None, feeds)


def test_a_graph_without_edges_or_nodes():
    for nodes in (7, 0):
        feeds = {"x": normal(nodes, 12), "edges": np.zeros((2, 0), np.int64), "attr": normal(0, 12)}
        (y,) = session(fused(layer(GATED))).run(None, feeds)
        assert y.shape == (nodes, 12) and not y.any()


def test_a_loop_body():
    body = """turns = Add(one, one) y = Loop(turns, , x) <body = turn (int64 i, bool go, float[N, 12] h)
        => (bool on, float[N, 12] next) { on = Identity(go) hj = Gather(h, source) a = Add(hj, attr)
        m = Tanh(a) next = ai.segops.ScatterReduce<wrap_negative = 1>(m, target, count) }>"""
    fused(layer(body))


def test_keeping_to_version_1(tmp_path):
    model = load("gat_noloops_dynamo")
    older = segops.optimize(model, domain_version=1)
    assert set(ours(older)) == {"ScatterSoftmax", "GatherScatterReduce"}
    assert {opset.domain: opset.version for opset in older.opset_import}[segops.DOMAIN] == 1
    assert ours(segops.optimize(older)) == ours(segops.optimize(model))
    with pytest.raises(segops.InvalidModelError, match="cannot keep to 1"):
        segops.optimize(segops.optimize(model), domain_version=1)
    with pytest.raises(segops.InvalidInputError, match="domain_version is 0"):
        segops.optimize(model, domain_version=0)
    onnx.save(model, source := tmp_path / "in.onnx")
    command("optimize", source, tmp_path / "out.onnx", "--domain-version", 1)
    assert ours(onnx.load(tmp_path / "out.onnx")) == ours(older)


def test_check_prints_the_programs(tmp_path):
    onnx.save(fused(layer(GATED)), path := tmp_path / "fused.onnx")
    assert re.search(
        r"MessagePassing 'y/MessagePassing' runs:\n  version 1\n.*= sigmoid %", command("check", path), re.S
    )
