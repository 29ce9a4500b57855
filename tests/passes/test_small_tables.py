"""``quantize_tables`` and ``optimize --quantize-tables``."""

import json
import logging
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnx_segops as segops
from onnx_segops import models
from onnx_segops.graph.external import Extent, set_extent
from onnx_segops.graph.versions import import_domain
from onnx_segops.kernels import rowwise
from tests.passes.test_many_tables import FEEDS, THREE, bags
from tests.support import converters
from tests.support.commands import command, python, refusal
from tests.support.rewrites import assert_same, in_float16, normal, ours, parse
from tests.support.runners import session
from tests.support.stock import run_stock

BITS = {"int8": 8, "int4": 4}
each_precision = pytest.mark.parametrize("precision", BITS)
IDS = {"k": np.array([0, 1, 1]), "n": np.array([1, 2])}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def weights(model):
    return {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def rounded(model, names, bits):
    """The model with the floats that those tables' quantized rows stand for."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for tensor in model.graph.initializer:
        if tensor.name in names:
            table = numpy_helper.to_array(tensor)
            values = rowwise.dequantize(rowwise.quantize(np.float32(table), bits), bits)
            tensor.CopyFrom(numpy_helper.from_array(values.astype(table.dtype), tensor.name))
    return model


def one_bag(table, more="", outputs=""):
    kind = {"float32": "float", "float64": "double"}.get(table.dtype.name, table.dtype.name)
    shape = ", ".join(["N", *map(str, table.shape[1:])])
    signature = f"(int64[T] k, int64[N] n) => ({kind}[{shape}] y{outputs})"
    model = parse(signature, f"y = ai.segops.EmbeddingBag(table, k, n) {more}")
    model.graph.initializer.append(numpy_helper.from_array(table, "table"))
    return model


def awkward_rows():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((400, 16)) * 10.0 ** rng.integers(-9, 4, (400, 1))
    rows += rng.choice([0, 0, 1, -1000.3], (400, 1))
    return np.float32(
        [*rows, *np.arange(32).reshape(2, 16) / 2, *[[value] * 16 for value in (0, 1.0003, -7)]]
    )


@each_precision
def test_the_rows_are_fbgemms_bit_for_bit(precision):
    torch = pytest.importorskip("torch")
    pack = getattr(torch.ops.quantized, f"embedding_bag_{'byte' if precision == 'int8' else '4bit'}_prepack")
    table = awkward_rows()
    small, (report,) = segops.quantize_tables(one_bag(table), precision)
    np.testing.assert_array_equal(weights(small)["table"], pack(torch.from_numpy(table)).numpy())
    errors = np.float64(rowwise.dequantize(weights(small)["table"], BITS[precision]) - table)
    assert (report.name, report.shape, report.reason) == ("table", table.shape, None)
    assert (report.bytes_before, report.bytes_after) == (table.nbytes, weights(small)["table"].nbytes)
    assert report.max_error == np.abs(errors).max()
    assert report.relative_error == pytest.approx(np.linalg.norm(errors) / np.linalg.norm(np.float64(table)))


@each_precision
def test_a_recommender(precision, caplog):
    model = models.dlrm(tables=3, height=9, width=8, dense=2)
    feeds = {"dense": normal(3, 2)}
    for k in range(3):
        feeds |= {f"ids_{k}": FEEDS["k"] + k, f"lengths_{k}": FEEDS["n"]}
    expected = session(rounded(model, [f"table_{k}" for k in range(3)], BITS[precision])).run(None, feeds)
    with caplog.at_level(logging.INFO):
        small = segops.optimize(model, quantize_tables=precision)
    assert ours(small) == {"EmbeddingBags": 1} and caplog.text.count("288 -> ") == 3
    segops.check_model(small)
    assert_same(session(small).run(None, feeds), expected)
    assert_same(run_stock(segops.lower(small), feeds), expected)
    assert_same(run_stock(segops.quantize_tables(segops.make_portable(model), precision)[0], feeds), expected)
    assert segops.quantize_tables(small, precision) == (small, [])


def test_tables_that_fit_beside_tables_that_do_not():
    model = bags("float[N, 15] y", THREE + "d = Bag(A, grid) y = Concat<axis = 1>(a, b, c, d)")
    small, reports = segops.quantize_tables(segops.optimize(model), "int4")
    assert [(report.name, report.reason is None) for report in reports] == [
        ("A", True),
        ("B", True),
        ("C", False),
    ]
    assert_same(session(small).run(None, FEEDS), session(rounded(model, "AB", 4)).run(None, FEEDS))


def test_copies_shapes_subgraphs_and_constant_nodes():
    body = """again = Identity(A) size = Shape(again) s = ReduceMax<keepdims = 0>(w) a = Bag(again, k, n, , s)
        own = Constant<value = float[5, 4] {1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2}>()
        y = If(flag) <then_branch = yes () => (float[N, 4] p) { p = Bag(A, grid) },
        else_branch = no () => (float[N, 4] q) { q = Bag(own, grid) }>"""
    model = bags("float[N, 4] a, float[N, 4] y, int64[2] size", body)
    small, reports = segops.quantize_tables(model)
    assert [(report.name, report.reason) for report in reports] == [("A", None), ("own", None)]
    assert ours(small) == {"EmbeddingBags": 3}
    segops.check_model(small)
    assert_same(session(small).run(None, FEEDS), session(rounded(model, "A", 8)).run(None, FEEDS))
    other = FEEDS | {"flag": np.array(False)}
    assert_same(session(small).run(None, other)[1:], session(model).run(None, other)[1:], 0.05)


def test_a_half_table_still_gives_halves():
    model = one_bag(normal(4, 16, dtype=np.float16))
    small, _ = segops.quantize_tables(model)
    assert_same(session(small).run(None, IDS), session(rounded(model, ["table"], 8)).run(None, IDS), 5e-3)


@pytest.mark.parametrize(
    "name",
    [
        "tf_recommender_a",
        "tf_safe_lookup_sum_weighted_a",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in (
                "tf_lookup_sqrtn_weighted_a",
                "variants/tf_safe_sqrtn0_18",
                "variants/tf_lookup_mean0_11",
            )
        ),
    ],
)
def test_tensorflows_lookups(name):
    fast = segops.optimize(converters.load(name), repair=True)
    small, reports = segops.quantize_tables(fast)
    assert reports and not any(report.reason for report in reports)
    segops.check_model(small)
    expected = session(rounded(fast, [report.name for report in reports], 8))
    for model, tolerance in ((small, 1e-4), (in_float16(small), 2e-2)):
        loaded = session(model)
        for feeds, _ in converters.recorded(name).values():
            assert_same(loaded.run(None, feeds), expected.run(None, feeds), tolerance)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(
    "call",
    [
        '<reduction = "max", wrap_negative = 1, drop_negative = 1>(table, k, rows, count, , w, empty)',
        '<reduction = "mean", wrap_negative = 1, include_initial = 0>(table, k, rows, , start)',
    ],
)
def test_lookups_by_unsorted_rows(call, dtype):
    kind = "float" if dtype == np.float32 else "float16"
    inputs = f"int64[T] k, int32[T] rows, int64 count, {kind}[T, 1] w, {kind} empty, {kind}[N, 16] start"
    model = parse(f"({inputs}) => ({kind}[N, 16] y)", f"y = ai.segops.GatherScatterReduce{call}")
    import_domain(model, model.graph.node)
    model.graph.initializer.append(numpy_helper.from_array(normal(5, 16, dtype=dtype), "table"))
    small, _ = segops.quantize_tables(model, "int4")
    assert ours(small) == {"GroupEdges": 1, "EmbeddingBags": 1}
    feeds = {"k": np.array([4, -2, 0, 1]), "rows": np.int32([2, 0, -1, 2]), "count": np.array(5)}
    feeds |= {
        "w": normal(4, 1, dtype=dtype),
        "empty": np.array(7, dtype),
        "start": normal(5, 16, dtype=dtype),
    }
    assert_same(session(small).run(None, feeds), session(rounded(model, ["table"], 4)).run(None, feeds), 5e-3)


def test_a_table_that_a_program_reads_is_reported():
    body = """picked = Gather(table, k) scaled = Relu(picked) a = ai.segops.ScatterReduce(scaled, rows, count)
        b = ai.segops.GatherScatterReduce<reduction = "max">(table, k, rows, count)"""
    signature = "(int64[T] k, int64[T] rows) => (float[3, 8] a, float[3, 8] b)"
    model = parse(signature, body, "int64 count = {3}")
    model.graph.initializer.append(numpy_helper.from_array(normal(500, 8), "table"))
    (report,) = segops.quantize_tables(segops.optimize(model))[1]
    assert "MessagePassing" in report.reason


def spoilt(*values):
    table = normal(3, 8)
    table[2, : len(values)] = values
    return one_bag(table)


def overridable():
    model = spoilt()
    model.graph.input.append(helper.make_tensor_value_info("table", onnx.TensorProto.FLOAT, [3, 8]))
    return model


@pytest.mark.parametrize(
    ("model", "precision", "reason"),
    [
        (spoilt(np.nan), "int8", "row 2 holds NaN"),
        (spoilt(-np.inf), "int4", "row 2 holds an infinity"),
        (spoilt(np.inf), "int8", "row 2 holds an infinity"),
        (spoilt(-70_000, 1), "int4", "past the range of a float16"),
        (spoilt(1e6), "int4", "past the range of a float16"),
        (spoilt(-3e38, 3e38), "int8", "past the range of a float32"),
        (one_bag(normal(3, 7)), "int4", "its width, 7, is odd"),
        (one_bag(normal(3, 2)), "int8", "no smaller"),
        (one_bag(normal(3, 2, 8)), "int8", "not a matrix"),
        (one_bag(normal(3, 8, dtype=np.float64)), "int8", "float64"),
        (one_bag(normal(3, 8), "z = Gather(table, k)", ", float[T, 8] z"), "int8", "needs its floats"),
        (one_bag(normal(3, 8), "z = Identity(table)", ", float[3, 8] z"), "int8", "also an output"),
        (overridable(), "int8", "also an input"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_stored_stays_and_is_reported(model, precision, reason, caplog):
    same, (report,) = segops.quantize_tables(model, precision)
    assert same == model and reason in report.reason and report.bytes_after == report.bytes_before
    assert segops.optimize(model, quantize_tables=precision) == model and reason in caplog.text


def test_bad_requests():
    with pytest.raises(segops.InvalidInputError, match="expected 'int8' or 'int4'"):
        segops.optimize(spoilt(), quantize_tables="int2")
    onnx.save(spoilt(), "in.onnx", save_as_external_data=True, location="in.data", size_threshold=64)
    with pytest.raises(segops.InvalidInputError, match="give the model's path"):
        segops.quantize_tables(onnx.load("in.onnx", load_external_data=False))
    with pytest.raises(segops.InvalidInputError, match="exists"):
        segops.quantize_tables("in.onnx", data_file="in.data")
    assert Path("in.data").stat().st_size == 96


def test_version_1_has_no_quantized_tables():
    with pytest.raises(segops.InvalidInputError, match="cannot keep to 1"):
        segops.optimize(spoilt(), quantize_tables="int8", domain_version=1)
    onnx.save(spoilt(), "in.onnx")
    line = "optimize in.onnx out.onnx --quantize-tables int8 --domain-version 1"
    assert "cannot keep to 1" in refusal(*line.split()) and not Path("out.onnx").exists()


@pytest.mark.slow
@pytest.mark.parametrize("external", [False, True])
def test_the_command(external):
    """The table that stays is spoilt in its second block of rows, after the first has been written."""
    table, other = normal(5000, 256), normal(4200, 256)
    other[-1, 0] = np.nan
    model = one_bag(table, "z = ai.segops.EmbeddingBag(other, k, n)", ", float[N, 256] z")
    model.graph.initializer.append(numpy_helper.from_array(other, "other"))
    expected = session(rounded(model, ["table"], 8)).run(None, IDS)
    onnx.save(model, "in.onnx", save_as_external_data=external, location="in.data")
    np.savez("ids.npz", **IDS)
    Path("out").mkdir()
    line = "optimize", "in.onnx", "out/small.onnx", "--quantize-tables", "int8", "--verify", "ids.npz"
    assert "mismatch on 'ids.npz'" in refusal(*line, "--tolerance", "1e-4")
    text = command(*line, "--portable")
    assert "from 5,120,000 to 1,320,000 bytes" in text and "row 4199 holds NaN" in text
    assert "output 'y' differs by up to 0.0" in text
    sizes = {path.name: path.stat().st_size for path in Path("out").iterdir()}
    assert sorted(sizes) == ["small.onnx", "small.onnx.data"][: 1 + external]
    assert sum(sizes.values()) < other.nbytes + 1_500_000
    assert_same(session("out/small.onnx").run(None, IDS), expected)
    assert_same(run_stock("out/small.onnx", IDS), expected)
    found = json.loads(command(*line[:5], "--json"))["tables"]
    assert [(entry["name"], entry["bytes_after"]) for entry in found] == [
        ("table", 1_320_000),
        ("other", other.nbytes),
    ]
    if external:
        small, _ = segops.quantize_tables("in.onnx", data_file="out/own.data")
        onnx.save(small, "out/own.onnx")
        assert_same(session("out/own.onnx").run(None, IDS), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_a_table_is_streamed():
    model = one_bag(normal(1, 256))
    table = model.graph.initializer[-1]
    table.dims[0] = 1 << 18
    table.ClearField("raw_data")
    set_extent(table, Extent("in.data", 0, 1 << 28))
    with open("in.data", "wb") as file:
        file.truncate(1 << 28)
    onnx.save(model, "in.onnx")
    script = r"""if True:
        import re
        from onnx_segops.cli import cli
        peak = lambda: int(re.search(r"VmHWM:\s+(\d+)", open("/proc/self/status").read())[1]) >> 10
        before = peak()
        cli("optimize in.onnx out.onnx --quantize-tables int8".split(), standalone_mode=False)
        print(peak() - before)"""
    done = python("-c", script)
    assert int(done.stdout.split()[-1]) < 50, done.stderr  # MB; the new table has 66.
    assert Path("out.onnx.data").stat().st_size == 264 << 18


def test_two_tables_that_one_sparse_tensor_looks_up():
    model = parse(
        "(int64[T] ids, int64[T] rows, int64 count) => (float[?, 32] a, float[?, 32] b)",
        """a = ai.segops.GatherScatterReduce(users, ids, rows, count)
        b = ai.segops.GatherScatterReduce(items, ids, rows, count)""",
    )
    for name in ("users", "items"):
        model.graph.initializer.append(onnx.numpy_helper.from_array(normal(50, 32), name))
    _, reports = segops.quantize_tables(segops.optimize(model))
    assert [report.reason for report in reports] == [None, None]
