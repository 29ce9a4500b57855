"""``onnx-segops optimize``, ``lower``, the findings of ``check``, and ``bench --models``."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from onnx_segops.cli.commands import optimize as optimize_command
from tests.support.commands import command, files
from tests.support.exports import FOLDER, load, recorded
from tests.support.rewrites import assert_same, ours
from tests.support.runners import session
from tests.support.stock import run_stock

NAME = "dlrm_legacy"
SOURCE, FEEDS = FOLDER / f"{NAME}.onnx", recorded(NAME)[0]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_optimize_verifies_and_reports():
    np.savez("inputs.npz", **FEEDS)
    np.savez("edge.npz", **recorded(NAME, "edge")[0])
    text = command("optimize", SOURCE, "out.onnx", "--verify", "inputs.npz", "--verify", "edge.npz")
    assert text.count(" and 3 more -> ai.segops.EmbeddingBags [bag-loop, many-tables]") == 1
    assert text.count("the results match") == text.count(" before and ") == 2
    assert "an empty bag gives -inf" in text
    assert ours(onnx.load("out.onnx")) == {"EmbeddingBags": 1}


def test_a_mismatch_writes_nothing(monkeypatch, tmp_path):
    real = optimize_command.rewrite

    def faulty(*arguments, **options):
        outcome = real(*arguments, **options)
        bag = next(node for node in outcome.model.graph.node if node.op_type == "EmbeddingBags")
        next(attribute for attribute in bag.attribute if attribute.name == "reductions").ints[0] = 3
        return outcome

    monkeypatch.setattr(optimize_command, "rewrite", faulty)
    np.savez("inputs.npz", **FEEDS)
    (tmp_path / "out.onnx").write_text("earlier")
    text = command("optimize", SOURCE, "out.onnx", "--verify", "inputs.npz", status=1)
    assert "error: mismatch on 'inputs.npz': output" in text
    assert (tmp_path / "out.onnx").read_text() == "earlier"
    command("optimize", SOURCE, "out.onnx", "--verify", "inputs.npz", "--tolerance", 1000)


def test_portable_and_lower():
    command("optimize", SOURCE, "portable.onnx", "--portable")
    command("lower", "portable.onnx", "plain.onnx")
    assert not ours(onnx.load("plain.onnx"))
    for path in ("portable.onnx", "plain.onnx"):
        assert_same(run_stock(path, FEEDS), run_stock(load(NAME), FEEDS))


def test_nothing_to_rewrite_and_check():
    source = FOLDER / "index_add_legacy.onnx"
    text = command("optimize", source, "out.onnx")
    assert text.splitlines()[0] == "Nothing to rewrite."
    assert onnx.load("out.onnx") == onnx.load(source)
    text = command("check", source)
    assert "exported wrongly" in text
    assert "optimize can rewrite" in command("check", SOURCE)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["optimize", "in.onnx", "in.onnx"], "is also an input"),
        (["lower", "in.onnx", "./in.onnx"], "is also an input"),
        (["optimize", "in.onnx", "few.npz", "--verify", "few.npz"], "is also an input"),
        (["optimize", "few.npz", "out.onnx"], "not an ONNX model"),
        (["optimize", "in.onnx", "nowhere/out.onnx"], "does not exist"),
        (["optimize", "in.onnx", "out.onnx", "--verify", "few.npz"], "the original model fails"),
        (["optimize", "in.onnx", "out.onnx", "--tolerance", "1"], "needs --verify"),
        (["bench", "--chart", "out.svg"], "needs --models"),
    ],
)
def test_refusals(arguments, message):
    onnx.save(load(NAME), "in.onnx")
    np.savez("few.npz", **dict(list(FEEDS.items())[:2]))
    before = files()
    assert message in command(*arguments, status=2 if "needs" in message else 1)
    assert files() == before


@pytest.mark.parametrize("one_file", [True, False])
def test_external_data_goes_with_the_output(tmp_path, one_file):
    for folder in ("a", "b"):
        (tmp_path / folder).mkdir()
    options = {"all_tensors_to_one_file": one_file, "location": "weights"}
    onnx.save(load("dlrm_dynamo"), "a/in.onnx", save_as_external_data=True, size_threshold=200, **options)
    feeds, expected = recorded("dlrm_dynamo")
    np.savez("inputs.npz", **feeds)
    command("optimize", "a/in.onnx", "b/out.onnx", "--verify", "inputs.npz")
    for path in (tmp_path / "a").iterdir():
        path.unlink()
    assert sorted(path.name for path in (tmp_path / "b").iterdir()) == ["out.onnx", "out.onnx.data"]
    assert ours(onnx.load("b/out.onnx")) == {"EmbeddingBags": 1}
    command("lower", "b/out.onnx", "plain.onnx")
    assert_same(session("b/out.onnx").run(None, feeds), expected)
    assert_same(run_stock("plain.onnx", feeds), expected)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_table_over_2_gb_is_never_loaded(tmp_path):
    model, rows = load("bag_sum_legacy"), 12_000_000
    (table,) = model.graph.initializer
    table.ClearField("raw_data")
    table.dims[0], table.data_location = rows, onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table")
    with open(tmp_path / "table", "wb") as file:
        file.truncate(rows * 64 * 4)  # A hole, which takes no space.
    (tmp_path / "in.onnx").write_bytes(model.SerializeToString())
    script = """if True:
        import onnx, onnx_segops as segops, sys
        model = segops.make_portable(segops.optimize(sys.argv[1] + "/in.onnx"))
        segops.lower(model)
        onnx.save(model, sys.argv[1] + "/out.onnx")
        print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
    """
    peak = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, check=True).stdout
    assert int(peak) < 600_000
    after = onnx.load(tmp_path / "out.onnx", load_external_data=False)
    assert ours(after) == {"EmbeddingBag": 1}
    assert list(after.graph.initializer) == [table]


@pytest.mark.exhaustive
def test_the_whole_model_benchmark(tmp_path):
    bench = [
        sys.executable,
        "-m",
        "onnx_segops",
        "bench",
        "--models",
        "--quick",
        "--only",
        "Bag mean .dynamo",
    ]
    outputs = ["--chart", tmp_path / "chart.svg", "--json", tmp_path / "results.json"]
    text = subprocess.run([*bench, *outputs], capture_output=True, text=True, check=True).stdout
    names = [result["name"] for result in json.loads((tmp_path / "results.json").read_text())]
    assert names == ["EmbeddingBag mean (dynamo)"]
    assert all(name in text and name in (tmp_path / "chart.svg").read_text() for name in names)
