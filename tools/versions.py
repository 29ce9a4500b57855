"""Runs the tests that need no torch on the oldest and newest versions that pyproject.toml admits.

    python -m tools.versions [ROW ...] [-- PYTEST ARGUMENTS]

Every row uses one built library: SEGOPS_LIBRARY, or else the installed one. Each row's Python comes from
conda-forge through micromamba. The environments are kept; delete one to pick up newer releases.

The rows with onnxruntime-gpu also run the corpus and tests/cuda under its CUDA provider, on an emulated
library that is built with CMake.
"""

import argparse
import os
import re
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

import onnx_segops

ROOT = Path(__file__).resolve().parents[1]
LEFT_OUT = [
    # These need torch or matplotlib.
    "--ignore=tests/torch",
    "--ignore=tests/ops/test_against_torch.py",
    "--ignore=tests/runtime/test_serving_examples.py",
    "--deselect=tests/cli/test_docs.py::test_examples_run[torch.md]",
    "--deselect=tests/cli/test_cli.py::test_bench",
    "--deselect=tests/cli/test_commands.py::test_the_whole_model_benchmark",
    # These take long, and depend on no package's version.
    "--ignore=tests/cuda/test_emulator.py",
    "-m=",
    "-k=not past_32_bits",
]
NEED_PYTHON_BACKEND = (
    "tests/cuda/test_provider.py::test_options_serve_the_gpu_and_then_the_cpu",
    "tests/cli/test_cli.py::test_demo",
    "tests/cli/test_cli.py::test_info",
    "tests/cli/test_cli.py::test_run_writes_outputs_and_fetched_tensors[python]",
)
MEET_OLD_FAULTS = (
    # Before 1.27, onnxruntime takes one overload of a local function for all of them.
    "tests/cli/test_commands.py::test_portable_and_lower",
    "tests/passes/test_exports.py::test_the_way_back[dlrm",
    "tests/passes/test_whole_models.py::test_portable_models_go_through_every_pass",
    # onnxruntime 1.24.1 gives wrong shapes, or aborts, on some empty tensors, and breaks its profile's JSON.
    "tests/passes/test_agreement.py",
    "tests/cli/test_profile.py::test_the_calls_of_each_operator_in_one_run",
    # onnx 1.19's inference lists every axis that a shape input declares, until the memory is gone.
    *(
        f"tests/passes/test_scaling.py::test_declared_sizes_cost_nothing[big = {node}]"
        for node in ("ConstantOfShape(long)", "Reshape(x, long)", "Expand(x, long)")
    ),
)


@dataclass(frozen=True)
class Row:
    python: str
    runtime: str
    is_oldest: bool = False
    deselected: tuple[str, ...] = ()


ROWS = {
    "oldest-cpu": Row("3.11", "onnxruntime", is_oldest=True, deselected=MEET_OLD_FAULTS),
    "oldest-gpu": Row("3.11", "onnxruntime-gpu", is_oldest=True, deselected=MEET_OLD_FAULTS),
    "extensions": Row("3.13", "onnxruntime"),  # The last Python that has the python backend.
    "newest-cpu": Row("3.14", "onnxruntime", deselected=NEED_PYTHON_BACKEND),
    "newest-gpu": Row("3.14", "onnxruntime-gpu", deselected=NEED_PYTHON_BACKEND),
}


def requirements(row: Row) -> list[str]:
    """The package's dependencies with the row's wheel of onnxruntime, at their lower bounds if it is old."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    chosen = []
    for line in project["dependencies"]:
        name = re.split("[<>=;]", line)[0]
        if name == row.runtime:
            chosen.append(line.partition(";")[0])
        elif name not in ("onnxruntime", "onnxruntime-gpu"):
            chosen.append(line)
    return [re.sub("^([^;]*)>=", r"\1==", line) for line in chosen] if row.is_oldest else chosen


def install(row: Row, folder: Path) -> Path:
    python = folder / "bin" / "python"
    if not python.exists():
        create = ["micromamba", "create", "-q", "-y", "-p", str(folder), "-c", "conda-forge"]
        subprocess.run([*create, f"python={row.python}", "pip"], check=True)
    pip = [str(python), "-m", "pip", "install", "-q", "--only-binary=:all:", "--root-user-action=ignore"]
    subprocess.run([*pip, "pytest", *requirements(row)], check=True)
    return python


def build_emulator(folder: Path) -> Path:
    defines = ["-DCMAKE_BUILD_TYPE=Release", "-DSEGOPS_CUDA=emulate", "-DSEGOPS_BASELINE_ONLY=ON"]
    subprocess.run(["cmake", "-S", ROOT, "-B", folder, *defines], check=True)
    subprocess.run(["cmake", "--build", folder, "--parallel", str(os.cpu_count() or 1)], check=True)
    return folder / "libonnx_segops.so"


def main() -> int:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"{', '.join(ROWS)}; all by default")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/versions", help="for the environments")
    parser.add_argument("--emulator", type=Path, help="use this emulated library instead of building one")
    arguments = parser.parse_args(sys.argv[1:split])
    if unknown := [name for name in arguments.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]}")

    folder, library = arguments.folder.resolve(), onnx_segops.get_library_path()
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1", "PYTHONPATH": str(ROOT)}
    passed = {}
    for name in arguments.rows or ROWS:
        print(f"== {name}", flush=True)
        row = ROWS[name]
        python = install(row, folder / name)
        left_out = [*LEFT_OUT, *(f"--deselect={test}" for test in row.deselected)]
        tests = [*left_out, *sys.argv[split + 1 :]]
        runs = [(library, ["onnx_segops", "info"]), (library, ["pytest", "-q", *tests])]
        if row.runtime == "onnxruntime-gpu":
            emulator = str((arguments.emulator or build_emulator(folder / "emulator")).resolve())
            stand_ins = ["tools.stand_ins", str(python), "-m"]
            runs.append((emulator, [*stand_ins, "tests.support.cuda_corpus", "8"]))
            runs.append((emulator, [*stand_ins, "pytest", "-q", "tests/cuda", *left_out]))
        passed[name] = not any(
            subprocess.run(
                [python, "-m", *command], cwd=ROOT, env=environment | {"SEGOPS_LIBRARY": used}
            ).returncode
            for used, command in runs
        )
    for name, ok in passed.items():
        print(f"{name:12}{'ok' if ok else 'FAILED'}")
    return int(not all(passed.values()))


if __name__ == "__main__":
    sys.exit(main())
