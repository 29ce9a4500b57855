"""The demo and the recorded exports on the cuda backend."""

import numpy as np
import pytest
from click.testing import CliRunner

import onnx_segops as segops
from onnx_segops.cli import cli
from onnx_segops.runtime.cuda import CUDA_PROVIDER
from support import exports
from support.gpu import HAS_STAND_INS, by_route, needs_cuda_provider, needs_gpu, runs_standard_operators
from support.runners import options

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


def check_export(name, provider):
    s = segops.InferenceSession(segops.optimize(exports.load(name)), options(), [provider], backend="cuda")
    for check in ("small", "edge", "small"):
        if exports.EXPORTS[name]["checks"][check] != "match":  # The export itself is wrong there.
            continue
        feeds, expected = exports.recorded(name, check)
        for found, wanted in zip(s.run(None, feeds), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-4)


@by_route
@pytest.mark.parametrize("name", NAMES)
def test_an_optimized_export_gives_torchs_results(route, name):
    if route == CUDA_PROVIDER and HAS_STAND_INS:
        pytest.skip("the stand-ins run only our kernels")
    check_export(name, (route, {"use_tf32": 0} if route == CUDA_PROVIDER else {}))


@needs_cuda_provider
@runs_standard_operators
def test_a_recommender_as_a_graph():
    check_export("dlrm_dynamo", (CUDA_PROVIDER, {"use_tf32": 0, "enable_cuda_graph": 1}))


@runs_standard_operators
def test_the_demo():
    result = CliRunner().invoke(cli, ["demo"])
    assert result.exit_code == 0 and "cuda backends agree" in result.output, (result.output, result.exception)
