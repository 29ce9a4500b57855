"""A large table is neither read nor copied where it need not be."""

import os
import re
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnx_segops as segops
from onnx_segops.graph.external import external_tensors
from onnx_segops.graph.files import ModelFile
from tests.support.commands import command, python, refusal
from tests.support.processes import in_a_child, spare_megabytes
from tests.support.rewrites import ours, parse
from tests.support.runners import session

FEEDS = {"ids": np.array([1, 2, 3, 5]), "bag": np.array([0, 0, 1, 1])}
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def bags(megabytes):
    """Row k of the table is filled with k."""
    body = """rows = Gather(table, ids) at = Unsqueeze(bag, last) zeros = ConstantOfShape(size)
        y = ScatterND<reduction = "add">(zeros, at, rows)"""
    model = parse("(int64[E] ids, int64[E] bag) => (float[2, 256] y)", body, "int64[2] size = {2, 256}")
    table = np.arange(megabytes << 10, dtype=np.float32).repeat(256).reshape(-1, 256)
    model.graph.initializer.append(numpy_helper.from_array(table, "table"))
    return model


def is_right(y):
    return y.tolist() == [[3] * 256, [8] * 256]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("feeds.npz", **FEEDS)


@linux
def test_a_mapped_table_stays_mapped():
    model = segops.optimize(bags(32))
    assert ours(model)
    onnx.save(model, "model.onnx", save_as_external_data=True, location="table.data")
    opened = session("model.onnx")
    mapping = re.escape(os.path.realpath("table.data")) + r"\n.*?^Rss: +(\d+) kB"
    resident = re.findall(mapping, Path("/proc/self/smaps").read_text(), re.DOTALL | re.MULTILINE)
    assert resident and sum(map(int, resident)) < 4096
    assert is_right(opened.run(None, FEEDS)[0])


@linux
@pytest.mark.slow
def test_commands_hold_no_copy_of_an_embedded_table():
    onnx.save(bags(128), "in.onnx")
    script = r"""if True:
        import re
        from onnx_segops.cli import cli
        peak = lambda: int(re.search(r"VmHWM:\s+(\d+)", open("/proc/self/status").read())[1]) >> 10
        before = peak()
        for line in (
            "check in.onnx",
            "optimize in.onnx fast.onnx --portable --verify feeds.npz",
            "lower fast.onnx plain.onnx",
            "run fast.onnx feeds.npz --fetch y -o out.npz",
        ):
            cli(line.split(), standalone_mode=False)
        print(peak() - before)
    """
    ended = python("-c", script)
    assert ended.returncode == 0, ended.stderr
    assert int(ended.stdout.split()[-1]) < 96
    assert is_right(np.load("out.npz")["y"])


@pytest.mark.parametrize("padding", ["", "a", "ab", "abc"])
def test_an_embedded_table_at_any_alignment(padding):
    model = bags(2)
    model.doc_string = f"model {padding}"
    onnx.save(model, "in.onnx")
    command("optimize", "in.onnx", "fast.onnx")
    written = onnx.load("fast.onnx")
    assert ours(written) and written == segops.optimize(model)
    command("run", "fast.onnx", "feeds.npz", "-o", "out.npz")
    assert is_right(np.load("out.npz")["y"])


def test_large_tensors_come_back_wherever_they_stood():
    def tensor(start, name=""):
        return numpy_helper.from_array(np.arange(start, start + 300_000, dtype=np.float32), name)

    body = """c = Constant<value = float[1] {0}>()
        b = If(flag) <then_branch = t () => (float[N] p) { p = Neg(inner) },
                      else_branch = e () => (float[N] q) { q = Neg(c) }>
        f = local.Table() y = Sum(b, c, f, outer, apart)"""
    model = parse("(bool flag) => (float[N] y)", body)
    model.graph.node[0].attribute[0].t.CopyFrom(tensor(1))
    model.graph.node[1].attribute[0].g.initializer.append(tensor(2, "inner"))
    constant = helper.make_node("Constant", [], ["t"], value=tensor(4))
    model.functions.append(helper.make_function("local", "Table", [], ["t"], [constant], model.opset_import))
    model.graph.initializer.extend([tensor(8, "outer"), tensor(16, "apart")])
    onnx.external_data_helper.set_external_data(model.graph.initializer[-1], "apart.data")
    onnx.save(model, "in.onnx")
    assert len(external_tensors(ModelFile(Path("in.onnx")).model)) == 5
    command("check", "in.onnx")
    command("lower", "in.onnx", "out.onnx")
    assert [t.name for t in external_tensors(onnx.load("out.onnx", load_external_data=False))] == ["apart"]
    assert onnx.load("out.onnx") == segops.lower(onnx.load("in.onnx"))
    np.savez("flag.npz", flag=True)
    command("run", "in.onnx", "flag.npz", "-o", "out.npz")
    np.testing.assert_array_equal(np.load("out.npz")["y"], 27 + 3 * np.arange(300_000))


def test_a_large_model_that_is_damaged():
    whole = bags(2).SerializeToString()
    for content in (whole[:-100], whole[:1_500_000], bytes(2 << 20), b"\xff" * (2 << 20)):
        Path("in.onnx").write_bytes(content)
        assert "not an ONNX model, or is truncated" in refusal("check", "in.onnx")


def _without_room():
    for megabytes in (16, 96):  # No room for the file, and then none for its message.
        with spare_megabytes(megabytes), pytest.raises(MemoryError, match=r"out of memory.*'in\.onnx'"):
            segops.lower("in.onnx")
    with spare_megabytes(16):
        assert command("check", "in.onnx", status=1).startswith("error: out of memory")


@linux
@pytest.mark.slow
def test_running_out_of_memory_is_named():
    onnx.save(bags(64), "in.onnx")
    in_a_child(_without_room)
    with mock.patch("onnx_segops.cli.commands.lower.ModelFile", side_effect=MemoryError):
        assert "out of memory" in command("lower", "in.onnx", "out.onnx", status=1)
