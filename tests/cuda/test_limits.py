"""Requests that are too large for the cuda backend. Runs on a GPU, or on the emulated build."""

import gc
import itertools
import os
import resource
from pathlib import Path

import numpy as np
import pytest

import onnx_segops as segops
from onnx_segops import models
from onnx_segops.runtime.backends.cuda.library import cuda_library
from onnx_segops.runtime.backends.cuda.providers import OUR_PROVIDER
from tests.support.gpu import emulated, needs_our_provider
from tests.support.graphs import parse
from tests.support.known_answers import f, i
from tests.support.runners import HAS_CUDA, options, python, session

pytestmark = pytest.mark.skipif(not HAS_CUDA, reason="needs a GPU, or the emulated build")

FREE_BYTES = "SEGOPS_EMULATOR_FREE_BYTES"


@pytest.mark.parametrize(
    ("entries", "rows", "why"),
    [({}, 1 << 40, "this GPU's memory"), ({"max_output_bytes": 64}, 9, "segops.max_output_bytes")],
)
def test_an_oversized_output_is_refused(entries, rows, why):
    s = session(models.segment_ids(), "cuda", **entries)
    with pytest.raises(segops.InvalidInputError, match=rf"too large: {8 * rows} bytes, .*\({why}\)"):
        s.run(None, {"segments": i([rows])})
    assert s.run(None, {"segments": i([0, 1])})[0].tolist() == [1]


def test_empty_segments_cost_a_softmax_nothing_per_column():
    """A thread for each column of each segment would make 10^11."""
    lengths = np.zeros(1_000_000, np.int64)
    lengths[[5, 70]] = 2, 1
    s = session(models.segment_softmax(), "cuda")
    (y,) = s.run(None, {"data": np.ones((3, 100_001), np.float32), "segments": lengths})
    np.testing.assert_array_equal(y, np.broadcast_to(f([[0.5], [0.5], [1]]), y.shape))


@emulated
@pytest.mark.parametrize("memory_pattern", [False, True])
@needs_our_provider
def test_each_device_allocation_may_fail(monkeypatch, memory_pattern):
    """The cap rises until the initializer, the feeds, the scratch and the outputs have each met it."""
    model = parse("""g (int64[T] k, float[T, 2] x) => (int64[?] rows, float[?, 2] y)
    <float[2, 2] w = {1, 2, 3, 4}> {
        z = ai.segops.ScatterReduce(x, k, "", w)
        c = Constant<value_ints = [7, 7]>()
        rows, y = ai.segops.MergeSelectedRows(c, z)
    }""")
    feeds = {"k": i([1, 0, 1]), "x": np.ones((3, 2), np.float32)}
    gc.collect()
    held_by_others = cuda_library().SegopsEmulatorBytesInUse()

    def least_memory_for(action):
        for cap in itertools.chain(range(0, 4096, 8), range(4096, 1 << 16, 512)):
            monkeypatch.setenv(FREE_BYTES, str(held_by_others + cap))
            try:
                return cap, action()
            except MemoryError:
                continue
        raise AssertionError("no cap is enough")

    def load():
        settings = options()
        settings.enable_mem_pattern = memory_pattern
        return segops.InferenceSession(model, settings, [OUR_PROVIDER])

    def run():
        return [result.tolist() for result in s.run(None, feeds)]

    to_load, s = least_memory_for(load)
    first, second, third = (least_memory_for(run) for _ in range(3))
    assert 0 < to_load < first[0] and first[1] == second[1] == [[7], [[7, 9]]]
    assert third == second, "failed runs leak"


@emulated
@pytest.mark.skipif(
    "asan" in os.environ.get("LD_PRELOAD", ""), reason="ASan's `new` aborts, and never throws"
)
@needs_our_provider
def test_a_failed_host_allocation_is_an_error():
    """The device's addresses are reserved already, so the cap meets only the result's copy on the host."""
    s = segops.InferenceSession(models.fetch(row_shape=[]), options(), [OUR_PROVIDER])
    s.run(None, {"X": f([1])})
    large = np.zeros(1 << 25, np.float32)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped + large.nbytes // 2, before[1]))
    try:
        with pytest.raises(MemoryError):
            s.run(None, {"X": large})
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    assert s.run(None, {"X": f([1, 2])})[0].tolist() == [1, 2]


@emulated
@needs_our_provider
def test_large_weights_leave_the_pool_its_spare_memory():
    """The table fills half of the card. Later runs find their temporaries in the pool."""
    code = f"""
import numpy as np, onnx, onnx_segops as segops
from tests.support.gpu import counting
model = segops.models.embedding_bag()
del model.graph.input[0]
model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((2048, 64), np.float32), "table"))
s = segops.InferenceSession(model, providers=["{OUR_PROVIDER}"])
for _ in range(3):
    with counting() as counts:
        s.run(None, dict(indices=np.arange(6), segments=np.array([2, 4])))
    print(counts.pool_growths > 0)
"""
    result = python(code, SEGOPS_EMULATOR_TOTAL_BYTES=str(1 << 20))
    assert result.stdout.split() == ["True", "False", "False"], result.stderr
