"""The cost of a call: each operator on 32 rows, against an Identity model on stock onnxruntime."""

from functools import partial
from typing import Any

import numpy as np

from onnx_segops import kernels, models
from onnx_segops.benchmarks import onnx_peers
from onnx_segops.benchmarks.harness import Bench, Contest, Workload

_ROWS = np.random.default_rng(0).standard_normal((32, 16), np.float32)
_LENGTHS = np.array([5, 11, 8, 8])
_IDS = np.arange(32) * 5 % 8

_INPUTS: dict[str, tuple[np.ndarray, ...]] = {
    "pack_segments": (_LENGTHS, _ROWS),
    "unpack_segments": (np.array([8, 3, 8, 5]), _ROWS.reshape(4, 8, 16)),
    "split_by_ref": (_ROWS,),
    "interpolate": (_ROWS.reshape(1, 1, 32, 16), np.array(2, np.float32)),
    "fetch": (_ROWS,),
    "merge_selected_rows": (_IDS, _ROWS),
    "segment_reduce": (_ROWS, _LENGTHS),
    "segment_softmax": (_ROWS, _LENGTHS),
    "segment_mat_mul": (_ROWS, _LENGTHS, np.stack([_ROWS[:16]] * 4)),
    "segment_ids": (_LENGTHS,),
    "embedding_bag": (_ROWS, _IDS, _LENGTHS),
    "scatter_reduce": (_ROWS, _IDS),
    "gather_scatter_reduce": (_ROWS, _IDS[::-1].copy(), _IDS),
    "scatter_softmax": (_ROWS, _IDS),
    "search_sorted": (np.sort(_ROWS[0]), _ROWS[:, 0].copy()),
}


def _contest(name: str, bench: Bench) -> Contest:
    model = getattr(models, name)()
    feeds = {value.name: array for value, array in zip(model.graph.input, _INPUTS[name], strict=True)}
    attrs: dict[str, Any] = {"num": 2} if name == "split_by_ref" else {}
    expected = getattr(kernels, name)(*_INPUTS[name], **attrs)
    identity = bench.stock(onnx_peers.identity(), {"X": _ROWS})
    return Contest(bench.ours(model, feeds), {"Identity": identity}, None, expected=expected)


def workloads() -> list[Workload]:
    return [Workload(f"{name}, 32 rows", 1 / 1.5, partial(_contest, name)) for name in _INPUTS]
