"""SearchSorted, Neighbors and FarthestPoints against their definitions, and on degenerate clouds."""

import numpy as np
import pytest

import onnx_segops as segops
from onnx_segops import kernels, models
from tests.support import random_cases
from tests.support.case import FLOATS, Case
from tests.support.runners import BACKENDS, INSTRUCTION_SETS, run_session, session


def squares(queries, points):
    total = np.zeros((len(queries), len(points)), np.float64 if points.dtype == np.float64 else np.float32)
    with np.errstate(all="ignore"):
        for q, p in zip(queries.astype(total.dtype).T, points.astype(total.dtype).T, strict=True):
            total += (q[:, None] - p) ** 2
    return total


def spans(segments, encoding, rows):
    if segments is None:
        return [np.arange(rows)]
    bounds = {"lengths": np.cumsum([0, *segments]), "offsets": segments, "starts": [*segments, rows]}[
        encoding
    ]
    return list(map(np.arange, bounds[:-1], bounds[1:]))


def all_pairs(
    points, queries, clouds=None, asking=None, k=None, radius=np.inf, skip_self=0, encoding="lengths"
):
    pairs = []
    for rows, own in zip(
        spans(clouds, encoding, len(points)), spans(asking, encoding, len(queries)), strict=True
    ):
        for query, row in zip(own, squares(queries[own], points[rows]), strict=True):
            is_near = (row < row.dtype.type(np.float32(radius)) ** 2) & ~((rows == query) & bool(skip_self))
            pairs += [(query, point) for point in rows[is_near][row[is_near].argsort(kind="stable")][:k]]
    return list(np.array(pairs, np.int64).reshape(-1, 2).T)


def test_numpy_finds_the_pairs_of_the_definition():
    for seed in range(30):
        case = random_cases.random_case(random_cases.neighbors, seed)
        case.check(all_pairs(*case.inputs, **case.attrs))


def test_the_search_is_numpys():
    rng = np.random.default_rng(0)
    for size in range(40):
        sequence, values = (rng.choice([-np.inf, -1, 0, 0.5, 2, np.inf, np.nan], n) for n in (size, 30))
        for right, side in enumerate(["left", "right"]):
            found = kernels.search_sorted(np.sort(sequence), values, right=right)
            assert found.tolist() == np.searchsorted(np.sort(sequence), values, side).tolist()


def degenerate_clouds(n):
    rng = np.random.default_rng(n)
    scattered = rng.random((n, 3), np.float32)
    yield "equal", np.ones((n, 3), np.float32)
    yield "mostly equal", scattered * (np.arange(n) % 100 == 0)[:, None] * np.float32([0, 1, 1])
    yield "line", scattered[:, [0, 0, 0]]
    yield "thin", scattered * np.float32([1e-9, 1, 1e-9])
    yield "grid", np.floor(scattered * 4)
    yield "outlier", np.where(np.arange(n)[:, None] == 7, np.float32(-1e30), scattered)
    yield "underflow", scattered * np.float32(1e-30)
    yield "overflow", scattered * np.float32(1e30)
    yield "half NaN", np.where(np.arange(n)[:, None] % 2, np.float32(np.nan), scattered)
    yield "scales", scattered * np.float32(10) ** rng.integers(-9, 9, (n, 1)).astype(np.float32)


def test_degenerate_clouds_on_every_backend():
    attrs = {"k": 5, "skip_self": 1}
    for backend in BACKENDS:
        nearest, sample = (
            session(models.neighbors(**attrs), backend),
            session(models.farthest_points(ratio=0.1), backend),
        )
        for name, x in degenerate_clouds(400):
            found = nearest.run(None, {"points": x, "queries": x})
            np.testing.assert_array_equal(found, all_pairs(x, x, **attrs), f"{name} on {backend}")
            expected = kernels.farthest_points(x, ratio=0.1)
            np.testing.assert_array_equal(
                sample.run(None, {"points": x})[0], expected, f"{name} on {backend}"
            )


@pytest.mark.exhaustive
def test_large_degenerate_clouds():
    """All their pairs would take many minutes to measure."""
    nearest, sample = session(models.neighbors(k=4), threads=2), session(models.farthest_points(), threads=2)
    for name, x in degenerate_clouds(300_000):
        query_index, point_index = nearest.run(None, {"points": x, "queries": x})
        asked = np.arange(0, len(x), 60_001)
        expected = all_pairs(x, x[asked], k=4)[1]
        np.testing.assert_array_equal(point_index[np.isin(query_index, asked)], expected, name)
        expected = kernels.farthest_points(x, None, [8])
        np.testing.assert_array_equal(sample.run(None, {"points": x})[0][:8], expected, name)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_one_tensor_as_points_and_queries(dtype):
    x = np.random.default_rng(0).normal(size=(700, 2)).astype(dtype)
    x[650] = np.nan
    for asking in [300, 300, 100], [300, 250, 150]:
        case = Case("shared", "Neighbors", [x, x, np.array([300, 300, 100]), np.array(asking)], {"k": 3})
        case.outputs = all_pairs(*case.inputs, k=3)
        for name in INSTRUCTION_SETS:
            case.check(run_session(case, threads=2, instruction_set=name))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("width", [0, 2])
def test_the_limit_on_outputs_counts_the_real_pairs(backend, width):
    x = np.repeat(np.float32([0, 5]), 150)[:, None].repeat(width, 1)
    pairs, model = 300 * (149 if width else 299), models.neighbors(radius=1.0, skip_self=1)
    feeds = {"points": x, "queries": x}
    assert len(session(model, backend, max_output_bytes=8 * pairs).run(None, feeds)[0]) == pairs
    with pytest.raises(segops.InvalidInputError, match=rf"query_index of shape \[{pairs}\] is too large"):
        session(model, backend, max_output_bytes=8 * pairs - 1).run(None, feeds)


@pytest.mark.parametrize("shape", [(500_000, 1), (2**31, 0)], ids=str)
def test_too_many_pairs_are_refused_without_listing_them(shape):
    x = np.zeros(shape, np.float32)
    with pytest.raises(segops.InvalidInputError, match=rf"shape \[{len(x) ** 2}\] is too large"):
        session(models.neighbors(radius=1.0)).run(None, {"points": x, "queries": x})
