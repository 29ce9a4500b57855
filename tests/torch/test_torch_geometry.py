"""Exports of searches, and of the point-cloud functions of torch_cluster and PyTorch Geometric."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import onnx_segops as segops
import onnx_segops.torch as st
from tests.support.runners import session
from tests.torch import cluster_stand_in
from tests.torch.cluster_stand_in import fps, knn, knn_graph, nearest, radius
from tests.torch.exporting import Function, assert_matches, check_export

pytestmark = pytest.mark.slow


@pytest.fixture
def geometric():
    layers = pytest.importorskip("torch_geometric.nn")
    with cluster_stand_in.installed():
        yield layers


def clouds(*lengths):
    return torch.rand(sum(lengths), 3), torch.repeat_interleave(torch.tensor(lengths, dtype=torch.int64))


def test_searches():
    def searches(rows, values, whole):
        ascending, order = rows.sort()
        line = ascending.sum(0)
        return (
            torch.searchsorted(ascending, values),
            torch.searchsorted(ascending, values, side="right", out_int32=True),
            torch.searchsorted(rows, values, sorter=order, right=True),
            torch.searchsorted(line, values),
            torch.searchsorted(line, 2),
            torch.searchsorted(line, rows.shape[0]),
            torch.searchsorted(line.long(), 2.5),
            torch.searchsorted(line.half(), values.sum().double()),
            torch.searchsorted(line.to(torch.uint8), whole.to(torch.int8) - 3),
            torch.bucketize(values, torch.arange(5)),
            torch.bucketize(whole, line, right=True, out_int32=True),
            torch.bucketize(1.5, line),
        )

    def inputs(rows, size, count):
        values = torch.randint(9, (rows, count)) / 2
        return torch.randint(5, (rows, size)).float(), values, torch.randint(9, (count,))

    both = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    others = inputs(2, 9, 11), inputs(1, 1, 1), inputs(2, 3, 0)
    counts = check_export(searches, inputs(3, 4, 5), *others, dynamic_shapes=((both, both, {0: both[0]}),))
    assert counts["segops.SearchSorted"] == 12


def test_torch_cluster(geometric):
    def functions(x, batch_x, y, batch_y):
        return (
            knn(x, y, 3),
            knn(x, y, 3, batch_x, batch_y),
            knn(x, y, 2, batch_x, batch_y, cosine=True),
            knn_graph(x[:, 0], 2, batch_x),
            radius(x, y, 0.5),
            radius(x, y, 0.6, batch_x=batch_x, batch_y=batch_y, max_num_neighbors=2),
            nearest(x, x * 0.5, batch_x, batch_x),
            fps(x, random_start=False),
            fps(x, batch_x, 0.3, False),
            fps(x, batch_x, torch.tensor([0.7]), False),
        )

    sizes = [((4, 5), (3, 4)), ((9, 0, 1, 20), (2, 3)), ((6,), (1, 0, 4)), ((), (2,)), ((1,), ()), ((), ())]
    counts = check_export(functions, *((*clouds(*x), *clouds(*y)) for x, y in sizes))
    assert (counts["segops.Neighbors"], counts["segops.FarthestPoints"]) == (7, 3)


def test_counts_and_radii_that_vary(geometric):
    def functions(x, batch, reach):
        n = x.shape[0]
        return (
            knn(x, x, min(12, n - 1), batch, batch),
            radius(x, x, 0.7, batch, batch, max_num_neighbors=n // 4),
            radius(x, x * 0.5, reach),
            radius(x, x, float(reach) * 0.5, batch, batch),
            fps(x, None, 2.5 / n, False),
        )

    sizes = [(4, 5), (9, 0, 1, 20), (2,), (3, 1)]
    check_export(functions, *((*clouds(*lengths), torch.rand(()) + 0.2) for lengths in sizes))


@pytest.mark.exhaustive
def test_a_count_without_a_bound_is_checked(geometric):
    module, example = Function(lambda x: knn(x, x, x.shape[0] // 3)), (torch.rand(9, 3),)
    program = st.export(module, example, check_inputs=[(torch.rand(10, 3),)], verbose=False)
    with pytest.raises(segops.InvalidInputError, match="this model assumes"):
        program(torch.rand(12, 3))


def test_the_functions_of_pytorch_geometric(geometric):
    def functions(x, batch):
        picked = geometric.fps(x, batch, 0.4, random_start=False)
        return (
            geometric.knn_graph(x, 2),
            geometric.knn_graph(x, 3, batch, loop=True, flow="target_to_source", cosine=True),
            geometric.radius_graph(x, 0.6, batch, max_num_neighbors=3),
            geometric.radius_graph(x, 0.4, loop=True),
            geometric.radius(x, x[picked], 0.5, batch, batch[picked]),
            geometric.knn(x[picked], x, 2, batch[picked], batch, batch_size=4),
            geometric.nearest(x, x[picked], batch, batch[picked]),
            geometric.fps(x, random_start=False),
        )

    check_export(functions, clouds(4, 5), clouds(9, 0, 1, 20), clouds(1), clouds())


@pytest.mark.exhaustive
def test_layers_that_build_their_own_graph(geometric):
    def network(edge, point, grav, cross, pos, batch):
        x = edge(pos, batch)
        picked = geometric.fps(pos, batch, 0.5, random_start=False)
        row, column = geometric.radius(pos, pos[picked], 0.6, batch, batch[picked])
        coarse = point((x, None), (pos, pos[picked]), torch.stack([column, row]))
        spread = geometric.knn_interpolate(coarse, pos[picked], pos, batch[picked], batch)
        return grav(spread, batch), cross(x, pos, batch), geometric.voxel_grid(pos, 0.3, batch)

    module = Function(
        network,
        geometric.DynamicEdgeConv(torch.nn.Linear(6, 4), 3),
        geometric.PointNetConv(torch.nn.Linear(7, 5), add_self_loops=False),
        geometric.GravNetConv(5, 2, 2, 3, 4),
        geometric.XConv(4, 4, 3, 2, hidden_channels=2),
    )
    check_export(module, clouds(4, 5), clouds(9, 0, 2, 20))


def test_a_random_start_is_the_first_point(geometric):
    example = clouds(4, 5)
    with pytest.warns(UserWarning, match="fps is exported with random_start=False"):
        model = st.export(Function(fps), example, verbose=False).model_proto
    assert_matches(model, Function(lambda *cloud: fps(*cloud, random_start=False)), example, clouds(7, 0, 2))


def test_the_example(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/point_cloud.py"))
    network = example["export_network"](tmp_path / "clouds.onnx")
    for lengths in [300, 0, 1, 40], [0]:
        points, lengths = torch.randn(sum(lengths), 3), torch.tensor(lengths)
        feeds = {"points": points.numpy(), "lengths": lengths.numpy()}
        for model in tmp_path / "clouds.onnx", segops.lower(tmp_path / "clouds.onnx"):
            found = session(model).run(None, feeds)[0]
            np.testing.assert_allclose(found, network(points, lengths).detach(), atol=1e-5)
