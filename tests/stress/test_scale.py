"""Sizes at which other code paths, or other kinds of error, begin."""

import ml_dtypes
import numpy as np
import pytest

from onnx_segops import kernels, models
from tests.support import random_cases
from tests.support.case import FLOATS, Case
from tests.support.known_answers import f, i
from tests.support.runners import BACKENDS, INSTRUCTION_SETS, run_numpy, run_session, session

each_instruction_set = pytest.mark.parametrize("name", INSTRUCTION_SETS)


@pytest.mark.parametrize("backend", BACKENDS)
def test_twenty_million_rows_sum_accurately(backend):
    s = session(models.segment_reduce(row_shape=()), backend, threads=2)
    assert s.run(None, {"data": np.ones(20_000_000, np.float32), "segments": i([20_000_000])})[0] == 2e7


@pytest.mark.parametrize("width", [1, 3, 8, 200])
def test_long_sums_of_inexact_terms_keep_the_bound(width):
    rows = 20_000_000 // width
    data, index = np.full((rows, width), 0.1, np.float32), np.zeros(rows, np.int64)
    index[rows // 2] = 1
    (found,) = session(models.scatter_reduce(), threads=2).run(None, {"data": data, "index": index})
    np.testing.assert_allclose(found[0], (rows - 1) * float(data[0, 0]), rtol=1e-5)


@pytest.mark.parametrize("backend", BACKENDS)
def test_duplicates_under_threads(backend):
    s = session(models.scatter_reduce(row_shape=()), backend, threads=8)
    feeds = {"data": np.ones(100_000, np.float32), "index": np.zeros(100_000, np.int64)}
    assert [s.run(None, feeds)[0].tolist() for _ in range(10)] == [[100_000]] * 10


@pytest.mark.slow
@pytest.mark.parametrize("backend", BACKENDS)
def test_packing_past_32_bits(backend):
    lengths = np.zeros(1024, np.int64)
    lengths[-1] = 2048
    data = np.random.default_rng(0).integers(1, 256, (2048, 1025), np.uint8)
    pack = session(models.pack_segments(dtype=np.uint8, presence_mask=False), backend, threads=2)
    (packed,) = pack.run(None, {"segments": lengths, "data": data})
    assert packed.shape == (1024, 2048, 1025) and not packed[-2].any()
    np.testing.assert_array_equal(packed[-1], data)
    unpack = session(models.unpack_segments(dtype=np.uint8), backend, threads=2)
    np.testing.assert_array_equal(unpack.run(None, {"segments": lengths, "packed": packed})[0], data)


@pytest.mark.slow
def test_gathering_rows_past_32_bits():
    table = np.zeros((2**31 + 5, 2), np.float16)  # Its pages stay untouched.
    table[-1] = [1, 2]
    edges = np.arange(40_000)
    feeds = {"data": table, "source": np.where(edges % 100 == 7, len(table) - 1, 0), "index": edges % 50}
    (found,) = session(models.gather_scatter_reduce(dtype=np.float16), threads=2).run(None, feeds)
    assert found[7].tolist() == [400, 800] and found.sum() == 1200


@pytest.mark.parametrize("maker", random_cases.MAKERS, ids=lambda maker: maker.__name__)
@pytest.mark.slow
def test_outputs_that_bypass_the_cache(maker):
    for seed in range(3):
        case = random_cases.random_case(maker, seed, scale=5_000_000)
        for name in INSTRUCTION_SETS:
            case.check(run_session(case, threads=2, instruction_set=name))


@each_instruction_set
@pytest.mark.parametrize("width", [16, 48, 64, 80, 144])
def test_streamed_reductions(name, width):
    rng, count = np.random.default_rng(width), 2_200_000 // width
    data = rng.integers(-9, 9, (40_000, width)).astype(np.float32)
    case = Case(
        "streamed", "ScatterReduce", [data, rng.integers(count, size=len(data)), i(count), None, f(7)]
    )
    case.outputs = run_numpy(case)
    case.check(run_session(case, threads=2, instruction_set=name))


@each_instruction_set
@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
def test_every_half_value_converts_and_rounds(name, dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    others = np.random.default_rng(0).permutation(every)
    for reduction, operation in {"sum": np.add, "prod": np.multiply}.items():
        case = Case("all", "SegmentReduce", [np.stack([every, others]), i([2])], {"reduction": reduction})
        with np.errstate(all="ignore"):
            expected = operation(every.astype(np.float32), others.astype(np.float32)).astype(dtype)
            found = run_session(case, instruction_set=name)[0][0]
            np.testing.assert_array_equal(found.astype(np.float32), expected.astype(np.float32))


@each_instruction_set
@pytest.mark.parametrize("width", [1, 3, 8, 40])
def test_a_long_softmax_with_pieces_of_only_minus_infinity(name, width):
    data = np.random.default_rng(0).standard_normal((60_000, width), np.float32) - 500
    data[:40_000] = -np.inf
    (found,) = run_session(
        Case("masked", "SegmentSoftmax", [data, i([60_000])]), threads=2, instruction_set=name
    )
    np.testing.assert_allclose(found, kernels.segment_softmax(data, [60_000]), rtol=1e-5)


@each_instruction_set
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("size", "count"), [(1_025, 9), (600_001, 50), (600_001, 140_000)])
def test_the_softmax_of_a_scattered_column(name, size, count, dtype):
    """Segment 0 has half of the rows, and those from 1 to 5 are not finite, or are empty."""
    rng = np.random.default_rng(size)
    index = np.where(rng.random(size) < 0.5, 0, rng.integers(count, size=size))
    index[:4], index[-4:], index[index == 5] = [1, 2, 3, 4], [1, 2, 3, 4], 6
    data = rng.standard_normal(size) - 200 * (index % 2)
    data[0], data[-3], data[2], data[index == 4] = np.nan, np.inf, -np.inf, -np.inf
    case = Case("column", "ScatterSoftmax", [data.astype(dtype), index])
    alone, shared = (run_session(case, threads=threads, instruction_set=name)[0] for threads in (1, 5))
    assert alone.tobytes() == shared.tobytes()
    found, expected = alone.astype(np.float64), run_numpy(case)[0].astype(np.float64)
    np.testing.assert_array_equal(np.isnan(found), np.isin(index, [1, 2, 4]))
    limits = ml_dtypes.finfo(dtype)
    tolerance = {2: float(limits.eps), 4: 1e-5, 8: 1e-12}[limits.bits // 8]
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=float(limits.smallest_subnormal))


def test_a_wide_softmax_among_millions_of_empty_segments():
    """A visit to each segment for each slice of the columns would take minutes."""
    lengths = np.zeros(4_000_000, np.int64)
    lengths[[5, -7]] = [1, 2]
    feeds = {"data": np.ones((3, 2_000_000), np.float32), "segments": lengths}
    (found,) = session(models.segment_softmax()).run(None, feeds)
    assert [np.unique(row).tolist() for row in found] == [[1], [0.5], [0.5]]
