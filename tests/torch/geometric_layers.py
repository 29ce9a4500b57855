"""How to make and to call each of PyTorch Geometric's layers, and the graphs to try them on."""

import inspect

import torch
import torch_geometric.nn as gnn
from torch import nn
from torch_geometric import utils
from torch_geometric.data import Batch

WIDTH, EDGE_WIDTH, TYPES = 4, 3, 3
# The nodes in each graph of a batch, and the edges of all. The first is the example.
BATCHES = [([3, 4, 2], 17), ([5, 0, 1, 9, 2], 40), ([2, 3], 0), ([1], 1), ([4, 3], 1)]
METADATA = ["a", "b"], [("a", "to", "a"), ("a", "to", "b"), ("b", "from", "a")]


def tensors(sizes, edges):
    """By the name of the parameter that takes it. Edges may repeat, be loops, and leave nodes out."""
    batch = torch.repeat_interleave(torch.tensor(sizes))
    nodes, others = len(batch), len(sizes) + 1
    source = torch.randint(nodes, (edges,))
    first, count = torch.tensor([0, *sizes]).cumsum(0)[batch[source]], torch.tensor(sizes)[batch[source]]
    edge_index = torch.stack([source, first + (torch.rand(edges) * count).long()])
    across = torch.stack([source, torch.randint(others, (edges,))])
    found = {name: torch.randn(nodes, WIDTH) for name in ("x", "x_0", "msg")}
    found |= {name: torch.randn(nodes, 3) for name in ("pos", "normal")}
    found |= {name: torch.randint(TYPES, (nodes,)) for name in ("node_type", "type_vec")}
    return found | {
        "edge_index": edge_index,
        "pos_edge_index": edge_index,
        "neg_edge_index": edge_index[:, ::2].flip(0),
        "hyperedge_index": across,
        "edge_attr": torch.rand(edges, EDGE_WIDTH),
        "edge_weight": torch.rand(edges),
        "edge_type": torch.randint(TYPES, (edges,)),
        "batch": batch,
        "index": batch,
        "cluster": batch * 7 + torch.randint(2, (nodes,)),
        "layers": torch.randn(nodes, 2, WIDTH),
        "x_dict": {"a": found["x"], "b": torch.randn(others, WIDTH)},
        "edge_index_dict": dict(zip(METADATA[1], (edge_index, across, across.flip(0)[:, 1:]), strict=True)),
    }


def mlp(inputs, outputs=WIDTH):
    return nn.Sequential(nn.Linear(inputs, outputs), nn.Tanh())


# For parameters that have no default.
REQUIRED = {
    **dict.fromkeys(("in_channels", "out_channels", "channels", "hidden_channels"), WIDTH),
    **dict.fromkeys(("num_relations", "num_types", "num_node_types", "num_edge_types", "dim"), TYPES),
    **dict.fromkeys(("K", "k", "num_layers", "kernel_size", "groups", "heads", "num_clusters"), 2),
    **dict.fromkeys(("edge_type_emb_dim", "edge_attr_emb_dim", "processing_steps", "patch_size"), 2),
    **dict.fromkeys(("space_dimensions", "propagate_dimensions", "filter_size"), 2),
    "alpha": 0.2,
    "edge_dim": EDGE_WIDTH,
    "metadata": METADATA,
    "first_aggr": True,
    "max_num_elements": 3,
    "deg": torch.tensor([1, 3, 2]),
}
OPTIONS = {
    "GINConv": lambda: {"nn": mlp(WIDTH)},
    "GINEConv": lambda: {"nn": mlp(WIDTH), "edge_dim": EDGE_WIDTH},
    "NNConv": lambda: {"nn": mlp(EDGE_WIDTH, WIDTH * WIDTH)},
    "EdgeConv": lambda: {"nn": mlp(2 * WIDTH)},
    "DynamicEdgeConv": lambda: {"nn": mlp(2 * WIDTH)},
    "MFConv": lambda: {"max_degree": 3},
    "PNAConv": lambda: {"aggregators": ["mean", "max", "std"], "scalers": ["identity", "attenuation"]},
    "PointGNNConv": lambda: {"mlp_h": mlp(WIDTH, 3), "mlp_f": mlp(WIDTH + 3), "mlp_g": mlp(WIDTH)},
    "GPSConv": lambda: {"conv": gnn.GraphConv(WIDTH, WIDTH), "heads": 2},
    "DirGNNConv": lambda: {"conv": gnn.SAGEConv(WIDTH, WIDTH)},
    "HeteroConv": lambda: {"convs": {kind: gnn.SAGEConv(WIDTH, WIDTH) for kind in METADATA[1]}},
    "EGConv": lambda: {"num_heads": 2, "aggregators": ["symnorm", "max", "std"]},
    "HGTConv": lambda: {"heads": 2},
    "EdgePooling": lambda: {"edge_score_method": gnn.EdgePooling.compute_edge_score_tanh},  # Without ties.
    "MultiAggregation": lambda: {"aggrs": ["sum", "max", "var", "softmax"]},
    "DegreeScalerAggregation": lambda: {"aggr": "mean", "scaler": "amplification"},
    "QuantileAggregation": lambda: {"q": [0.25, 0.5]},
    "SoftmaxAggregation": lambda: {"learn": True},
    "PowerMeanAggregation": lambda: {"p": 2.0},
    "AttentionalAggregation": lambda: {"gate_nn": mlp(WIDTH, 1)},
    "EquilibriumAggregation": lambda: {"num_layers": [4], "grad_iter": 2},
    "MLPAggregation": lambda: {"num_layers": 1},
    "DeepSetsAggregation": lambda: {"local_nn": mlp(WIDTH), "global_nn": mlp(WIDTH)},
}
# The inputs, where they are not those without a default and ``batch``.
INPUTS = {
    **dict.fromkeys(("GINEConv", "NNConv", "GMMConv", "PDNConv", "SplineConv"), "x edge_index edge_attr"),
    **dict.fromkeys(("RGCNConv", "FastRGCNConv", "RGATConv"), "x edge_index edge_type"),
    **dict.fromkeys(("HeteroBatchNorm", "HeteroLayerNorm"), "x type_vec"),
    **dict.fromkeys(("max_pool", "avg_pool"), "cluster x edge_index edge_attr batch"),
    **dict.fromkeys(("max_pool_neighbor_x", "avg_pool_neighbor_x", "SuperGATConv"), "x edge_index"),
    "HEATConv": "x edge_index node_type edge_type edge_attr",
    "HeteroConv": "x_dict edge_index_dict",
    "HypergraphConv": "x hyperedge_index",
    "DNAConv": "layers edge_index",
    **dict.fromkeys(
        ("knn", "knn_graph", "radius", "radius_graph", "nearest", "fps", "voxel_grid"), "pos batch"
    ),
}


