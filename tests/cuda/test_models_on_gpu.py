"""The demo and the recorded exports on the cuda backend."""

import contextlib
import copy
import importlib

import numpy as np
import onnxruntime as ort
import pytest
from click.testing import CliRunner

import onnx_segops as segops
from onnx_segops.cli import cli
from onnx_segops.runtime.backends.cuda.providers import CUDA_PROVIDER
from tests.support import exports
from tests.support.gpu import (
    HAS_STAND_INS,
    IS_EMULATED,
    RUNTIME_VERSION,
    by_route,
    counting,
    needs_cuda_provider,
    needs_gpu,
    runs_standard_operators,
)
from tests.support.runners import options

pytestmark = needs_gpu

NAMES = [
    "gcn_dynamo",
    "gcn_legacy",
    "dlrm_dynamo",
    "dlrm_legacy",
    "sage_dynamo",
    "gat_legacy",
    "gin_meanpool_dynamo",
]


def open_session(model, settings, providers=None, backend="cuda"):
    """The stand-ins compute no standard operator, so onnxruntime is told to leave those on the CPU."""
    if HAS_STAND_INS and backend == "cuda":
        if RUNTIME_VERSION < (1, 30):
            pytest.skip("needs onnxruntime's placement of single nodes")
        model = copy.deepcopy(model)
        for node in model.graph.node:
            node.metadata_props.add(
                key="layer_ann", value="ours" if node.domain == "ai.segops" else "standard"
            )
        settings.add_session_config_entry("session.layer_assignment_settings", "gpu(ours); cpu(standard)")
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return segops.InferenceSession(model, settings, providers, backend=backend)


def check_export(name, provider):
    s = open_session(segops.optimize(exports.load(name)), options(), [provider])
    for check in ("small", "edge", "small"):
        if exports.EXPORTS[name]["checks"][check] != "match":  # The export itself is wrong there.
            continue
        feeds, expected = exports.recorded(name, check)
        for found, wanted in zip(s.run(None, feeds), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)


@by_route
@pytest.mark.parametrize("name", NAMES)
def test_an_optimized_export_gives_torchs_results(route, name):
    with counting() if IS_EMULATED else contextlib.nullcontext() as counts:
        check_export(name, (route, {"use_tf32": 0} if route == CUDA_PROVIDER else {}))
    assert counts is None or counts.launches > 0


@needs_cuda_provider
@runs_standard_operators
def test_a_recommender_as_a_graph():
    check_export("dlrm_dynamo", (CUDA_PROVIDER, {"use_tf32": 0, "enable_cuda_graph": 1}))


def test_the_demo(monkeypatch):
    if HAS_STAND_INS:
        monkeypatch.setattr(
            importlib.import_module("onnx_segops.cli.commands.demo"), "InferenceSession", open_session
        )
    result = CliRunner().invoke(cli, ["demo"])
    assert result.exit_code == 0 and "cuda backends agree" in result.output, (result.output, result.exception)
