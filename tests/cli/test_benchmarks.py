"""The benchmarks' own plumbing. Nothing here judges a time."""

import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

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


def test_a_bad_pattern_is_named():
    result = CliRunner().invoke(bench.command, ["--only", "("])
    assert result.exit_code == 2 and "no regular expression" in result.output


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_scaling_counts_the_output_as_memory():
    command = [sys.executable, "-m", "onnx_segops.benchmarks.scaling", "--size", "0.02", "--only", "^pack"]
    row = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1]
    assert 40 < float(row.split("|")[6]) < 50  # 819 x 99 x 128 floats are 41.5 MB.
