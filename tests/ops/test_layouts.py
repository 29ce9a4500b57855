"""The CPU kernels choose their loops by a row's width, and by where the data lies in memory."""

import ctypes
import mmap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from onnx_segops import InvalidInputError, kernels, models
from tests.support import random_programs
from tests.support.case import Case
from tests.support.random_cases import random_case
from tests.support.runners import INSTRUCTION_SETS, session

pytestmark = pytest.mark.parametrize("name", INSTRUCTION_SETS)


def placed(array, offset):
    """A copy that starts ``offset`` bytes into a cache line."""
    block = np.zeros(array.nbytes + 128, np.uint8)
    start = -block.ctypes.data % 64 + offset
    copy = block[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def before_a_forbidden_page(array):
    """A copy past whose end nothing can be read."""
    end = (array.nbytes // mmap.PAGESIZE + 1) * mmap.PAGESIZE
    block = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
    last_page = ctypes.c_void_p(block.ctypes.data + end)
    assert ctypes.CDLL(None).mprotect(last_page, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = block[end - array.nbytes : end].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("rows", [1, 2, 19])
@pytest.mark.parametrize("width", [1, 2, 3, 7, 15])
def test_narrow_rows_are_not_read_past_the_end(name, width, rows, dtype):
    table = before_a_forbidden_page(np.arange(rows * width).reshape(rows, width).astype(dtype))
    ones = np.ones(rows, np.int64)
    bag = session(models.embedding_bag(encoding="lengths", dtype=dtype), instruction_set=name)
    (found,) = bag.run(None, {"table": table, "indices": np.arange(rows), "segments": ones})
    np.testing.assert_array_equal(found, table)
    reduce = session(models.segment_reduce(reduction="max", dtype=dtype), instruction_set=name)
    np.testing.assert_array_equal(reduce.run(None, {"data": table, "segments": ones})[0], table)
    np.testing.assert_array_equal(
        reduce.run(None, {"data": table, "segments": np.array([rows])})[0], table[-1:]
    )


@pytest.mark.parametrize("maker", [random_programs.group_edges, random_programs.message_passing])
@pytest.mark.parametrize("count", [10, pytest.param(400, marks=pytest.mark.exhaustive)])
def test_programs_do_not_read_past_their_inputs(name, count, maker):
    for seed in range(1000, 1000 + count):
        case = random_case(maker, seed)
        feeds = {key: before_a_forbidden_page(array) for key, array in case.feeds.items()}
        case.check(session(case.model(), instruction_set=name).run(None, feeds))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("width", [1, 3, 8, 16, 32, 40, 50, 64, 80, 100, 113, 128, 129, 224, 300, 512, 1030])
def test_a_table_gives_the_same_bits_wherever_it_starts(name, width, weighted):
    rng = np.random.default_rng(width)
    table, lengths = (
        rng.standard_normal((50, width), np.float32),
        np.array([0, 1, 3, 129, 4, 700, 128, 4200, 9]),
    )
    feeds = {"indices": rng.integers(50, size=lengths.sum()), "segments": lengths}
    if weighted:
        feeds["weights"] = rng.random(lengths.sum(), np.float32)
    s = session(models.embedding_bag(encoding="lengths", weights=weighted), instruction_set=name)
    found = [s.run(None, {"table": placed(table, offset), **feeds})[0] for offset in range(0, 64, 4)]
    expected = kernels.embedding_bag(table, *feeds.values(), encoding="lengths")
    np.testing.assert_allclose(found[0], expected, atol=1e-3)
    assert len({array.tobytes() for array in found}) == 1


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_every_width_of_a_table(name, reduction, weighted):
    """The values are small integers, so that any order of additions gives the same sums."""
    rng, lengths = np.random.default_rng(0), np.array([2, 0, 32, 1, 256, 16, 16, 4])
    feeds = {"indices": rng.integers(9, size=lengths.sum()), "segments": lengths}
    if weighted:
        feeds["weights"] = rng.integers(4, size=lengths.sum()).astype(np.float32)
    model = models.embedding_bag(encoding="lengths", reduction=reduction, weights=weighted)
    s = session(model, instruction_set=name)
    for width in range(1, 520):
        table = rng.integers(-9, 9, (9, width)).astype(np.float32)
        expected = kernels.embedding_bag(table, *feeds.values(), encoding="lengths", reduction=reduction)
        assert np.array_equal(s.run(None, {"table": table, **feeds})[0], expected), width


@pytest.mark.parametrize("width", [1, 7, 64, 300, 600])
@pytest.mark.parametrize("bad", [5, -6, 2**32, 2**62, -(2**63)])
def test_every_position_of_a_bag_is_checked(name, width, bad):
    s = session(models.embedding_bag(encoding="lengths"), instruction_set=name)
    feeds = {"table": np.ones((5, width), np.float32), "segments": np.array([2, 9])}
    for position in range(11):
        with pytest.raises(InvalidInputError, match=rf"indices\[{position}\] is {bad},"):
            s.run(None, {**feeds, "indices": np.where(np.arange(11) == position, bad, 0)})


@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("size", [203, 100_003])
def test_unsorted_ids_are_checked_and_wrapped_as_they_are_used(name, size, width, index_dtype):
    model = models.scatter_reduce(num_segments=True, wrap_negative=1, index_dtype=index_dtype)
    s, limits = session(model, threads=2, instruction_set=name), np.iinfo(index_dtype)
    for position in (0, 77, size // 2, size - 4, size - 1):
        index = (np.arange(size)[::-1] % 7).astype(index_dtype)
        feeds = {"data": np.ones((size, width), np.float32), "index": index, "num_segments": np.array(7)}
        index[position] = -1
        np.testing.assert_array_equal(s.run(None, feeds)[0][:, -1], np.bincount(index % 7))
        for bad in (7, -8, limits.min, limits.max, 2 ** (limits.bits // 2)):
            index[position] = bad
            with pytest.raises(InvalidInputError, match=rf"index\[{position}\] is {bad},"):
                s.run(None, feeds)


@pytest.mark.parametrize("size", [32_767, 32_768, 32_769, 49_152, 150_001])
@pytest.mark.parametrize("count", [2, 257, 20_000, 4_200_000])
@pytest.mark.parametrize("equal", [0, 0.9])
@pytest.mark.slow
def test_grouping_keeps_the_order_of_the_entries(name, size, count, equal):
    """The sums then have the bits of those over rows that were sorted beforehand."""
    rng = np.random.default_rng(size)
    data = rng.standard_normal((size, 2), np.float32)
    index = np.where(rng.random(size) < equal, count - 1, rng.integers(count, size=size))
    scatter = session(models.scatter_reduce(num_segments=True), threads=2, instruction_set=name)
    (found,) = scatter.run(None, {"data": data, "index": index, "num_segments": np.array(count)})
    feeds = {"data": data[index.argsort(kind="stable")], "segments": np.bincount(index, minlength=count)}
    assert np.array_equal(found, session(models.segment_reduce(), instruction_set=name).run(None, feeds)[0])


@pytest.mark.parametrize("channels", [1, 3, 8, 21])
@pytest.mark.parametrize("columns", [1, 3, 1700, 7001])
def test_area_windows_across_a_long_row(name, channels, columns):
    x, size = (
        np.random.default_rng(0).standard_normal((1, 3, 5000, channels), np.float32),
        np.array([2, columns]),
    )
    model = models.interpolate(mode="area", data_format="NHWC", size=True)
    (found,) = session(model, instruction_set=name).run(None, {"X": x, "size": size})
    np.testing.assert_allclose(
        found, kernels.interpolate(x, size=size, mode="area", data_format="NHWC"), atol=1e-6
    )


def test_no_rows_at_all_across_several_tiles(name):
    feeds = {"data": np.ones((0, 3000), np.float32), "segments": np.array([0, 0])}
    (found,) = session(models.segment_reduce(), instruction_set=name).run(None, feeds)
    assert found.shape == (2, 3000) and not found.any()


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize(
    ("lengths", "inner", "columns", "dtype"),
    [
        ([9000, 0, 3, 1, 5000], 24, 17, np.float32),
        ([9000, 0, 3, 1, 5000], 24, 17, np.float16),
        ([3, 0, 1, 2] * 64, 260, 130, np.float64),
        ([2, 0, 1500], 260, 130, np.float16),
    ],
    ids=["tasks of rows", "tasks of half rows", "tasks of segments", "shared products in blocks"],
)
def test_each_way_to_share_out_products(name, lengths, inner, columns, dtype, transposed):
    rng = np.random.default_rng(0)
    matrix = (columns, inner) if transposed else (inner, columns)
    shapes = {
        "data": (sum(lengths), inner),
        "weights": (len(lengths), *matrix),
        "bias": (len(lengths), columns),
    }
    feeds = {name: rng.integers(-2, 3, shape, np.int8).astype(dtype) for name, shape in shapes.items()}
    feeds["segments"] = np.array(lengths)
    model = models.segment_mat_mul(dtype=dtype, bias=True, transposed_weights=transposed)
    (found,) = session(model, instruction_set=name, threads=3).run(None, feeds)
    np.testing.assert_array_equal(found, kernels.segment_mat_mul(**feeds, transposed_weights=transposed))


def test_concurrent_calls_open_and_share_the_session_of_their_tasks(name):
    rng = np.random.default_rng(0)
    data, weights = (np.float32(rng.integers(-2, 3, shape)) for shape in ((6000, 16), (3, 16, 16)))
    calls = [
        {"data": data, "segments": np.array([k, 6000 - 3 * k, 2 * k]), "weights": weights} for k in range(8)
    ]
    running = session(models.segment_mat_mul(), instruction_set=name, threads=3)
    with ThreadPoolExecutor(4) as pool:
        for feeds, (found,) in zip(
            calls, pool.map(lambda feeds: running.run(None, feeds), calls), strict=True
        ):
            np.testing.assert_array_equal(found, kernels.segment_mat_mul(**feeds))


@pytest.mark.parametrize("longest", [3, 5000])
def test_a_reduction_looks_ahead_only_as_far_as_the_edges_go(name, longest):
    rng = np.random.default_rng(0)
    table, lengths = rng.integers(-9, 9, (3000, 27)).astype(np.float32), [*rng.integers(9, size=200), longest]
    index = np.repeat(np.arange(len(lengths)), lengths)
    graph = kernels.group_edges(index, len(lengths), rng.integers(2900, size=len(index)), len(table))
    attrs = {"program": "version 1\n%0 = source $0 27 0\n%1 = sum %0\noutput %1 27"}
    case = Case(
        "sum", "MessagePassing", [*graph, table], attrs, list(kernels.message_passing(*graph, table, **attrs))
    )
    feeds = {key: before_a_forbidden_page(array) for key, array in case.feeds.items()}
    case.check(session(case.model(), instruction_set=name).run(None, feeds))
