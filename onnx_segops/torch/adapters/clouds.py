"""The point-cloud functions of torch_cluster, and their successors in pyg-lib, which PyTorch Geometric calls.

Their operators read their inputs' memory, so a trace must not reach them. ``knn_graph`` and ``radius_graph``
are traced as they are written, down to the functions here.
"""

import warnings
from typing import Any

import torch
from torch import Tensor

from onnx_segops.torch import internals
from onnx_segops.torch.functions import FUNCTIONS
from onnx_segops.torch.registry import replaces


def _coordinates(x: Tensor) -> Tensor:
    x = x.detach()[:, None] if x.ndim == 1 else x.detach().flatten(1)
    return x if x.is_floating_point() else x.double()


def _pairs(x: Tensor, y: Tensor, ptr_x: Any, ptr_y: Any, cosine: bool = False, **attrs: Any) -> Any:
    def prepared(points: Tensor) -> Tensor:
        if not cosine:
            return _coordinates(points)
        wide = _coordinates(points).to(torch.promote_types(points.dtype, torch.float32))
        return wide / wide.norm(dim=1, keepdim=True)  # Between unit vectors, both distances order alike.

    points = prepared(x)
    queries = points if y is x else prepared(y)
    if ptr_x is None:
        return FUNCTIONS["neighbors"](points, queries, **attrs)
    if ptr_y is not ptr_x:  # Either may lack the last clouds, so both get empty ones.
        ptr_x, ptr_y = (
            torch.cat([a, a[-1:].expand(b.shape[0])]) for a, b in [(ptr_x, ptr_y), (ptr_y, ptr_x)]
        )
    return FUNCTIONS["neighbors"](points, queries, ptr_x, ptr_y, encoding="offsets", **attrs)


def _as_tensor(number: Any, dtype: torch.dtype) -> Tensor:
    return (
        number.detach().to(dtype) if isinstance(number, Tensor) else torch.scalar_tensor(number, dtype=dtype)
    )


def _fixed(number: Any) -> int:
    """The model checks on each run that it is the same."""
    with internals.asked_by_the_model():
        return int(number)


def _greatest(number: Any) -> int | None:
    """Of the values that a symbolic number may take, if they have a bound."""
    env, _, expression = internals.symbolic(number)
    bound = env.bound_sympy(expression).upper
    return int(bound) if bound.is_Integer else None


def _first_pairs(pairs: Any, count: Any) -> Tensor:
    """Each query's first ``count``."""
    queries = pairs[0]
    ranks = torch.arange(queries.shape[0], device=queries.device) - torch.searchsorted(queries, queries)
    return torch.stack(pairs).index_select(1, (ranks < count).nonzero()[:, 0])


@replaces("torch_cluster::knn", "pyg::knn")
def _knn(
    _: Any,
    x: Tensor,
    y: Tensor,
    ptr_x: Any = None,
    ptr_y: Any = None,
    k: Any = 1,
    cosine: bool = False,
    num_workers: int = 1,
) -> Tensor:
    if isinstance(k, torch.SymInt) and (most := _greatest(k)) is not None:  # As for ``min(20, n - 1)``.
        return _first_pairs(_pairs(x, y, ptr_x, ptr_y, cosine, k=most), k)
    return torch.stack(_pairs(x, y, ptr_x, ptr_y, cosine, k=_fixed(k)))


@replaces("torch_cluster::radius", "pyg::radius")
def _radius(
    _: Any,
    x: Tensor,
    y: Tensor,
    ptr_x: Any = None,
    ptr_y: Any = None,
    r: Any = 1.0,
    max_num_neighbors: Any = 32,
    num_workers: int = 1,
    ignore_same_index: bool = False,
) -> Tensor:
    if isinstance(r, Tensor | torch.SymFloat | torch.SymInt):  # The operator's is an attribute.
        unit = _as_tensor(r, torch.float64)
        scaled = x.double() / unit
        x, y, r = scaled, scaled if y is x else y.double() / unit, 1
    attrs: dict[str, Any] = {"radius": abs(float(r)), "skip_self": int(ignore_same_index)}
    most = max_num_neighbors
    if isinstance(most, torch.SymInt):
        return _first_pairs(_pairs(x, y, ptr_x, ptr_y, k=_greatest(most), **attrs), most)
    k = None if (most := _fixed(most)) < 0 else most  # They read it as unsigned.
    return torch.stack(_pairs(x, y, ptr_x, ptr_y, k=k, **attrs))


@replaces("torch_cluster::nearest", "pyg::nearest")
def _nearest(_: Any, x: Tensor, y: Tensor, ptr_x: Any = None, ptr_y: Any = None) -> Tensor:
    """If a row of ``x`` has no nearest point, the gather fails."""
    return _pairs(y, x, ptr_y, ptr_x, k=1)[1].index_select(0, torch.arange(x.shape[0], device=x.device))


