"""The emulator catches faults that are planted in a kernel."""

import os
import platform
import subprocess
from pathlib import Path

import pytest

EMULATOR = Path(__file__).parent / "emulator"
pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the emulator is for x86-64")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    program = tmp_path_factory.mktemp("emulator") / "faults"
    sources = [
        EMULATOR / name
        for name in ("planted_faults.cc", "devices.cc", "memory.cc", "streams.cc", "threads.cc")
    ]
    flags = [
        "-std=c++17",
        "-fsanitize=address,undefined",
        "-fno-sanitize-recover=all",
        f"-I{EMULATOR}/include",
    ]
    subprocess.run(["g++", *flags, *sources, "-o", program], check=True)

    def run(fault, order="forward"):
        environment = os.environ | {"SEGOPS_EMULATOR_ORDER": order, "ASAN_OPTIONS": "detect_leaks=0"}
        return subprocess.run([program, fault], capture_output=True, text=True, env=environment)

    return run


@pytest.mark.slow
def test_planted_faults(run):
    assert [run("none", order).returncode for order in ("forward", "reverse")] == [0, 0]
    assert [run("missing_barrier", order).returncode for order in ("forward", "reverse")] == [0, 1]
    assert [run(fault).returncode for fault in ("missing_wait", "wrong_stream")] == [1, 1]
    assert "use-after-poison" in run("overrun").stderr
    assert "out of bounds" in run("shared_overrun").stderr
    assert "misaligned address" in run("misaligned").stderr
    assert "diverges at a barrier" in run("divergent_barrier").stderr
    assert "SEGV" in run("host_access").stderr
