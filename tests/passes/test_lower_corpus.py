"""Every valid case, lowered and portable, on onnxruntime without our library."""

import onnx
import pytest

import onnx_segops as segops
from onnx_segops.graph.graphs import model_nodes
from onnx_segops.schemas import SIGNATURES
from tests.support.corpus import VALID
from tests.support.random_cases import MAKERS, random_case
from tests.support.stock import run_stock


@pytest.mark.parametrize("case", VALID, ids=str)
def test_lowered_case(case):
    lowered = segops.lower(case.model())
    assert (
        {node.domain for node in model_nodes(lowered)}
        == {opset.domain for opset in lowered.opset_import}
        == {""}
    )
    case.check(run_stock(lowered, case.feeds))


@pytest.mark.parametrize("case", VALID, ids=str)
@pytest.mark.slow
def test_portable_case(case):
    typed = onnx.shape_inference.infer_shapes(case.model("symbolic"))
    portable = segops.make_portable(typed)
    segops.check_model(portable)
    case.check(run_stock(portable, case.feeds))


def test_every_operator_has_random_calls():
    assert {random_case(maker, 0).op for maker in MAKERS} == set(SIGNATURES)


@pytest.mark.parametrize("maker", MAKERS, ids=lambda maker: maker.__name__)
@pytest.mark.slow
def test_lowered_random_calls(maker):
    for seed in range(24):
        case = random_case(maker, seed)
        case.check(run_stock(segops.lower(case.model(("none", "symbolic", "static")[seed % 3])), case.feeds))