@replaces("torch_cluster::fps", "pyg::fps")
def _fps(_: Any, src: Tensor, ptr: Any, ratio: Any = 0.5, random_start: bool = True) -> Tensor:
    if random_start:
        warnings.warn(
            "fps is exported with random_start=False: each sample starts at its cloud's first point",
            stacklevel=1,
        )
    points = _coordinates(src)
    if isinstance(ratio, torch.SymFloat) or (not isinstance(ratio, Tensor) and ratio > 1):
        ratio = _as_tensor(ratio, torch.float32)
    if not isinstance(ratio, Tensor):
        return FUNCTIONS["farthest_points"](points, ptr, ratio=float(ratio), encoding="offsets")
    ptr = _whole(src) if ptr is None else ptr
    lengths = ptr.diff().long()
    counts = (lengths.float() * ratio).ceil().long()
    sample: Tensor = FUNCTIONS["farthest_points"](points, ptr, counts, encoding="offsets")
    # A cloud that is asked for more points than it has repeats its first.
    ids, taken = torch.repeat_interleave(counts), counts.minimum(lengths)
    steps = torch.arange(ids.shape[0], device=ids.device) - (counts.cumsum(0) - counts)[ids]
    return sample[(taken.cumsum(0) - taken)[ids] + steps * (steps < taken[ids])]


@replaces("torch_cluster::grid", "pyg::grid_cluster")
def _grid(
    _: Any, pos: Tensor, size: Tensor, start: Tensor | None = None, end: Tensor | None = None
) -> Tensor:
    pos = pos[:, None] if pos.ndim == 1 else pos.flatten(1)
    start = pos.amin(0) if start is None else start
    voxels = (((pos.amax(0) if end is None else end) - start) / size).long() + 1
    places = ((pos - start) / size).long()
    cluster = places[:, -1]
    for axis in reversed(range(pos.shape[1] - 1)):
        cluster = cluster * voxels[axis] + places[:, axis]
    return cluster


def _whole(x: Tensor) -> Tensor:
    return torch.arange(2, device=x.device) * x.shape[0]


@replaces("torch_geometric.index:index2ptr")
def _offsets(_: Any, index: Tensor, size: Any = None) -> Tensor:
    """Of the runs of a sorted index. Unlike the libraries' own steps, these hold for an empty one too."""
    if size is None:
        size = (torch.cat([index, index.new_full((1,), -1)]).max() + 1).item()
        internals.check(size >= 0)
    numbers = torch.arange(size + 1, dtype=index.dtype, device=index.device)
    return torch.searchsorted(index, numbers, out_int32=index.dtype != torch.int64)


@replaces("torch_geometric.nn.pool:_batch_to_ptr")
def _batch_to_ptr(_: Any, batch: Tensor | None, batch_size: Any = None) -> Tensor | None:
    return None if batch is None else _offsets(None, batch, batch_size)


def _clouds(x: Tensor, y: Tensor, batch_x: Any, batch_y: Any, batch_size: Any = None) -> tuple[Any, Any]:
    if (batch_x is None and batch_y is None) or (isinstance(batch_size, int) and batch_size == 1):
        return None, None
    ptr_x = _whole(x) if batch_x is None else _offsets(None, batch_x, batch_size)
    if batch_y is batch_x:
        return ptr_x, ptr_x
    return ptr_x, _whole(y) if batch_y is None else _offsets(None, batch_y, batch_size)


# torch_cluster's own wrappers branch on the number of clouds, and on whether there are any points.


@replaces("torch_cluster:knn")
def _cluster_knn(
    _: Any,
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Any = None,
    batch_y: Any = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: Any = None,
) -> Tensor:
    return _knn(None, x, y, *_clouds(x, y, batch_x, batch_y, batch_size), k, cosine)


@replaces("torch_cluster:radius")
def _cluster_radius(
    _: Any,
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Any = None,
    batch_y: Any = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: Any = None,
    ignore_same_index: bool = False,
) -> Tensor:
    return _radius(
        None, x, y, *_clouds(x, y, batch_x, batch_y, batch_size), r, max_num_neighbors, 1, ignore_same_index
    )


@replaces("torch_cluster:nearest")
def _cluster_nearest(_: Any, x: Tensor, y: Tensor, batch_x: Any = None, batch_y: Any = None) -> Tensor:
    return _nearest(None, x, y, *_clouds(x, y, batch_x, batch_y))


@replaces("torch_cluster:fps")
def _cluster_fps(
    _: Any,
    src: Tensor,
    batch: Any = None,
    ratio: Any = None,
    random_start: bool = True,
    batch_size: Any = None,
    ptr: Any = None,
) -> Tensor:
    if isinstance(ratio, float) and src.dtype in (torch.float16, torch.bfloat16):  # It rounds to that type.
        ratio = torch.tensor(ratio, dtype=src.dtype, device=src.device)
    ptr = _batch_to_ptr(None, batch, batch_size) if ptr is None else torch.as_tensor(ptr, device=src.device)
    return _fps(None, src, ptr, 0.5 if ratio is None else ratio, random_start)
