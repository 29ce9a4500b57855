"""Exports of torch_scatter's functions, against the results that the library itself gave."""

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


class StandIn(types.ModuleType):
    """Has the library's names, and computes nothing: an export must not need its kernels."""

    def __init__(self):
        super().__init__("torch_scatter")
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


def test_the_functions_that_are_written_in_python():
    check(scatter_calls.composites, pytest.importorskip("torch_scatter"))


def test_a_maximum_without_its_rows_fuses_with_the_gather(library):
    def forward(x, edges):
        return library.scatter_max(x[edges[0]], edges[1], 0, None, x.shape[0])[0]

    example = torch.randn(4, 3), torch.tensor([[0, 1, 2], [1, 1, 3]])
    counts = count_ops(st.export(Function(forward), example, verbose=False).model_proto)
    assert [op for op in counts if op.startswith("segops.")] == ["segops.GatherScatterReduce"]
