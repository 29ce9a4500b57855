"""What a signature can say beyond the released operators: see probes/."""

import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from onnx_segops.schemas import SIGNATURES

ROOT = Path(__file__).parents[2]
PROBES = {"probe_reverse": "ProbeReverse", "probe_scale": "ProbeScale", "probe_sum": "ProbeSum"}
GRADIENT = """
RULES["ProbeReverse"] = lambda call, grads: dict(zip(call.needs, [grads[0], *grads[:0:-1]]))
"""
# The adapters, the provider and the emulator, without the released operators' kernels.
BATCHES = {
    "ort": ["native/core/*.cc", "native/cpu/common/*.cc", "native/ort/*.cc"],
    "provider": ["cuda/provider/*.cc"],
    "kernels": [
        *(f"cuda/kernels/{name}" for name in ("checks.cu", "context.cc", "device.cu", "faults.cc")),
        "tests/ops/probes/kernels.cc",
    ],
    "emulator": [
        f"tests/cuda/emulator/{name}.cc"
        for name in ("devices", "driver", "memory", "stand_ins", "streams", "threads")
    ],
}


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def add_probes(package):
    """Where a new operator's files go."""
    for name in PROBES:
        (package / f"schemas/ops/{name}.py").write_text(
            f"from tests.ops.probes.signatures import {name} as SIGNATURE"
        )
        (package / f"passes/lowering/{name}.py").write_text(
            f"from tests.ops.probes.forms import {name} as form"
        )
    exports = f"from tests.ops.probes.kernels import {', '.join(PROBES)}"
    for path, added in {"kernels/__init__.py": exports, "torch/gradients.py": GRADIENT}.items():
        (package / path).write_text((package / path).read_text() + added)


def build_library(tree):
    """Registers the probes alone, so that no other kernel has to be compiled."""
    table, probes = tree / "native/core/op_table.h", " ".join(f"X({op})" for op in PROBES.values())
    table.write_text(re.sub(r"(?<=FOR_EACH_OP\(X\) ).*", probes, table.read_text()))
    compiler = [os.environ.get("CXX", "c++"), "-std=c++17", "-fPIC"]
    flags = ["-DSEGOPS_BASELINE_ONLY", "-DSEGOPS_HAS_CUDA", '-DSEGOPS_CUDA_BUILD="emulated"']
    flags += [f"-I{tree / folder}" for folder in ("native", "cuda", "tests/cuda/emulator/include")]

    def compiled(batch):
        source, paths = tree / f"{batch}.cc", [path for glob in BATCHES[batch] for path in tree.glob(glob)]
        source.write_text("".join(f'#include "{path}"\n' for path in sorted(paths)))
        run(*compiler, *flags, "-c", source, "-o", f"{source}.o")
        return f"{source}.o"

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compiled, BATCHES))
    exports = f"-Wl,--version-script={tree}/native/ort/exports.map,-z,nodelete,-z,defs"
    run(*compiler, "-shared", "-pthread", exports, *objects, "-o", tree / "probes.so")
    return tree / "probes.so"


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("c++"), reason="needs a compiler on Linux")
@pytest.mark.exhaustive
def test_probe_operators_run_on_every_path(tmp_path):
    unneeded = shutil.ignore_patterns("*.so", "benchmarks")
    for folder in ("onnx_segops", "native", "cuda", "docs", "tools", "tests"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=unneeded)
    add_probes(tmp_path / "onnx_segops")
    # Without the settings for the real library, or what a sanitized run preloads.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("LD_PRELOAD", "SEGOPS_"))}
    environment["PYTHONPATH"] = str(tmp_path)
    run(sys.executable, "-m", "tools.generate", cwd=tmp_path, env=environment)
    environment["SEGOPS_LIBRARY"] = str(build_library(tmp_path))
    run(sys.executable, "-m", "pytest", "-q", "tests/ops/probes/checks.py", cwd=tmp_path, env=environment)


@pytest.mark.parametrize(
    ("part", "position", "changes", "message"),
    [
        ("inputs", 0, {"variadic": True}, "segments must come after data"),
        ("inputs", 0, {"since_version": 2, "optional": True}, "segments must come after data"),
        ("outputs", 1, {"since_version": 2, "optional": False}, "presence_mask .* must be optional"),
        ("attributes", 0, {"since_version": 2, "required": True}, "max_length .* must be optional"),
    ],
)
def test_a_signature_may_not_break_earlier_nodes(part, position, changes, message):
    signature = SIGNATURES["PackSegments"]
    specs = list(getattr(signature, part))
    specs[position] = replace(specs[position], **changes)
    with pytest.raises(ValueError, match=message):
        replace(signature, **{part: tuple(specs)})
