"""Every way to run a case."""

import functools
import os
import subprocess
import sys
import unittest
from pathlib import Path

import onnxruntime as ort

import onnx_segops as segops
from onnx_segops.runtime.backends.choice import why_unavailable
from onnx_segops.runtime.library import load_library
from onnx_segops.schemas import SIGNATURES

INSTRUCTION_SETS = load_library().instruction_sets
HAS_CUDA = why_unavailable("cuda") is None
HAS_PYTHON = sys.version_info < (3, 14) or why_unavailable("python") is None
HOST_BACKENDS = [*["python"] * HAS_PYTHON, "cpu"]
BACKENDS = [*HOST_BACKENDS, *["cuda"] * HAS_CUDA]


def require(backend):
    if backend == "python" and not HAS_PYTHON:
        raise unittest.SkipTest(why_unavailable("python"))


def options(threads=1, **entries):
    """Quiet options, with ``segops.*`` config entries."""
    result = ort.SessionOptions()
    result.intra_op_num_threads = threads
    result.log_severity_level = 4
    result.add_session_config_entry("session.intra_op.allow_spinning", "0")
    for key, value in entries.items():
        result.add_session_config_entry(f"segops.{key}", str(value))
    return result


def session(model, backend="cpu", threads=1, **entries):
    require(backend)
    return segops.InferenceSession(model, options(threads, **entries), backend=backend)


def stock_session(model, threads=1, **entries):
    """onnxruntime's own session with the library, where nothing is checked in Python first."""
    settings = options(threads, **entries)
    settings.register_custom_ops_library(segops.get_library_path())
    return ort.InferenceSession(
        model.SerializeToString(), settings, ["CPUExecutionProvider"], enable_fallback=0
    )


def python(code, **environment):
    """Runs code in a process of its own."""
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[2])]))
    environment = os.environ | {"PYTHONPATH": path} | environment
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)


def run_numpy(case):
    function = getattr(segops.kernels, SIGNATURES[case.op].function_name)
    results = function(*case.inputs, **case.attrs, **case.flags)
    return list(results) if isinstance(results, tuple) else [results]


def run_reference(case):
    return segops.ReferenceEvaluator(case.model()).run(None, case.feeds)


def run_session(case, backend="cpu", threads=1, **entries):
    require(backend)
    settings = options(threads, **entries)
    if case.op == "SplitByRef":  # Saving the graph keeps the split in it, for the kernel to do.
        settings.optimized_model_filepath = "/dev/null"
    return segops.InferenceSession(case.model(), settings, backend=backend).run(None, case.feeds)


RUNNERS = {
    "reference": run_reference,
    "python": functools.partial(run_session, backend="python"),
    **{name: functools.partial(run_session, instruction_set=name) for name in INSTRUCTION_SETS},
    **({"cuda": functools.partial(run_session, backend="cuda")} if HAS_CUDA else {}),
}
