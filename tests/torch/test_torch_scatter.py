"""Exports of torch_scatter's functions, against the results that the library itself gave."""

import functools
import importlib.util
import sys
import types

import numpy as np
import pytest
import torch

import onnx_segops.torch as st
from tests.support.corpus import DATA
from tests.support.runners import BACKENDS, session
from tests.torch import scatter_calls
from tests.torch.exporting import Function, count_ops

pytestmark = pytest.mark.slow


def absent(*args, **kwargs):
    raise NotImplementedError("torch_scatter's kernels are not installed")


@functools.cache
def declare_operators():
    """Composite ones, as the library's are. torch lists and inspects all of those during an export."""
    library = torch.library.Library("torch_scatter", "FRAGMENT")
    names = ["scatter_mul", "scatter_min", "scatter_max", "gather_coo", "gather_csr"]
    names += [f"segment_{how}_{kind}" for how in ("sum", "mean", "min", "max") for kind in ("coo", "csr")]
    for name in names:
        library.define(f"{name}(Tensor src, Tensor index) -> Tensor")
        library.impl(name, absent, "CompositeImplicitAutograd")
    return library


class StandIn(types.ModuleType):
    """Has the library's names, and computes nothing: an export must not need its kernels."""

    def __init__(self):
        super().__init__("torch_scatter")
        declare_operators()
        for name in ("sum", "mean", "softmax", "log_softmax", "logsumexp", "std"):
            setattr(self, f"scatter_{name}", lambda *args, **kwargs: NotImplemented)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(torch.ops.torch_scatter, name)


@pytest.fixture
def library(monkeypatch):
    if importlib.util.find_spec("torch_scatter") is None:
        monkeypatch.setitem(sys.modules, "torch_scatter", StandIn())
    return importlib.import_module("torch_scatter")


def check(calls, library):
    names = []

    def forward(*inputs):
        results = scatter_calls.named(calls(library, *inputs))
        names[:] = results
        return tuple(results.values())

    shapes = ((({1: torch.export.Dim.DYNAMIC},) * 5),)
    example = scatter_calls.BATCHES[0]
    model = st.export(Function(forward), example, dynamic_shapes=shapes, verbose=False).model_proto
    recorded = np.load(DATA / "torch_scatter.npz")
    for backend in BACKENDS:
        running = session(model, backend)
        for k, batch in enumerate(scatter_calls.BATCHES):
            feeds = {value.name: x.numpy() for value, x in zip(running.get_inputs(), batch, strict=True)}
            for name, found in zip(names, running.run(None, feeds), strict=True):
                expected = recorded[label := f"{k}: {name}"]
                np.testing.assert_allclose(found, expected, 1e-5, 1e-6, err_msg=label, strict=True)
    return count_ops(model)


def test_the_operators(library):
    counts = check(scatter_calls.operators, library)
    assert counts["segops.SegmentReduce"] == 3 and counts["segops.ScatterSoftmax"] == 1


@pytest.mark.exhaustive
def test_the_functions_that_are_written_in_python():
    check(scatter_calls.composites, pytest.importorskip("torch_scatter"))


def test_an_extremes_gradient_goes_to_its_first_row(library):
    def forward(x, index, offsets):
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            peaks = library.scatter_max(x, index, 0, None, None)[0]
            lows = library.segment_min_csr(x, offsets, None)[0]
            return torch.autograd.grad(peaks.sum() + 10 * lows.sum(), x)[0]

    T = torch.tensor
    program = st.export(Function(forward), (torch.randn(3), T([0, 1, 1]), T([0, 2, 3])), verbose=False)
    assert program(torch.ones(4), T([0, 0, 2, 2]), T([1, 1, 4]))[0].tolist() == [1, 10, 1, 0]


def test_a_maximum_without_its_rows_fuses_with_the_gather(library):
    def forward(x, edges):
        return library.scatter_max(x[edges[0]], edges[1], 0, None, x.shape[0])[0]

    example = torch.randn(4, 3), torch.tensor([[0, 1, 2], [1, 1, 3]])
    counts = count_ops(st.export(Function(forward), example, verbose=False).model_proto)
    assert [op for op in counts if op.startswith("segops.")] == ["segops.GatherScatterReduce"]
