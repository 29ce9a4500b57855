"""All of PyTorch Geometric's layers export from one example, and are right on other graphs."""

import re
from pathlib import Path

import pytest
import torch
import torch_geometric.nn as gnn
from torch import nn
from torch.utils import _pytree as pytree
from torch_geometric import utils
from torch_geometric.data import Batch, Data, HeteroData

import onnx_segops.torch as st
from onnx_segops.errors import InvalidInputError
from tests.support.runners import session
from tests.torch import cluster_stand_in
from tests.torch.exporting import Function, check_export
from tests.torch.geometric_layers import BATCHES, METADATA, WIDTH, Layer, tensors

slow, exhaustive = pytest.mark.slow, pytest.mark.exhaustive
PACKAGES = {name: package for package in (gnn.conv, gnn.aggr, gnn.norm, gnn.pool) for name in package.__all__}
DOCS = (Path(__file__).parents[2] / "docs" / "torch.md").read_text()
# The first column of the table in the docs.
_TABLE = DOCS.partition("| Not exported |")[2].partition("\n\n")[0]
EXCEPTIONS = {name for row in _TABLE.splitlines()[2:] for name in re.findall(r"`(\w+)`", row.split("|")[1])}
SAMPLE = {"TopKPooling", "LCMAggregation"}


def check(module, names):
    """On each batch that the module itself takes."""
    batches = []
    for sizes, edges in BATCHES:
        made = tensors(sizes, edges)
        batch = tuple(made[name] for name in names)
        try:
            module(*pytree.tree_map(torch.clone, batch))
        except (RuntimeError, IndexError, ValueError):
            if len(batches) < 2:
                raise
        else:
            batches.append(batch)
    return check_export(module, *batches)


def test_the_exceptions_are_layers():
    assert EXCEPTIONS and PACKAGES.keys() - SAMPLE >= EXCEPTIONS


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=slow if name in SAMPLE else exhaustive)
        for name in PACKAGES
        if name not in EXCEPTIONS
    ],
)
def test_layer(name):
    if name == "ClusterPooling":
        pytest.importorskip("scipy")
    with cluster_stand_in.installed():
        layer = Layer(name, PACKAGES[name])
        check(layer, layer.names)


def dense(x, edge_index, edge_attr, batch):
    return (
        utils.to_dense_batch(x, batch),
        utils.to_dense_batch(x, batch, -1.0, 3),
        utils.to_dense_adj(edge_index),
        utils.to_dense_adj(edge_index, batch, edge_attr),
        utils.to_dense_adj(edge_index, batch, max_num_nodes=3),
    )


def merged(x, edge_index, edge_attr, batch):
    return (
        utils.coalesce(edge_index),
        utils.coalesce(edge_index, edge_attr, len(x), "mean"),
        utils.to_undirected(edge_index, edge_attr),
        utils.sort_edge_index(edge_index),
        utils.degree(edge_index[0]),
        gnn.global_mean_pool(x, batch),
        gnn.global_max_pool(x, batch, batch.max() + 2),
    )


@pytest.mark.parametrize(
    "function", [pytest.param(dense, marks=exhaustive), pytest.param(merged, marks=exhaustive)]
)
def test_utilities(function):
    assert not check(Function(function), ["x", "edge_index", "edge_attr", "batch"])["If"]


@exhaustive
def test_graph_unet():
    net = gnn.GraphUNet(WIDTH, WIDTH, WIDTH, depth=2, act="tanh")
    check(net.eval(), ["x", "edge_index", "batch"])


class Homogeneous(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = gnn.SAGEConv(WIDTH, WIDTH)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index).relu()


@exhaustive
@pytest.mark.parametrize("convert", ["to_hetero", "to_hetero_with_bases"])
def test_converted_models(convert):
    options = {"num_bases": 2} if convert.endswith("bases") else {}
    check(getattr(gnn, convert)(Homogeneous(), METADATA, **options).eval(), ["x_dict", "edge_index_dict"])


@slow
def test_a_batch_as_the_input():
    def batch(*sizes):
        made = [tensors([nodes], edges) for nodes, edges in sizes]
        return Batch.from_data_list([Data(g["x"], g["edge_index"], num_nodes=len(g["x"])) for g in made])

    def pooled(data):
        x = data.x * utils.degree(data.edge_index[0], data.num_nodes)[:, None]
        return gnn.global_add_pool(x, data.batch, data.num_graphs)

    with pytest.warns(UserWarning, match="no output depends on the values of inputs_0_ptr"):
        model = st.export(Function(pooled), batch((3, 4), (2, 3)), verbose=False).model_proto
    other = batch((2, 0), (5, 9), (1, 1))
    feeds = {f"inputs_0_{key}": other[key].numpy() for key in ("x", "edge_index", "batch", "ptr")}
    torch.testing.assert_close(torch.from_numpy(session(model).run(None, feeds)[0]), pooled(other))
    with pytest.raises(InvalidInputError, match="num_nodes would be fixed"):
        st.export(Function(pooled), Data(edge_index=other.edge_index, num_nodes=8))


@exhaustive
def test_a_heterogeneous_graph_as_the_input():
    def graph(sizes, edges):
        made, data = tensors(sizes, edges), HeteroData()
        data.set_value_dict("x", made["x_dict"])
        return data.set_value_dict("edge_index", made["edge_index_dict"])

    conv = gnn.HeteroConv({kind: gnn.GraphConv(WIDTH, WIDTH) for kind in METADATA[1]})
    module = Function(lambda conv, data: conv(data.x_dict, data.edge_index_dict), conv)
    check_export(module, *((graph(*batch),) for batch in BATCHES))
