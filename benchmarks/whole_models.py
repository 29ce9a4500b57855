"""Exports whole models, and times them before and after ``optimize`` and in torch, eager and compiled."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import io
import logging
import math
import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from onnx_segops.benchmarks.harness import Bench, Call, compare
from onnx_segops.benchmarks.timing import median_times
from onnx_segops.benchmarks.whole_models_alone import run_alone
from onnx_segops.passes.optimize import optimize

if TYPE_CHECKING:
    from onnx_segops.benchmarks.graph_networks import Inputs
    from onnx_segops.benchmarks.whole_models_zoo import Model

_EXAMPLE_SHARE = 0.005


@dataclass(frozen=True)
class Export:
    model: Model
    exporter: str

    @property
    def name(self) -> str:
        return f"{self.model.name} ({self.exporter})"


@dataclass(frozen=True)
class ModelResult:
    """Times are in seconds and memory in MB. ``single_speedup`` is against stock onnxruntime at batch 1."""

    name: str
    target: float
    memory_target: int | None
    before: float
    after: float
    eager: float
    memory_before: float | None
    memory_after: float | None
    memory_repeated: float | None
    single_speedup: float
    compiled: float = math.inf
    is_standard: bool = False

    @property
    def peer(self) -> float:
        return min(self.eager, self.compiled)

    @property
    def ratio(self) -> float:
        return self.peer / self.after

    @property
    def misses(self) -> list[str]:
        too_large = self.memory_target is not None and (self.memory_repeated or 0) >= self.memory_target
        checks = {"speed": self.ratio < self.target, "memory": too_large, "batch 1": self.single_speedup < 1}
        return [name for name, missed in checks.items() if missed]


def exports(bench: Bench, size: float) -> list[Export]:
    if bench.torch is None or importlib.util.find_spec("torch_geometric") is None:
        raise RuntimeError("the whole models need torch and torch-geometric: install onnx-segops[bench]")
    with warnings.catch_warnings(action="ignore"):
        from onnx_segops.benchmarks.whole_models_zoo import models
    return [Export(model, name) for model in models(round(100_000 * size)) for name in model.exporters]


def measure(export: Export, bench: Bench, size: float) -> ModelResult:
    torch, model = bench.torch, export.model
    torch.manual_seed(0)
    module = model.build().eval()
    before = to_onnx(torch, module, export)
    after = optimize(before)
    feeds, single = feeds_of(model.inputs(size)), feeds_of(model.inputs(0))
    times = against_torch(export.name, module, after, feeds, bench)
    singles = median_times(
        {"before": bench.stock(before, single), "after": bench.ours(after, single)}, bench.seconds / 4
    )
    stock, ours = (run_alone(proto, feeds, bench.threads) for proto in (before, after))
    return ModelResult(
        export.name,
        model.target,
        model.memory,
        stock.seconds,
        times["after"],
        times["eager"],
        stock.megabytes,
        ours.megabytes,
        ours.megabytes_repeated,
        singles["before"] / singles["after"],
        times["compiled"],
        model.is_standard and export.exporter == "dynamo",
    )


def feeds_of(inputs: Inputs) -> dict[str, np.ndarray]:
    return {name: array for name, (array, _) in inputs.items()}


def against_torch(
    name: str, module: Any, model: onnx.ModelProto, feeds: Mapping[str, np.ndarray], bench: Bench
) -> dict[str, float]:
    """The seconds ``after`` optimizing, in ``eager`` torch, and ``compiled`` for these very shapes."""
    torch, calls = bench.torch, dict[str, Call](after=bench.ours(model, feeds))
    torch.compiler.reset()
    with warnings.catch_warnings(action="ignore"):
        for peer, function in (("eager", module), ("compiled", torch.compile(module))):
            calls[peer] = functools.partial(torch.no_grad()(function), *map(torch.from_numpy, feeds.values()))
            # torch adds in float32, which drifts over the 100,000 edges of a hub.
            compare(f"{name}: {peer} torch", calls["after"]()[0], calls[peer]().numpy(), 1e-3)
        return median_times(calls, 2 * bench.seconds, least_rounds=5)


def to_onnx(torch: Any, module: Any, export: Export) -> onnx.ModelProto:
    inputs = export.model.inputs(_EXAMPLE_SHARE)
    arguments = tuple(torch.from_numpy(np.ascontiguousarray(array)) for array, _ in inputs.values())
    axes = {name: named for name, (_, named) in inputs.items()}
    if export.exporter == "legacy":
        options = {"dynamo": False, "opset_version": 18, "dynamic_axes": axes}
    else:
        shapes = torch.export.ShapesCollection()
        for tensor, named in zip(arguments, axes.values(), strict=True):
            shapes[tensor] = dict.fromkeys(named, torch.export.Dim.DYNAMIC)
        options = {"dynamic_shapes": shapes.dynamic_shapes(module, arguments), "external_data": False}
    with contextlib.ExitStack() as quiet, tempfile.TemporaryDirectory() as folder:
        quiet.enter_context(warnings.catch_warnings(action="ignore"))
        quiet.enter_context(contextlib.redirect_stdout(io.StringIO()))
        quiet.enter_context(contextlib.redirect_stderr(io.StringIO()))
        quiet.callback(logging.disable, logging.NOTSET)
        logging.disable(logging.WARNING)
        torch.onnx.export(module, arguments, Path(folder, "model.onnx"), input_names=list(inputs), **options)
        return onnx.load(Path(folder, "model.onnx"))
