"""How many launches and waits a run takes, as the emulator counts them."""

import numpy as np
import pytest

from onnx_segops import models
from onnx_segops.runtime.backends.cuda.providers import CUDA_PROVIDER
from tests.support.gpu import (
    Resident,
    bare_session,
    by_route,
    counting,
    emulated,
    needs_cuda_provider,
    needs_gpu,
    session_on,
)
from tests.support.graphs import parse
from tests.support.known_answers import f, i

pytestmark = [needs_gpu, emulated]

# The larger has a long segment, and more segments than one block sums.
LENGTHS = {"small": i([2, 0, 3]), "large": np.append(np.ones(5000, np.int64), 3000)}
CHAIN = parse("""g (int64[N] n, int64[T] k, float[T, 4] x) => (float[?, ?, ?] y) <int64 two = {2}> {
    s = ai.segops.SegmentSoftmax(x, n)
    a = ai.segops.ScatterSoftmax(s, k)
    r = ai.segops.GatherScatterReduce(a, k, k, two)
    b = ai.segops.EmbeddingBag(r, k, n)
    c = ai.segops.ScatterReduce(x, k, "", b)
    d = ai.segops.EmbeddingBag(c, k, n)
    e = ai.segops.GatherScatterReduce(d, k, k, "", x)
    y = ai.segops.PackSegments<max_length = 2>(n, e)
}""")
FEEDS = {"n": i([1, 2]), "k": i([1, 0, 1]), "x": np.ones((3, 4), np.float32)}


def counts_of(route, model, feeds, **entries):
    resident = Resident(session_on(route, model, **entries), feeds)
    for _ in range(2):
        resident.run()
    with counting() as counts:
        resident.run()
    return counts


@by_route
@pytest.mark.parametrize("size", LENGTHS)
@pytest.mark.parametrize(("encoding", "most"), [("offsets", 2), ("starts", 2), ("lengths", 4)])
@pytest.mark.parametrize("op", ["bag", "reduce", "pack"])
def test_launches_over_segments(route, op, encoding, most, size):
    lengths = LENGTHS[size]
    offsets = np.append(0, lengths.cumsum())
    segments = {"lengths": lengths, "offsets": offsets, "starts": offsets[:-1]}[encoding]
    rows = np.ones((offsets[-1], 4), np.float32)
    model, feeds = {
        "bag": (models.embedding_bag(encoding=encoding), {"table": rows, "indices": np.arange(len(rows))}),
        "reduce": (models.segment_reduce(encoding=encoding), {"data": rows}),
        "pack": (models.pack_segments(encoding=encoding, max_length=2), {"data": rows}),
    }[op]
    counts = counts_of(route, model, feeds | {"segments": segments})
    assert 0 < counts.launches <= most and (counts.sorts, counts.waits) == (0, 1)


@by_route
def test_a_small_batch_of_bags_is_one_launch(route):
    feeds = {
        "table": np.ones((9, 64), np.float32),
        "indices": np.arange(640) % 9,
        "segments": 20 * np.arange(33),
    }
    assert counts_of(route, models.embedding_bag(encoding="offsets"), feeds).launches == 1


@by_route
@pytest.mark.parametrize("size", LENGTHS)
@pytest.mark.parametrize(
    "inputs",
    ["ScatterReduce(x, k, n)", "GatherScatterReduce(x, k, k, n)", 'GatherScatterReduce(x, k, k, n, "", w)'],
)
def test_launches_of_a_scatter(route, inputs, size):
    index = np.repeat(np.arange(len(LENGTHS[size])), LENGTHS[size])[::-1].copy()
    model = parse(f"""g (float[T, 2, 4] x, int64[T] k, float[T, 2, 1] w) => (float[?, 2, 4] y)
        <int64 n = {{{len(LENGTHS[size])}}}> {{ y = ai.segops.{inputs} }}""")
    x = np.ones((len(index), 2, 4), np.float32)
    counts = counts_of(route, model, {"x": x, "k": index, "w": x[:, :, :1].copy()})
    assert 0 < counts.launches <= 3 and (counts.sorts, counts.waits) == (1, 1)


@by_route
def test_a_model_of_known_sizes_waits_once(route):
    assert counts_of(route, CHAIN, FEEDS).waits == 1
    s = session_on(route, CHAIN)
    with counting() as counts:
        s.run(None, FEEDS)
    # For arrays, onnxruntime's provider may wait after each of its own copies.
    assert 1 <= counts.waits <= 1 + (len(FEEDS) + 1) * (route == CUDA_PROVIDER)


@by_route
def test_a_size_from_data_costs_one_wait(route):
    model = parse("""g (int64[N] n, float[T] x) => (float[?, ?] y) {
        s = ai.segops.SegmentSoftmax(x, n)
        y = ai.segops.PackSegments(n, s)
    }""")
    assert counts_of(route, model, {"n": i([1, 2]), "x": f([1, 2, 3])}).waits == 2


@by_route
def test_a_replay_is_one_launch_and_one_wait(route):
    counts = counts_of(route, CHAIN, FEEDS, captures=True)
    assert (counts.launches, counts.sorts, counts.graph_launches, counts.waits) == (0, 0, 1, 1)


@needs_cuda_provider
@pytest.mark.parametrize(("entries", "waits"), [({}, 8), ({"cuda_unchecked": 1}, 1)])
def test_a_bare_session_waits_at_each_node_unless_it_opts_out(entries, waits):
    resident = Resident(bare_session(CUDA_PROVIDER, CHAIN, **entries), FEEDS)
    resident.run()
    with counting() as counts:
        resident.run()
    assert counts.waits == waits
