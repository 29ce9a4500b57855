"""Builds, tests, sanitizes and benchmarks the CUDA library: ``python tools/gpu_check.py``.

It needs no network and no pytest: only nvcc, compute-sanitizer, scikit-build-core, CMake, torch, onnx,
onnx-ir and onnxruntime 1.30 or later, whose CPU wheel will do. Nothing is installed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CORPUS = [sys.executable, "-m", "support.cuda_corpus"]


def step(name: str, command: list[str], seconds: int, environment: dict[str, str]) -> tuple[bool, str, str]:
    """Whether it passed, its line in the summary, and its output."""
    print(f"== {name}", flush=True)
    start = time.monotonic()
    try:
        done = subprocess.run(
            command,
            cwd=ROOT,
            env=environment,
            timeout=seconds,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        passed, output = done.returncode == 0, done.stdout.decode(errors="replace")
    except subprocess.TimeoutExpired as error:
        passed, output = False, f"{(error.stdout or b'').decode(errors='replace')}\nran out of time"
    except FileNotFoundError:
        passed, output = False, f"{command[0]} is not on PATH"
    if not passed:
        print(output[-3000:], flush=True)
    last = (output.strip().splitlines() or [""])[-1][:70]
    return (
        passed,
        f"{name:12}{'ok' if passed else 'FAILED':8}{time.monotonic() - start:4.0f} s  {last}",
        output,
    )


def build_command(target: str, emulate: bool) -> list[str]:
    defines = [
        f"SEGOPS_CUDA={'emulate' if emulate else 'on'}",
        "SEGOPS_CUDA_ARCHITECTURES=native",
        "SEGOPS_BASELINE_ONLY=ON",
    ]
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-index",
        "--no-build-isolation",
        "--no-deps",
        "--target",
        target,
    ]
    return [*pip, *(f"-Ccmake.define.{define}" for define in defines), str(ROOT)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--emulate", action="store_true", help="rehearse on the emulated build, at small sizes"
    )
    parser.add_argument("--library", type=Path, help="use this library instead of building one")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as target:
        library = arguments.library or Path(target, "onnx_segops/lib/libonnx_segops.so")
        path = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {
            "SEGOPS_LIBRARY": str(library.resolve()),
            "PYTHONPATH": path,
            "PYTHONUNBUFFERED": "1",
        }
        steps = (
            []
            if arguments.library
            else [("build", build_command(target, arguments.emulate), 420 if arguments.emulate else 150)]
        )
        steps.append(("corpus", [*CORPUS, *(["2", "10"] if arguments.emulate else [])], 70))
        if not arguments.emulate:
            sanitizer = ["compute-sanitizer", "--error-exitcode", "1", "--tool"]
            steps.append(("memcheck", [*sanitizer, "memcheck", *CORPUS, "8", "2"], 70))
            steps += [
                (tool, [*sanitizer, tool, *CORPUS, "4", "50"], 30)
                for tool in ("racecheck", "synccheck", "initcheck")
            ]
        size = "0.0002" if arguments.emulate else "1"
        steps.append(("benchmark", [sys.executable, "-m", "onnx_segops.benchmarks.gpu", "--size", size], 200))
        results = []
        for name, command, seconds in steps:
            results.append(step(name, command, seconds, environment))
            if name == "build" and not results[-1][0]:
                return 1
    print("", *(line for _, line, _ in results), "", results[-1][2], sep="\n")
    return int(not all(passed for passed, _, _ in results))


if __name__ == "__main__":
    sys.exit(main())
