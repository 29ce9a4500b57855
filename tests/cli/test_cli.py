"""The command line."""

import json

import numpy as np
import onnx
import pytest

from onnx_segops import models
from onnx_segops.cli.files import whole_file
from tests.support.case import BFLOAT16
from tests.support.commands import command, files, refusal
from tests.support.known_answers import f, i


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.pack_segments(row_shape=()), "pack.onnx")
    np.savez("feeds.npz", segments=i([1, 2]), data=f([1, 2, 3]))


def test_demo():
    out = command("demo", "--save", "saved")
    assert all(name in out for name in models.EXAMPLES) and "backends agree" in out
    assert "is valid" in command("check", "saved/gat.onnx")
    assert "level_1: float32 [2, 16, 38, 50]" in command(
        "run", "saved/feature_pyramid.onnx", "saved/feature_pyramid.npz", "--fetch", "level_1"
    )


def test_info():
    lines = {line[:24].strip(): line[24:] for line in command("info").splitlines()}
    assert lines["backend cpu"] == lines["backend python"] == "available"
    assert lines["onnx"] == onnx.__version__ and "instruction set" in lines and "backend cuda" in lines


@pytest.mark.parametrize("backend", ["python", "cpu"])
def test_run_writes_outputs_and_fetched_tensors(backend):
    np.save("segments.npy", i([1, 2]))
    np.save("données 1.npy", f([1, 2, 3]).astype(">f4"))
    command(
        "run",
        "pack.onnx",
        "segments.npy",
        "data=données 1.npy",
        "--fetch",
        "data",
        "--backend",
        backend,
        "-o",
        "out.npz",
    )
    saved = {name: array.tolist() for name, array in np.load("out.npz").items()}
    assert saved == {
        "packed": [[1, 0], [2, 3]],
        "presence_mask": [[True, False], [True, True]],
        "data": [1, 2, 3],
    }


def test_run_reads_bfloat16():
    onnx.save(models.fetch(dtype=BFLOAT16, row_shape=()), "half.onnx")
    np.save("x.npy", np.array([1.5], BFLOAT16))
    assert "Y: bfloat16 [1]\n[1.5]" in command("run", "half.onnx", "x.npy")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check", "feeds.npz"], "'feeds.npz' is not an ONNX model"),
        (["run", "pack.onnx"], "input 'segments' is missing"),
        (["run", "pack.onnx", "gone.npz"], "gone.npz: No such file"),
        (["run", "pack.onnx", "pack.onnx"], "not a whole .npy or .npz"),
        (["run", "pack.onnx", "bad.npz", "-o", "out.npz"], "sum to 4, expected 3"),
        (["run", "pack.onnx", "feeds.npz", "feeds.npz"], "given twice"),
        (["run", "pack.onnx", "feeds.npz", "--fetch", "dta"], "similar names: data"),
        (["run", "pack.onnx", "feeds.npz", "-o", "feeds.npz"], "is also an input"),
        (["run", "pack.onnx", "feeds.npz", "-o", "nowhere/out.npz"], "'nowhere' does not exist"),
    ],
)
def test_an_error_is_one_line_and_damages_no_file(arguments, message):
    np.savez("bad.npz", segments=i([2, 2]), data=f([1, 2, 3]))
    assert message in refusal(*arguments)


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (tmp_path / "out").write_text("old")
    before = files()
    with pytest.raises(KeyboardInterrupt), whole_file(tmp_path / "out") as partial:
        partial.write_text("ne")
        raise KeyboardInterrupt
    assert files() == before


@pytest.mark.parametrize("suite", [[], ["--sweep", "--only", "width 7|float16|half|scale"]])
@pytest.mark.slow
def test_bench_checks_each_result_against_its_peers(tmp_path, suite):
    out = command("bench", "--quick", "--json", "results.json", *suite)
    names = [result["name"] for result in json.loads((tmp_path / "results.json").read_text())]
    assert len(names) > 20 and all(name in out for name in names)
