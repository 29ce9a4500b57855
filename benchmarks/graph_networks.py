"""The graph networks of the whole-model suite, and their graphs. Needs torch and PyTorch Geometric."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch_geometric.nn as geometric
from torch import Tensor, nn

# Each input's name, contents and the names of its dynamic axes.
Inputs = dict[str, tuple[np.ndarray, dict[int, str]]]
BOTH = ("dynamo", "legacy")
_POOLED_GRAPHS = 500


@dataclass(frozen=True)
class Network:
    """``repeats`` layers with a ReLU between them, and then perhaps a ``pool`` over the graphs of a batch."""

    name: str
    layer: Callable[[], nn.Module]
    width: int
    edge_width: int = 0
    repeats: int = 1
    pool: Callable[[Tensor, Tensor], Tensor] | None = None
    exporters: tuple[str, ...] = ("dynamo",)

    def build(self) -> nn.Module:
        return _Stack([self.layer() for _ in range(self.repeats)], self.pool)

    def inputs(self, share: float, graph: str = "random") -> Inputs:
        """For that share of 50,000 nodes, and at least 20."""
        nodes, rng = max(20, round(50_000 * share)), np.random.default_rng(0)
        edges = GRAPHS[graph](rng, nodes)
        inputs: Inputs = {"x": (rng.standard_normal((nodes, self.width), np.float32), {0: "nodes"})}
        inputs["edges"] = edges, {1: "edges"}
        if self.edge_width:
            inputs["attr"] = rng.standard_normal((edges.shape[1], self.edge_width), np.float32), {0: "edges"}
        if self.pool:
            inputs["batch"] = np.arange(nodes) * min(nodes // 20, _POOLED_GRAPHS) // nodes, {0: "nodes"}
        return inputs


class _Stack(nn.Module):
    def __init__(self, layers: list[nn.Module], pool: Callable[[Tensor, Tensor], Tensor] | None) -> None:
        super().__init__()
        self.layers, self.pool = nn.ModuleList(layers), pool

    def forward(self, x: Tensor, *others: Tensor) -> Tensor:
        for k, layer in enumerate(self.layers):
            x = layer(x.relu() if k else x, *(others[:-1] if self.pool else others))
        return self.pool(x, others[-1]) if self.pool else x


def _zipf(rng: np.random.Generator, nodes: int) -> np.ndarray:
    targets = rng.permutation(nodes)[rng.zipf(1.2, 10 * nodes) % nodes]
    return np.stack([rng.integers(nodes, size=10 * nodes), targets])


def _molecules(rng: np.random.Generator, nodes: int) -> np.ndarray:
    """Trees of 25 atoms, each with two rings, and every bond in both directions."""
    atoms = np.arange(nodes)
    bonds = [(atoms, atoms - rng.integers(1, np.clip(atoms % 25, 1, 3) + 1))]
    bonds = [(a[a % 25 > 0], b[a % 25 > 0]) for a, b in bonds] + [(a := atoms[atoms % 25 % 12 == 11], a - 5)]
    pairs = np.concatenate([np.stack(pair) for pair in bonds], axis=1)
    both = np.concatenate([pairs, pairs[::-1]], axis=1)
    return np.ascontiguousarray(both[:, np.argsort(both[0], kind="stable")])


GRAPHS: dict[str, Callable[[np.random.Generator, int], np.ndarray]] = {
    "random": lambda rng, nodes: rng.integers(nodes, size=(2, 10 * nodes)),
    "zipf": _zipf,
    "molecules": _molecules,
}


def _mlp(*widths: int) -> nn.Module:
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def _pna() -> nn.Module:
    degrees = torch.from_numpy(np.bincount(np.random.default_rng(0).poisson(10, 1000)))
    return geometric.PNAConv(32, 32, ["mean", "min", "max", "std"], ["identity", "amplification"], degrees)


_GAT = partial(geometric.GATConv, 64, 8, heads=8)
_ADD_POOL = partial(geometric.global_add_pool, size=_POOLED_GRAPHS)

# An exporter is left out where it fails or is wrong: dynamo cannot add GAT's self loops, and the legacy one
# has no maximum and freezes the number of pooled graphs.
STANDARD = [
    Network("GCN", partial(geometric.GCNConv, 64, 64), 64, repeats=2, exporters=BOTH),
    Network("GraphSAGE", partial(geometric.SAGEConv, 64, 64), 64, repeats=2, exporters=BOTH),
    Network("GAT, no self loops", partial(_GAT, add_self_loops=False), 64, repeats=2, exporters=BOTH),
    Network("GATv2", partial(geometric.GATv2Conv, 24, 24, heads=3, concat=False), 24, repeats=2),
    Network("Transformer", partial(geometric.TransformerConv, 32, 8, heads=4, edge_dim=6), 32, 6),
    Network("EdgeConv", lambda: geometric.EdgeConv(_mlp(32, 48, 32)), 16),
    Network("PNA", _pna, 32),
    Network("GINE", lambda: geometric.GINEConv(_mlp(32, 32, 32), edge_dim=4), 32, 4, pool=_ADD_POOL),
    Network("SGC", partial(geometric.SGConv, 48, 16, K=3), 48),
    Network("GEN", partial(geometric.GENConv, 16, 16), 16),
]
OTHERS = [
    Network(
        "GIN", lambda: geometric.GINConv(_mlp(64, 64, 64)), 64, repeats=2, pool=geometric.global_mean_pool
    ),
    Network("GAT", _GAT, 64, repeats=2, exporters=("legacy",)),
    Network("ResGatedGraphConv", partial(geometric.ResGatedGraphConv, 32, 32), 32),
    Network("CGConv", partial(geometric.CGConv, 32, 8), 32, 8),
    Network("FeaStConv", partial(geometric.FeaStConv, 32, 16, heads=4), 32),
    Network("NNConv", lambda: geometric.NNConv(8, 8, _mlp(4, 16, 64)), 8, 4),
    Network("ChebConv", partial(geometric.ChebConv, 32, 32, 3), 32),
]
