"""Builds, tests, sanitizes and benchmarks the CUDA library: ``python tools/gpu_check.py [PART ...]``.

It needs no network and installs nothing. It uses nvcc, compute-sanitizer, scikit-build-core, CMake, pytest
with xdist, torch, torch-geometric and the package's dependencies. With onnxruntime-gpu it tests both routes,
and with the CPU wheel of onnxruntime 1.30 or later, our provider alone.

Each part ends within eight minutes. Parts share the library that `build` leaves in the folder.
"""

import argparse
import contextlib
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PARTS = ("build", "tests", "sanitizers", "operators", "models", "architectures")
_ERROR = re.compile(r"\berror\b|Error\b|FAILED|^E  |^=+ (Invalid|Uninitialized|Barrier|Race)", re.MULTILINE)
_LIBRARY = "onnx_segops/lib/libonnx_segops.so"


@dataclass(frozen=True)
class Step:
    name: str
    command: Sequence[str]
    prints_figures: bool = False


@dataclass(frozen=True)
class Outcome:
    step: Step
    failure: str | None
    seconds: float
    log: Path

    @property
    def output(self) -> str:
        return self.log.read_text(errors="replace")

    def summary(self) -> str:
        last = self.failure or (self.output.strip().splitlines() or [""])[-1][:70]
        return f"{self.step.name:14}{'FAILED' if self.failure else 'ok':8}{self.seconds:4.0f} s  {last}"

    def first_error(self) -> str:
        """With the lines that follow, or if nothing looks like one, the end of the log."""
        found = _ERROR.search(output := self.output)
        start = output.rfind("\n", 0, found.start()) + 1 if found else -1500
        return output[start:][:1500]


def _end(child: subprocess.Popen[bytes]) -> None:
    """Its compilers and workers go with it."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()


def run_stage(
    steps: Sequence[Step], seconds: float, folder: Path, environment: Mapping[str, str]
) -> list[Outcome]:
    outcomes, running, start = [], [], time.monotonic()
    with contextlib.ExitStack() as cleanup:
        for step in steps:
            log = folder / f"{step.name}.log"
            file = cleanup.enter_context(log.open("wb"))
            try:
                child = subprocess.Popen(
                    step.command, cwd=ROOT, env=environment, stdout=file, stderr=file, start_new_session=True
                )
            except FileNotFoundError:
                outcomes.append(Outcome(step, f"{step.command[0]} is not on PATH", 0, log))
                continue
            cleanup.callback(_end, child)
            running.append((step, child, log))
        while running:
            time.sleep(0.1)
            for step, child, log in list(running):
                status, elapsed = child.poll(), time.monotonic() - start
                if status is not None or elapsed > seconds:
                    failure = {None: "ran out of time", 0: None}.get(status, f"exit status {status}")
                    outcomes.append(Outcome(step, failure, elapsed, log))
                    running.remove((step, child, log))
    return outcomes


def _module(name: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", name, *map(str, arguments)]


def _build(name: str, target: Path, *defines: str) -> Step:
    options = [f"-Ccmake.define.SEGOPS_{define}" for define in (*defines, "BASELINE_ONLY=ON")]
    offline = ["--no-index", "--no-build-isolation", "--no-deps", "--upgrade"]
    return Step(name, _module("pip", "install", "-v", *offline, "--target", target, *options, ROOT))


def _benchmark(table: str, emulate: bool) -> Step:
    rehearsal = ["--size", 0.0002, "--only", "DLRM" if table == "models" else ""] if emulate else []
    return Step(table, _module("onnx_segops.benchmarks.gpu", "--table", table, *rehearsal), True)


def _sanitizer(tool: str, seeds: int, stride: int) -> Step:
    # Refused allocations and spoiled captures are API errors that the tests cause on purpose.
    options = ["--error-exitcode=1", "--report-api-errors=no", f"--tool={tool}"]
    return Step(tool, ["compute-sanitizer", *options, *_module("tests.support.cuda_corpus", seeds, stride)])


def stages(part: str, folder: Path, emulate: bool) -> list[list[Step]]:
    """A part's stages follow each other, and a stage's steps run side by side."""
    match part:
        case "build":
            kind = "CUDA=emulate" if emulate else "CUDA=on"
            return [[_build(part, folder / "native", kind, "CUDA_ARCHITECTURES=native")]]
        case "tests":
            selection = ["tests/cuda/test_provider.py", "-k", "device_tensors"]
            tests = ["tests/cuda", "--ignore=tests/cuda/test_emulator.py", "-n", min(6, os.cpu_count() or 1)]
            corpus = _module("tests.support.cuda_corpus", *((2, 10) if emulate else ()))
            pytest = _module("pytest", "-q", "--tb=short", *(selection if emulate else tests))
            return [[Step("corpus", corpus), Step("provider", pytest)]]
        case "sanitizers" if not emulate:
            tools = ("racecheck", "synccheck", "initcheck")
            return [[_sanitizer("memcheck", 8, 1), *(_sanitizer(tool, 4, 5) for tool in tools)]]
        case "operators":
            return [[_benchmark("small", emulate)], [_benchmark("operators", emulate)]]
        case "models":
            return [[_benchmark("models", emulate)]]
        case "architectures" if not emulate:
            library = f"SEGOPS_LIBRARY={folder / 'default' / _LIBRARY}"
            corpus = ["env", library, *_module("tests.support.cuda_corpus", 4, 5)]
            return [[_build(part, folder / "default", "CUDA=on", "WERROR=ON")], [Step("default", corpus)]]
    return []


def run_part(
    part: list[list[Step]], seconds: float, folder: Path, environment: Mapping[str, str]
) -> list[Outcome]:
    outcomes, deadline = [], time.monotonic() + seconds
    for position, stage in enumerate(part):
        print(f"== {', '.join(step.name for step in stage)}", flush=True)
        spared = seconds / 8 * (len(part) - 1 - position)  # For the later stages, if this one hangs.
        for outcome in run_stage(stage, deadline - time.monotonic() - spared, folder, environment):
            if outcome.step.prints_figures:
                print(outcome.output, flush=True)
            elif outcome.failure:
                print(f"{outcome.first_error()}\n(all of it: {outcome.log})", flush=True)
            outcomes.append(outcome)
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; all by default")
    parser.add_argument("--emulate", action="store_true", help="rehearse on the emulator, at small sizes")
    parser.add_argument("--library", type=Path, help="use this library instead of building one")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/gpu_check", help="for builds and logs")
    parser.add_argument("--seconds", type=float, default=465, help="the limit on each part")
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if unknown := [part for part in arguments.parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]}")
    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    library = (arguments.library or folder / "native" / _LIBRARY).resolve()
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"SEGOPS_LIBRARY": str(library), "PYTHONPATH": path, "PYTHONUNBUFFERED": "1"}
    environment["ORT_DISABLE_TELEMETRY"] = "1"

    outcomes = []
    for part in arguments.parts or PARTS[bool(arguments.library) :]:
        if part in ("build", "architectures") or library.exists():
            outcomes += run_part(
                stages(part, folder, arguments.emulate), arguments.seconds, folder, environment
            )
        else:
            log = folder / f"{part}.log"
            log.write_text("")
            outcomes.append(Outcome(Step(part, []), f"there is no {library}: run the part build", 0, log))
    print("", *(outcome.summary() for outcome in outcomes), f"The logs are in {folder}", sep="\n")
    return int(any(outcome.failure for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
