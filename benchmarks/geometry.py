"""The workloads of SearchSorted, Neighbors and FarthestPoints. Each needs one of its peers installed."""

import importlib
import importlib.util
from functools import partial
from typing import Any

import numpy as np

from onnx_segops import models
from onnx_segops.benchmarks.harness import Bench, Call, Contest, Workload


def _has(name: str) -> bool:
    return importlib.util.find_spec(name) is not None


def _cloud(rows: int, width: int) -> np.ndarray:
    """On a grid, where squared distances in 3-D are exact, so that all agree on what lies within a radius."""
    return np.random.default_rng(0).integers(2048, size=(rows, width)).astype(np.float32) / 2048


def search(length: int, count: int, bench: Bench) -> Contest:
    rng = np.random.default_rng(0)
    sequence, values = np.sort(rng.random(length, np.float32)), rng.random(count, np.float32)
    ours = bench.ours(models.search_sorted(), {"sorted": sequence, "values": values})
    peer = partial(bench.torch.searchsorted, bench.tensor(sequence), bench.tensor(values))
    return Contest(ours, {"torch searchsorted": peer}, sequence.nbytes + 12 * count, tolerance=0)


def _pairs_contest(ours: Call, peers: dict[str, Call], x: np.ndarray, theirs: np.ndarray) -> Contest:
    """``theirs`` is a peer's point for each pair. Where two are equally far, either is right."""
    queries, points = ours()
    expected = theirs
    if len(theirs) == len(points):
        own, other = (np.linalg.norm(x[index] - x[queries], axis=1) for index in (points, theirs))
        expected = np.where(np.isclose(own, other, rtol=1e-5), points, theirs)
    return Contest(ours, peers, x.nbytes + 2 * points.nbytes, tolerance=0, expected=expected)


def neighbors_in_space(rows: int, by_radius: bool, bench: Bench) -> Contest:
    """The radius holds about 16 points, and k is then torch_cluster's default."""
    x, k = _cloud(rows, 3), 32 if by_radius else 16
    radius = float(np.sqrt(round((16 / rows / 4.19) ** (2 / 3) * 2048**2) + 0.5) / 2048)
    attrs: dict[str, Any] = {"k": k, "radius": radius} if by_radius else {"k": k}
    ours = bench.ours(models.neighbors(**attrs), {"points": x, "queries": x})
    tree = importlib.import_module("scipy.spatial").cKDTree

    def query() -> Any:
        return tree(x).query(
            x, k, distance_upper_bound=radius if by_radius else np.inf, workers=bench.threads
        )

    peers: dict[str, Call] = {"scipy cKDTree query": query}
    if by_radius:
        peers["scipy cKDTree query_ball_point"] = lambda: tree(x).query_ball_point(
            x, radius, workers=bench.threads
        )
    if _has("torch_cluster"):
        cluster, points = importlib.import_module("torch_cluster"), bench.tensor(x)
        function, limit = (cluster.radius, radius) if by_radius else (cluster.knn, k)
        peers["torch_cluster"] = partial(function, points, points, limit, num_workers=bench.threads)
    theirs = query()[1]
    return _pairs_contest(ours, peers, x, theirs[theirs < rows])


def neighbors_in_features(clouds: int, bench: Bench) -> Contest:
    x, lengths = _cloud(clouds * 1024, 64), np.full(clouds, 1024)
    feeds = {"points": x, "queries": x, "point_segments": lengths, "query_segments": lengths}
    batch = bench.tensor(x).view(clouds, 1024, 64)

    def peer() -> Any:
        return bench.torch.cdist(batch, batch).topk(20, largest=False).indices

    theirs = (peer().numpy() + 1024 * np.arange(clouds)[:, None, None]).ravel()
    ours = bench.ours(models.neighbors(segments=True, k=20), feeds)
    return _pairs_contest(ours, {"torch cdist + topk": peer}, x, theirs)


def farthest_points(clouds: int, bench: Bench) -> Contest:
    x, torch = _cloud(clouds * 4096, 3), bench.torch
    model = models.farthest_points(segments=True, ratio=0.25)
    ours = bench.ours(model, {"points": x, "segments": np.full(clouds, 4096)})
    points, numbers = bench.tensor(x), torch.arange(clouds)
    by_axis = points.T.contiguous().view(3, clouds, 4096)

    def loop() -> Any:
        nearest, chosen = torch.full((clouds, 4096), torch.inf), [numbers * 0]
        for _ in range(1023):
            nearest = nearest.minimum((by_axis - by_axis[:, numbers, chosen[-1], None]).square_().sum(0))
            chosen.append(nearest.argmax(1))
        return (torch.stack(chosen, 1) + 4096 * numbers[:, None]).flatten()

    peers: dict[str, Call] = {"torch loop over all clouds": loop}
    if _has("torch_cluster"):
        fps = importlib.import_module("torch_cluster").fps
        peers["torch_cluster"] = partial(fps, points, numbers.repeat_interleave(4096), 0.25, False)
    return Contest(ours, peers, x.nbytes + 2 * len(x), tolerance=0)


def workloads(size: float = 1) -> list[Workload]:
    values, rows, clouds = (max(1, int(count * size)) for count in (1_000_000, 100_000, 32))
    by_peer = {
        "torch": [
            Workload("search, long", 2, partial(search, values, values)),
            Workload("search, short", 2, partial(search, 64, values)),
            Workload("neighbors, 64-D", 1.5, partial(neighbors_in_features, clouds)),
            Workload("farthest points", 3, partial(farthest_points, clouds)),
        ],
        "scipy": [
            Workload("neighbors, 3-D", 1.5, partial(neighbors_in_space, rows, False)),
            Workload("neighbors by radius", 1.5, partial(neighbors_in_space, rows, True)),
        ],
    }
    return [workload for peer, found in by_peer.items() if _has(peer) for workload in found]
