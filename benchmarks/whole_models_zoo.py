"""The torch models of the whole-model suite, and their inputs. Needs torch and PyTorch Geometric."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from onnx_segops.benchmarks.graph_networks import BOTH, OTHERS, STANDARD, Inputs, Network

WIDTH = 64


@dataclass(frozen=True)
class Model:
    """``target`` is how many times faster than torch it should be, and ``memory`` a limit in MB.

    ``inputs`` takes the share of the full batch; 0 gives a batch of one. ``is_standard`` marks the ten
    networks of the geometric mean.
    """

    name: str
    build: Callable[[], nn.Module]
    inputs: Callable[[float], Inputs]
    target: float
    memory: int | None = None
    exporters: tuple[str, ...] = BOTH
    is_standard: bool = False


class _Dlrm(nn.Module):
    def __init__(self, rows: int) -> None:
        super().__init__()
        self.bottom = nn.Sequential(nn.Linear(13, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH))
        self.bags = nn.ModuleList(nn.EmbeddingBag(rows, WIDTH, mode=m) for m in ("sum", "mean", "max", "sum"))
        self.top = nn.Sequential(nn.Linear(WIDTH + 25, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 1))

    def forward(self, dense: Tensor, *sparse: Tensor) -> Tensor:
        bottom = self.bottom(dense)
        pooled = [bag(*sparse[2 * k : 2 * k + (3 if k == 3 else 2)]) for k, bag in enumerate(self.bags)]
        features = torch.stack([bottom, *pooled], 1)
        return self.top(torch.cat([bottom, (features @ features.transpose(1, 2)).reshape(-1, 25)], 1))


class _LengthsSum(nn.Module):
    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        ids = torch.arange(lengths.shape[0]).repeat_interleave(lengths)
        return x.new_zeros(lengths.shape[0], WIDTH).index_add(0, ids, x)


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _lengths(share: float, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).integers(1, 80, max(1, round(2048 * share)))


def _bag_inputs(rows: int, weighted: bool, share: float, k: int = 0) -> Inputs:
    lengths = _lengths(share, k)
    inputs = {
        f"ids{k}": (np.random.default_rng(k).integers(rows, size=lengths.sum()), {0: f"entries{k}"}),
        f"offsets{k}": (np.cumsum(lengths) - lengths, {0: "batch"}),
    }
    return inputs | {"weights": (_normal(lengths.sum()), {0: f"entries{k}"})} if weighted else inputs


def _dlrm_inputs(rows: int, share: float) -> Inputs:
    inputs = {"dense": (_normal(len(_lengths(share)), 13), {0: "batch"})}
    for k in range(4):
        inputs |= _bag_inputs(rows, k == 3, share, k)
    return inputs


def _ragged_inputs(share: float) -> Inputs:
    lengths = _lengths(share)
    return {"x": (_normal(lengths.sum(), WIDTH), {0: "rows"}), "lengths": (lengths, {0: "batch"})}


def model_of(network: Network) -> Model:
    is_standard = network in STANDARD
    target = 2 if is_standard else 1.5
    return Model(network.name, network.build, network.inputs, target, 200, network.exporters, is_standard)


def models(rows: int = 100_000) -> list[Model]:
    """``rows`` is the height of each table. The legacy exporter turns index_add into an overwrite."""

    def bag(name: str, mode: str, weighted: bool = False) -> Model:
        build = partial(nn.EmbeddingBag, rows, WIDTH, mode=mode)
        return Model(f"EmbeddingBag {name}", build, partial(_bag_inputs, rows, weighted), 1 / 1.3)

    return [
        bag("sum", "sum"),
        bag("mean", "mean"),
        bag("weighted", "sum", weighted=True),
        Model("DLRM", partial(_Dlrm, rows), partial(_dlrm_inputs, rows), 2),
        *map(model_of, (*STANDARD, *OTHERS)),
        Model("repeat_interleave + index_add", _LengthsSum, _ragged_inputs, 1, None, ("dynamo",)),
    ]
