"""torch's CUDA tensors, as feeds and in onnx_segops.torch. These need a real GPU."""

import numpy as np
import pytest

import onnx_segops as segops
from onnx_segops import models
from onnx_segops.schemas import SIGNATURES
from tests.support.case import BFLOAT16
from tests.support.corpus import VALID
from tests.support.gpu import IS_EMULATED, by_route, needs_gpu, session_on

torch = pytest.importorskip("torch")
ops = pytest.importorskip("onnx_segops.torch")
tensors = pytest.importorskip("onnx_segops.torch.tensors")
pytestmark = [
    needs_gpu,
    pytest.mark.skipif(IS_EMULATED or not torch.cuda.is_available(), reason="needs torch on a GPU"),
]


def slowly_filled(value):
    """Zeros, until the current stream has been through a long wait."""
    x = torch.zeros(1000, 4, device="cuda")
    torch.cuda.synchronize()
    torch.cuda._sleep(200_000_000)
    return x.fill_(value)


def test_the_corpus_on_cuda_tensors():
    for case in VALID:
        inputs = [
            None if a is None else tensors.to_tensor(a.copy(), torch.device("cuda")) for a in case.inputs
        ]
        results = getattr(ops, SIGNATURES[case.op].function_name)(*inputs, **case.attrs)
        results = results if isinstance(results, tuple) else [results]
        assert all(result.is_cuda for result in results)
        case.check(
            [
                r.cpu().view(torch.int16).numpy().view(BFLOAT16)
                if r.dtype == torch.bfloat16
                else r.cpu().numpy()
                for r in results
            ]
        )


def test_no_tensor_goes_through_the_host():
    data, index = torch.ones(1000, 8, device="cuda"), torch.arange(1000, device="cuda") % 4
    torch.cuda.set_sync_debug_mode("error")  # torch then raises at any copy of its own to the host.
    try:
        result = ops.scatter_reduce(data.t().contiguous().t(), index, 4)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert result.tolist() == [[250] * 8] * 4


def test_an_operator_works_on_the_current_stream():
    lengths = torch.tensor([1000], device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        assert ops.segment_reduce(slowly_filled(2), lengths).tolist() == [[2000] * 4]


def test_bad_input_and_segments_on_the_cpu():
    data = torch.ones(3, device="cuda")
    with pytest.raises(segops.InvalidInputError, match="lengths that sum to 2, expected 3"):
        ops.segment_reduce(data, [1, 1])
    assert ops.segment_reduce(data, torch.tensor([1, 2])).tolist() == [1, 2]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: ops.gather_scatter_reduce(x, k, k.flip(0), 6, reduction="max"),
        lambda x, k: ops.embedding_bag(x, k.view(2, 3), reduction="mean"),
        lambda x, k: ops.scatter_softmax(x, k),
        lambda x, k: ops.pack_segments([2, 4], x)[0],
        lambda x, k: ops.interpolate(x[None, None], 1.5, mode="bilinear"),
    ],
)
def test_gradients_agree_with_the_cpus(function):
    x, k = torch.randn(6, 4, generator=torch.Generator().manual_seed(0)), torch.tensor([0, 2, 2, 5, 1, 0])
    gradients = []
    for device in ("cpu", "cuda"):
        leaf = x.to(device, copy=True).requires_grad_()
        function(leaf, k.to(device)).square().sum().backward()
        gradients.append(leaf.grad.cpu())
    torch.testing.assert_close(*gradients)


@by_route
@pytest.mark.parametrize("captures", [False, True])
def test_a_feed_that_another_stream_is_filling(route, captures):
    s = session_on(route, models.segment_reduce(), captures)
    for value in (1, 2, 3):
        with torch.cuda.stream(torch.cuda.Stream()):
            (y,) = s.run(None, {"data": slowly_filled(value), "segments": np.array([1000])})
        assert y.tolist() == [[1000 * value] * 4]


@by_route
@pytest.mark.parametrize("dtype", [np.dtype(bool), np.dtype(np.float16), BFLOAT16], ids=str)
def test_feeds_and_results_stay_on_the_gpu(route, dtype):
    s = session_on(route, models.fetch(row_shape=[], dtype=dtype))
    x = torch.tensor([1, 0, 1], device="cuda").to(getattr(torch, dtype.name))
    binding = s.io_binding()
    binding.bind_cpu_input("X", x)
    binding.bind_output("Y", "cuda", 0)
    s.run_with_iobinding(binding)
    y = torch.from_dlpack(binding.get_outputs()[0])
    assert y.is_cuda and y.tolist() == s.run(None, {"X": x})[0].tolist() == [1, 0, 1]
