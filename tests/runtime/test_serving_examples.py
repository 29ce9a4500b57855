"""The programs in examples/, run as their documentation says."""

import itertools
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import onnx_segops as segops

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


def run(*command, check=True, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600, **options)
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def ranker(tmp_path_factory):
    """The exported file, and a function that scores bags in eager torch."""
    path = tmp_path_factory.mktemp("ranker") / "ranker.onnx"
    module = runpy.run_path(str(EXAMPLES / "export_ranker.py"))["export_ranker"](path)
    assert "EmbeddingBag" in {node.op_type for node in onnx.load(path).graph.node}

    def eager(bags):
        ids = torch.tensor(list(itertools.chain(*bags)), dtype=torch.int64)
        return module(ids, torch.tensor([0, *map(len, bags)]).cumsum(0)).detach().numpy()[:, 0]

    return path, eager


@pytest.mark.skipif("ONNXRUNTIME_ROOT" not in os.environ, reason="ONNXRUNTIME_ROOT is not set")
@pytest.mark.slow
def test_cpp(ranker, tmp_path):
    path, eager = ranker
    run("cmake", "-S", EXAMPLES / "cpp", "-B", tmp_path)
    run("cmake", "--build", tmp_path)
    command = (tmp_path / "serve", segops.get_library_path(), path)
    for bags in ([[1, 2, 3], [], [999], [7, 7]], [[], []]):
        lines = "".join(" ".join(map(str, bag)) + "\n" for bag in bags)
        scores = np.array(run(*command, input=lines, env={}).stdout.split(), np.float32)
        np.testing.assert_allclose(scores, eager(bags), rtol=1e-5)
    for lines, message in [("5 1000\n", "indices[1] is 1000"), ("5 six\n", "'six' is not an id")]:
        refused = run(*command, input=lines, check=False)
        assert refused.returncode == 1 and message in refused.stderr


def test_the_library_exports_only_its_entry_points_and_needs_no_python():
    library = segops.get_library_path()
    exported = {line.split()[-1] for line in run("nm", "-D", "--defined-only", library).stdout.splitlines()}
    # The last two are what onnxruntime asks of an execution provider.
    allowed = {"RegisterCustomOps", "CreateEpFactories", "ReleaseEpFactory"}
    allowed |= {
        "SegopsAllocate",
        "SegopsBeginRun",
        "SegopsCanJoinCudaProvider",
        "SegopsCopy",
        "SegopsCountGpus",
        "SegopsCreateGraphChecks",
        "SegopsDescribe",
        "SegopsDriverVersion",
        "SegopsEndRun",
        "SegopsFree",
        "SegopsLastError",
        "SegopsProbeGpu",
        "SegopsReleaseGraphChecks",
        "SegopsRunOperator",
        "SegopsRuntimeVersion",
        "SegopsWait",
    }
    assert "RegisterCustomOps" in exported and exported <= allowed
    undefined = [
        line.split()[-1] for line in run("nm", "-D", "--undefined-only", library).stdout.splitlines()
    ]
    assert not [name for name in undefined if name.lstrip("_").startswith(("Py", "Ort"))]
    needed = [line for line in run("readelf", "-d", library).stdout.splitlines() if "NEEDED" in line]
    assert needed and not [line for line in needed if "python" in line or "onnxruntime" in line]


def clicks(rows):
    rng = np.random.default_rng(0)
    bags = [rng.integers(0, 1000, length).tolist() for length in rng.integers(0, 9, rows)]
    bags[3] = None
    return pa.table({"row": range(rows), "ids": pa.array(bags, pa.list_(pa.int64()))})


def scorer(path):
    return runpy.run_path(str(EXAMPLES / "score_parquet.py"))["Scorer"](segops.InferenceSession(path))


@pytest.mark.parametrize("kind", [pa.list_(pa.int64()), pa.large_list(pa.int32())])
def test_slices_and_chunks_of_a_list_column(ranker, kind):
    path, eager = ranker
    table = pa.table({"ids": clicks(40)["ids"].cast(kind)})
    for batch in (table.slice(2, 20), pa.concat_tables([table.slice(30), table.slice(1, 5)])):
        expected = eager([bag or [] for bag in batch["ids"].to_pylist()])
        np.testing.assert_allclose(scorer(path)(batch)["score"], expected, rtol=1e-5)


@pytest.mark.exhaustive
def test_ray_data_on_two_workers(ranker, tmp_path):
    path, table = ranker[0], clicks(3000)
    (tmp_path / "clicks").mkdir()
    for shard in range(6):
        pq.write_table(table.slice(500 * shard, 500), tmp_path / "clicks" / f"{shard}.parquet")
    arguments = (path, "clicks", "scores", "--workers", 2, "--batch-size", 128)
    environment = {
        **os.environ,
        "ORT_DISABLE_TELEMETRY": "1",
        "PYTHONPATH": str(Path(segops.__file__).parents[1]),
    }
    run(sys.executable, EXAMPLES / "score_parquet.py", *arguments, cwd=tmp_path, env=environment)
    found, expected = pq.read_table(tmp_path / "scores").sort_by("row"), scorer(path)(table)
    assert found["ids"].to_pylist() == table["ids"].to_pylist()
    np.testing.assert_allclose(found["score"], expected["score"], rtol=1e-6)
