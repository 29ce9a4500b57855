"""The CPU kernels choose their loops by a row's width, and by where the data lies in memory."""

import numpy as np
import pytest

from onnx_segops import InvalidInputError, kernels, models
from support.runners import INSTRUCTION_SETS, session

pytestmark = pytest.mark.parametrize("name", INSTRUCTION_SETS)


def placed(array, offset):
    """A copy that starts ``offset`` bytes into a cache line."""
    block = np.zeros(array.nbytes + 128, np.uint8)
    start = -block.ctypes.data % 64 + offset
    copy = block[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("width", [8, 16, 32, 50, 64, 100, 112, 113, 128, 224, 300, 1030])
def test_a_table_gives_the_same_bits_wherever_it_starts(name, width):
    rng = np.random.default_rng(width)
    table, lengths = rng.standard_normal((50, width), np.float32), np.array([0, 1, 3, 4, 9, 129, 700])
    feeds = {"indices": rng.integers(50, size=lengths.sum()), "segments": lengths}
    s = session(models.embedding_bag(encoding="lengths"), instruction_set=name)
    found = [s.run(None, {"table": placed(table, offset), **feeds})[0] for offset in range(0, 64, 4)]
    expected = kernels.embedding_bag(table, *feeds.values(), encoding="lengths")
    np.testing.assert_allclose(found[0], expected, atol=1e-3)
    assert len({array.tobytes() for array in found}) == 1


@pytest.mark.parametrize("width", [1, 7, 64, 300])
@pytest.mark.parametrize("bad", [5, -6, 2**32, 2**62, -(2**63)])
def test_every_position_of_a_bag_is_checked(name, width, bad):
    s = session(models.embedding_bag(encoding="lengths"), instruction_set=name)
    feeds = {"table": np.ones((5, width), np.float32), "segments": np.array([2, 9])}
    for position in range(11):
        with pytest.raises(InvalidInputError, match=rf"indices\[{position}\] is {bad},"):
            s.run(None, {**feeds, "indices": np.where(np.arange(11) == position, bad, 0)})


@pytest.mark.parametrize("position", [0, 99_999])
def test_single_elements_are_checked_and_wrapped_as_they_are_added(name, position):
    index = np.arange(100_000)[::-1] % 7
    feeds = {"data": np.ones(len(index), np.float32), "index": index, "num_segments": np.array(7)}
    s = session(
        models.scatter_reduce(num_segments=True, wrap_negative=1, row_shape=()),
        threads=2,
        instruction_set=name,
    )
    index[position] = -1
    np.testing.assert_array_equal(s.run(None, feeds)[0], np.bincount(index % 7))
    index[position] = 7
    with pytest.raises(InvalidInputError, match=rf"index\[{position}\] is 7,"):
        s.run(None, feeds)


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
