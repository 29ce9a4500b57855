"""Our declarations of onnxruntime's ABI, against its own headers."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.skipif("ONNXRUNTIME_ROOT" not in os.environ, reason="needs onnxruntime-cpp 1.24")


def compile_check(*first_includes):
    headers = next(Path(os.environ["ONNXRUNTIME_ROOT"], "include").rglob("onnxruntime_c_api.h")).parent
    includes = [f"-I{path}" for path in (*first_includes, ROOT / "native", ROOT, headers)]
    command = ["c++", "-std=c++17", "-fsyntax-only", *includes, ROOT / "tests/runtime/abi_check.cc"]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_declarations_match():
    result = compile_check()
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("X(93,", "X(94,"), ("Value*, void**", "Value*, char**"), ("unused[4]", "unused[3]"), ("= -2", "= -1")],
)
def test_a_wrong_declaration_is_caught(tmp_path, right, wrong):
    shutil.copytree(ROOT / "native/ort", tmp_path / "ort")
    header = tmp_path / "ort/abi.h"
    header.write_text(header.read_text().replace(right, wrong))
    assert "static assertion failed" in compile_check(tmp_path).stderr