def _pool_data(pool, cluster, x, edge_index, edge_attr, batch):
    data = pool(cluster, Batch(x=x, edge_index=edge_index, edge_attr=edge_attr, batch=batch))
    return data.x, data.edge_index, data.edge_attr, data.batch


def _pool_neighbours(pool, x, edge_index):
    return pool(Batch(x=x, edge_index=edge_index)).x


def _mesh(conv, x, edge_index):
    """Each row has four neighbours."""
    rows = torch.arange(x.shape[0]).repeat_interleave(4)
    return conv(x, torch.stack([(rows * 3 + torch.arange(rows.shape[0])) % x.shape[0], rows]))


def _asap(pool, x, edge_index, batch):
    """Within a row, eager's sparse product has its entries in no defined order."""
    x, edge_index, _, batch, chosen = pool(x, edge_index, batch=batch)
    return x, utils.sort_edge_index(edge_index), batch, chosen


CALLS = {
    "ASAPooling": _asap,
    **dict.fromkeys(("max_pool", "avg_pool"), _pool_data),
    **dict.fromkeys(("max_pool_neighbor_x", "avg_pool_neighbor_x"), _pool_neighbours),
    "knn": lambda knn, pos, batch: knn(pos, pos * 0.9, 2, batch, batch),
    "knn_graph": lambda graph, pos, batch: graph(pos, 2, batch),
    "radius": lambda radius, pos, batch: utils.sort_edge_index(radius(pos, pos * 0.9, 1.5, batch, batch)),
    "radius_graph": lambda graph, pos, batch: utils.sort_edge_index(graph(pos, 1.5, batch)),
    "nearest": lambda nearest, pos, batch: nearest(pos, pos * 0.5, batch, batch),
    "fps": lambda fps, pos, batch: fps(pos, batch, random_start=False),
    "voxel_grid": lambda grid, pos, batch: grid(pos, 0.5, batch),
    "MeshCNNConv": _mesh,
    "XConv": lambda conv, x, pos, batch: conv(x, pos, batch // 2),  # Each cloud needs enough points.
    "ChebConv": lambda conv, x, edge_index, batch: conv(x, edge_index, batch=batch),
}


class Layer(nn.Module):
    """One layer, whose inputs are named by ``names``. Results that are None are left out."""

    def __init__(self, name, package):
        super().__init__()
        self.layer = found = getattr(package, name)
        if inspect.isclass(found):
            parameters = inspect.signature(found).parameters.values()
            given = {
                p.name: REQUIRED[p.name] for p in parameters if p.default is p.empty and p.name in REQUIRED
            }
            del self.layer
            self.layer = found(**given | OPTIONS.get(name, dict)())
        parameters = inspect.signature(getattr(self.layer, "forward", self.layer)).parameters.values()
        parameters = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        names = [p.name for p in parameters if p.default is p.empty or p.name in ("batch", "index")]
        self.names = INPUTS[name].split() if name in INPUTS else names
        self.call = CALLS.get(name)
        self.by_name = name not in INPUTS
        self.eval()

    def forward(self, *inputs):
        if self.call:
            return self.call(self.layer, *inputs)
        if self.by_name and self.names[-1] == "batch":
            results = self.layer(*inputs[:-1], batch=inputs[-1])
        else:
            results = self.layer(*inputs)
        return [x for x in results if x is not None] if isinstance(results, tuple) else results
