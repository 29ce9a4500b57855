"""Stand-ins for torch_cluster and pyg-lib, which take long to build: their operators, by brute force.

Like the real ones, these operators have no fake kernels, and fail on tensors without values.
"""

import contextlib
import itertools
import sys
from unittest import mock

import numpy as np
import torch

_CLOUDS = "Tensor x, Tensor y, Tensor? ptr_x, Tensor? ptr_y"


def _ranked(x, y, ptr_x, ptr_y, cosine=False):
    """Each query, the points of its cloud from the nearest on, and their distances."""
    x, y = (np.float64(points.detach().numpy()) for points in (x, y))
    bounds = [[0, len(x)], [0, len(y)]] if ptr_x is None else [ptr_x.tolist(), ptr_y.tolist()]
    for (a, b), asking in zip(*map(itertools.pairwise, bounds), strict=False):
        for query in range(*asking):
            distances = np.linalg.norm(x[a:b] - y[query], axis=1)
            if cosine:
                distances = -(x[a:b] @ y[query]) / np.linalg.norm(x[a:b], axis=1)
            yield query, a + distances.argsort(kind="stable"), np.sort(distances)


def _edges(pairs):
    return torch.tensor(list(pairs), dtype=torch.int64).view(-1, 2).T.contiguous()


def _knn(x, y, ptr_x, ptr_y, k, cosine, num_workers):
    return _edges((query, row) for query, rows, _ in _ranked(x, y, ptr_x, ptr_y, cosine) for row in rows[:k])


def _radius(x, y, ptr_x, ptr_y, r, most, num_workers, ignore_same_index):
    return _edges(
        (query, row)
        for query, rows, distances in _ranked(x, y, ptr_x, ptr_y)
        for row in rows[(distances < r) & ((rows != query) | (not ignore_same_index))][:most]
    )


def _nearest(x, y, ptr_x, ptr_y):
    return _knn(y, x, ptr_y, ptr_x, 1, False, 1)[1]


def _fps(src, ptr, ratio, random_start):
    index, counts = [], (ptr.diff().float() * ratio).ceil().long().tolist()
    for (a, b), count in zip(itertools.pairwise(ptr.tolist()), counts, strict=True):
        cloud = src[a:b].double()
        chosen = [int(torch.randint(b - a, ())) if random_start else 0] if count else []
        while len(chosen) < count:
            chosen.append(int((cloud[:, None] - cloud[chosen]).norm(dim=2).amin(1).argmax()))
        index += [a + row for row in chosen]
    return torch.tensor(index, dtype=torch.int64)


def _grid(pos, size, start, end):
    start = pos.amin(0) if start is None else start
    voxels = (((pos.amax(0) if end is None else end) - start) / size).long() + 1
    places = ((pos - start) / size).long()
    return torch.from_numpy(np.ravel_multi_index(places.T.numpy(), voxels.tolist(), order="F"))


_LIBRARIES = [torch.library.Library(name, "FRAGMENT") for name in ("torch_cluster", "pyg")]
for _library, _ratio, _grid_name in zip(
    _LIBRARIES, ["Tensor", "float"], ["grid", "grid_cluster"], strict=True
):
    for _name, _parameters, _kernel in [
        ("knn", f"{_CLOUDS}, int k, bool cosine, int num_workers", _knn),
        (
            "radius",
            f"{_CLOUDS}, float r, int max_num_neighbors, int num_workers, bool ignore_same_index",
            _radius,
        ),
        ("nearest", _CLOUDS, _nearest),
        ("fps", f"Tensor src, Tensor ptr, {_ratio} ratio, bool random_start", _fps),
        (_grid_name, "Tensor pos, Tensor size, Tensor? start, Tensor? end", _grid),
    ]:
        if not hasattr(getattr(torch.ops, _library.ns), _name):  # Else the real one has been imported.
            _library.define(f"{_name}({_parameters}) -> Tensor")
            _library.impl(_name, _kernel, "CompositeImplicitAutograd")


def _operands(x, y, batch_x, batch_y):
    x, y = (points[:, None] if points.ndim == 1 else points for points in (x, y))
    if batch_x is None:
        return x, y, None, None
    numbers = torch.arange(max([0, *batch_x.tolist(), *batch_y.tolist()]) + 2)
    return x, y, torch.searchsorted(batch_x, numbers), torch.searchsorted(batch_y, numbers)


def knn(x, y, k, batch_x=None, batch_y=None, cosine=False, num_workers=1, batch_size=None):
    return torch.ops.torch_cluster.knn(*_operands(x, y, batch_x, batch_y), k, cosine, num_workers)


def radius(x, y, r, batch_x=None, batch_y=None, max_num_neighbors=32, num_workers=1, batch_size=None):
    return torch.ops.torch_cluster.radius(*_operands(x, y, batch_x, batch_y), r, max_num_neighbors, 1, False)


def nearest(x, y, batch_x=None, batch_y=None):
    return torch.ops.torch_cluster.nearest(*_operands(x, y, batch_x, batch_y))


def fps(src, batch=None, ratio=0.5, random_start=True):
    ptr = torch.tensor([0, len(src)]) if batch is None else _operands(src, src, batch, batch)[2]
    return torch.ops.torch_cluster.fps(src, ptr, torch.as_tensor(ratio), random_start)


def knn_graph(x, k, batch=None):
    targets, sources = knn(x, x, k + 1, batch, batch)
    return torch.stack([sources[sources != targets], targets[sources != targets]])


@contextlib.contextmanager
def installed():
    """This module is torch_cluster, and PyTorch Geometric believes that it has pyg-lib."""
    flags = {f"WITH_{name}": True for name in ("KNN", "RADIUS", "FPS", "NEAREST", "GRID_CLUSTER")}
    real = sys.modules.get("torch_cluster")
    sys.modules["torch_cluster"] = real or sys.modules[__name__]
    try:
        with mock.patch.multiple("torch_geometric.typing", **flags):
            yield
    finally:
        if real is None:
            del sys.modules["torch_cluster"]
