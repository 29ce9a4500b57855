"""Whole models on a GPU, against eager torch and torch.compile."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import numpy_helper

from onnx_segops import models
from onnx_segops.benchmarks import whole_models
from onnx_segops.benchmarks.gpu_harness import GpuBench
from onnx_segops.benchmarks.harness import Call
from onnx_segops.benchmarks.timing import median_times
from onnx_segops.passes.optimize import optimize

HEADER = f"{'model, in ms':26}{'ours':>9}{'as graph':>10}{'eager':>9}{'compiled':>10}{'vs faster':>11}"
_TABLES, _BATCH, _IDS_A_BAG = 26, 32, 20


def _measure(
    name: str, ours: Callable[..., Call], eager: Call, compiled: Call | None, bench: GpuBench
) -> tuple[str, float, float]:
    """A row of the table, our better time, and how many times faster than torch's better that is."""
    calls = {"ours": ours(), "eager": bench.finished(eager)}
    if compiled is not None:
        calls["compiled"] = bench.finished(compiled)
    try:
        calls["graph"] = ours(captures=True)
    except Exception as error:  # onnxruntime refuses in several ways.
        print(f"{name} cannot be captured: {str(error)[-200:]}")
    for kind, call in calls.items():
        for _ in range(3):
            bench.compare(f"{name}: {kind}", call(), calls["eager"](), 1e-4)
    times = median_times(calls, 3 * bench.seconds)
    best = min(times["ours"], times.get("graph", np.inf))
    peer = min(times["eager"], times.get("compiled", np.inf))
    cells = (
        f"{times[kind] * 1e3:{width}.3f}" if kind in times else f"{'-':>{width}}"
        for kind, width in (("ours", 9), ("graph", 10), ("eager", 9), ("compiled", 10))
    )
    return f"{name:26}{''.join(cells)}{peer / best:10.2f}×", best, peer / best


def _graph_network(export: whole_models.Export, bench: GpuBench, size: float) -> str:
    torch = bench.torch
    torch.manual_seed(0)
    module = export.model.build().eval()
    model = optimize(whole_models.to_onnx(torch, module, export))
    feeds = {name: array for name, (array, _) in export.model.inputs(size).items()}
    tensors = list(map(bench.tensor, feeds.values()))
    module.to(bench.device)

    def on_tensors(function: Any) -> Call:
        return functools.partial(torch.no_grad()(function), *tensors)

    torch.compiler.reset()  # The models share a class, and the second would be compiled for any size.
    compiled = on_tensors(torch.compile(module)) if bench.device == "cuda" else None
    ours = functools.partial(bench.ours, model, feeds)
    row, _, ratio = _measure(export.model.name, ours, on_tensors(module), compiled, bench)
    return row + "  MISSED" * (ratio < 1.5)


def _recommender(bench: GpuBench, size: float) -> str:
    torch, rng, height = bench.torch, np.random.default_rng(0), max(10, round(100_000 * size))
    model = models.dlrm(tables=_TABLES, height=height, width=64)
    feeds: dict[str, np.ndarray] = {"dense": rng.standard_normal((_BATCH, 13), np.float32)}
    for k in range(_TABLES):
        feeds[f"ids_{k}"] = rng.integers(height, size=_BATCH * _IDS_A_BAG)
        feeds[f"lengths_{k}"] = np.full(_BATCH, _IDS_A_BAG)
    arrays = feeds | {t.name: numpy_helper.to_array(t).copy() for t in model.graph.initializer}
    given = {name: bench.tensor(array) for name, array in arrays.items()}
    starts = bench.tensor(_IDS_A_BAG * np.arange(_BATCH))

    def linear(name: str, x: Any) -> Any:
        return torch.addmm(given[f"{name}_bias"], x, given[f"{name}_weight"])

    def eager() -> Any:
        features = [bottom := linear("bottom", given["dense"]).relu()]
        for k in range(_TABLES):
            bags = given[f"ids_{k}"], given[f"table_{k}"], starts
            features.append(torch.nn.functional.embedding_bag(*bags, mode="mean" if k % 2 else "sum"))
        stacked = torch.stack(features, 1)
        products = (stacked @ stacked.transpose(1, 2)).flatten(1)
        return linear("head", linear("top", torch.cat([bottom, products], 1)).relu()).sigmoid()

    ours = functools.partial(bench.ours, optimize(model), feeds)
    row, seconds, _ = _measure(f"DLRM, {_TABLES} tables", ours, eager, None, bench)
    return row + "  MISSED" * (seconds >= 2e-4)


def rows(bench: GpuBench, size: float) -> dict[str, Callable[[], str]]:
    exports = whole_models.exports(bench, size)
    networks = (export for export in exports if export.model.is_standard and export.exporter == "dynamo")
    return {"DLRM": functools.partial(_recommender, bench, size)} | {
        export.model.name: functools.partial(_graph_network, export, bench, size) for export in networks
    }
