"""The benchmarks' own plumbing. Nothing here judges a time."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from onnx_segops.benchmarks import sweep
from onnx_segops.cli.commands import bench


def test_an_interrupted_benchmark_keeps_its_rows(monkeypatch, tmp_path):
    def measure(workload, settings, real=bench.measure):
        if workload.name == "unpack":
            raise KeyboardInterrupt
        return real(workload, settings)

    monkeypatch.setattr(bench, "measure", measure)
    result = CliRunner().invoke(bench.command, ["--quick", "--json", str(tmp_path / "rows.json")])
    assert result.exit_code == 1 and "| pack " in result.output
    assert [row["name"] for row in json.loads((tmp_path / "rows.json").read_text())] == ["pack"]


def test_the_sweep_writes_the_form_of_its_data_file(tmp_path):
    def rows_of(path):
        return list(csv.DictReader(path.read_text().splitlines()))

    arguments = ["--quick", "--sweep", "--only", "^pack, width 7", "--csv", str(tmp_path / "rows.csv")]
    assert CliRunner().invoke(bench.command, arguments).exit_code == 0
    (row,), recorded = rows_of(tmp_path / "rows.csv"), rows_of(Path(__file__).parents[2] / "docs/sweep.csv")
    assert row["workload"] == "pack, width 7" and float(row["ours_ms"]) > 0 and row["processor"]
    assert list(row) == list(recorded[0])
    assert [row["workload"] for row in recorded] == [workload.name for workload in sweep.workloads()]


def test_a_bad_pattern_is_named():
    result = CliRunner().invoke(bench.command, ["--only", "("])
    assert result.exit_code == 2 and "no regular expression" in result.output


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.exhaustive
def test_scaling_counts_the_output_as_memory():
    command = [sys.executable, "-m", "onnx_segops.benchmarks.scaling", "--size", "0.02", "--only", "^pack"]
    row = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1]
    assert 40 < float(row.split("|")[6]) < 50  # 819 x 99 x 128 floats are 41.5 MB.
