"""EmbeddingBags on the GPU: its launches, and the sizes at which it takes another way."""

import numpy as np
import pytest

from onnx_segops import models
from tests.cuda.test_costs import counts_of
from tests.cuda.test_kernels import agrees
from tests.support.case import Case
from tests.support.cuda_corpus import refusal
from tests.support.gpu import by_route, emulated, needs_gpu

pytestmark = needs_gpu
TABLE = np.arange(12, dtype=np.float32).reshape(3, 4)


@emulated
@by_route
@pytest.mark.parametrize(("tables", "joined"), [(26, True), (26, False), (40, True)])
def test_one_launch_serves_all_tables(route, tables, joined):
    feeds = {f"table_{k}": TABLE for k in range(tables)}
    for suffix, count in [("", tables)] if joined else [(f"_{k}", 1) for k in range(tables)]:
        feeds |= {f"indices{suffix}": np.tile([0, 2, 1], count), f"segments{suffix}": np.tile([1, 2], count)}
    counts = counts_of(route, models.embedding_bags(widths=[4] * tables, joined=joined), feeds)
    assert (counts.launches, counts.waits) == (1, 1)


def test_more_tables_than_one_launch_describes():
    tables = [TABLE + k for k in range(130)]
    agrees("EmbeddingBags", [np.arange(130) % 3, np.ones(130, np.int32), None, None, *tables])


@pytest.mark.slow
def test_many_lengths_have_a_scan_of_their_own():
    lengths = np.random.default_rng(0).integers(3, size=17_000)
    inputs = [np.arange(lengths.sum()) % 3, lengths, None, None, *[TABLE[:, :0]] * 16, TABLE]
    agrees("EmbeddingBags", inputs)


@pytest.mark.parametrize("spoilt", [0, 1])
def test_the_first_fault_of_many_is_reported(spoilt):
    inputs = [np.zeros(12_000, np.int32), np.full(12_000, 1), None, None, *[TABLE[:, :0]] * 2]
    inputs[spoilt][[11_999, 6300, 6144 + 700]] = [-1, -2, -3]
    case = Case("faults", "EmbeddingBags", inputs)
    assert "[6300] is -2" in refusal(case, "cuda") == refusal(case, "cpu")
