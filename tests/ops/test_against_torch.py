"""The reductions against torch, wherever it defines the same thing."""

import numpy as np
import pytest
import torch

from tests.support.case import Case
from tests.support.runners import BACKENDS, run_session

pytestmark = [pytest.mark.parametrize("backend", BACKENDS), pytest.mark.parametrize("seed", range(6))]
TORCH_NAMES = {"sum": "sum", "mean": "mean", "max": "amax", "min": "amin", "prod": "prod"}
t = torch.from_numpy


def agree(backend, op, inputs, expected, **attrs):
    case = Case("torch", op, inputs, attrs, [expected.numpy()], tolerance=(1e-4, 1e-5))
    case.check(run_session(case, backend))


def ragged(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.integers(0, 9, 30)
    return rng, lengths, rng.standard_normal((lengths.sum(), [1, 7, 8, 20, 64, 130][seed]), np.float32)


def test_embedding_bag(backend, seed):
    rng, lengths, table = ragged(seed)
    ids, starts = rng.integers(12, size=len(table)), np.cumsum(lengths) - lengths
    weights = rng.standard_normal(len(ids), np.float32)
    for mode, given in [("sum", None), ("sum", weights), ("mean", None), ("max", None)]:
        for padding in ({}, {"padding_idx": 3}):
            extra = {} if given is None else {"per_sample_weights": t(given)}
            expected = torch.nn.functional.embedding_bag(
                t(ids), t(table), t(starts), mode=mode, **extra, **padding
            )
            agree(
                backend,
                "EmbeddingBag",
                [table, ids, starts, given],
                expected,
                reduction=mode,
                encoding="starts",
                **padding,
            )


def test_scatter_reduce(backend, seed):
    rng, _, data = ragged(seed)
    index, source = rng.integers(50, size=len(data)), rng.integers(len(data), size=len(data))
    initial, expanded = (
        rng.standard_normal((50, data.shape[1]), np.float32),
        t(index)[:, None].expand(data.shape),
    )
    for reduction, name in TORCH_NAMES.items():
        for include in (0, 1):
            attrs = {"reduction": reduction, "include_initial": include}
            for op, rows, inputs in [
                ("ScatterReduce", data, [data]),
                ("GatherScatterReduce", data[source], [data, source]),
            ]:
                expected = t(initial).scatter_reduce(0, expanded, t(rows), name, include_self=bool(include))
                agree(backend, op, [*inputs, index, None, initial], expected, **attrs)


def test_segments(backend, seed):
    _, lengths, data = ragged(seed)
    for reduction, empty in {"sum": 0, "prod": 1, "max": -np.inf, "min": np.inf, "mean": np.nan}.items():
        expected = torch.segment_reduce(t(data), reduction, lengths=t(lengths))
        agree(
            backend,
            "SegmentReduce",
            [data, lengths, np.array(empty, np.float32)],
            expected,
            reduction=reduction,
        )
    ids = torch.repeat_interleave(t(lengths))
    agree(backend, "SegmentIds", [lengths], ids)
    expected = torch.cat([part.softmax(0) for part in t(data).split(lengths.tolist())])
    agree(backend, "SegmentSoftmax", [data, lengths], expected)
    order = np.random.default_rng(seed).permutation(len(data))
    agree(backend, "ScatterSoftmax", [data[order], ids.numpy()[order]], expected[order])
