"""Oversized outputs, endless empty tensors and failed allocations, under a cap on memory."""

import contextlib
import resource
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import onnx_segops as segops
from onnx_segops import models
from tests.support.case import Case
from tests.support.graphs import parse
from tests.support.known_answers import f, i, zeros
from tests.support.processes import in_a_child, spare_megabytes
from tests.support.runners import HOST_BACKENDS, require, run_session, session

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
each_backend = pytest.mark.parametrize("backend", HOST_BACKENDS)
ENDLESS = 2**40


def call(op, inputs, *outputs, **attrs):
    return Case("limit", op, inputs, attrs, list(outputs), num_outputs=len(outputs) or 1)


def asking_for(n):
    """Each way in which a small request can ask for an output of n elements."""
    one, first = zeros(1), i([0])
    yield call("PackSegments", [i([1]), one], max_length=n)
    yield call("PackSegments", [i([0]), zeros(0, n)], max_length=1)
    yield call("SegmentIds", [i([n])])
    yield call("SegmentIds", [i([0, n])], encoding="offsets")
    yield call("SegmentReduce", [zeros(0, n), first])
    yield call("EmbeddingBag", [zeros(0, n), i([]), first])
    yield call("EmbeddingBag", [one, np.zeros((n, 0), np.int64)])
    for mode in ("nearest", "linear", "area"):
        yield call("Interpolate", [zeros(1, 1, 1), f(n)], mode=mode)
    yield call("Interpolate", [zeros(1, 1, 1, 1), None, i([1, n])], mode="bicubic")
    for op, inputs in {"ScatterReduce": [one], "GatherScatterReduce": [one, first]}.items():
        yield call(op, [*inputs, i([n - 1])])
        yield call(op, [*inputs, first, i(n)], reduction="mean")


def with_endless_axes():
    n, none = ENDLESS, i([])
    yield call("PackSegments", [i([n]), zeros(n, 0)], zeros(1, n, 0))
    yield call("PackSegments", [i([n]), zeros(n, 0)], zeros(1, 2, 0), np.ones((1, 2), bool), max_length=2)
    yield call("PackSegments", [i([1]), zeros(1, 0)], zeros(1, n, 0), max_length=n)
    yield call("PackSegments", [none, zeros(0)], zeros(0, n), np.ones((0, n), bool), max_length=n)
    yield call("UnpackSegments", [i([n]), zeros(1, n, 0)], zeros(n, 0))
    yield call("UnpackSegments", [none, zeros(0, n)], zeros(0))
    yield call("SplitByRef", [zeros(2 * n, 0)], zeros(n, 0), zeros(n, 0), num=2)
    yield call("Fetch", [zeros(n, 0)], zeros(n, 0))
    yield call("MergeSelectedRows", [none, zeros(0, n)], none, zeros(0, n))
    yield call("SegmentReduce", [zeros(0, n), none], zeros(0, n))
    yield call("SegmentReduce", [zeros(n, 0), i([n, 0])], zeros(2, 0), reduction="mean")
    yield call("SegmentSoftmax", [zeros(n, 0), i([n])], zeros(n, 0))
    yield call("SegmentSoftmax", [zeros(0, n), i([0, 0])], zeros(0, n))
    yield call("EmbeddingBag", [zeros(1, 0), np.zeros((n, 0), np.int64)], zeros(n, 0))
    yield call("EmbeddingBag", [zeros(n, 0), i([[n - 1]])], zeros(1, 0))
    yield call("EmbeddingBag", [zeros(1), np.zeros((0, n), np.int64)], zeros(0))
    yield call("ScatterReduce", [zeros(1, 0), i([0]), i(n)], zeros(n, 0))
    yield call("ScatterReduce", [zeros(1, 0), i([0]), None, zeros(n, 0)], zeros(n, 0))
    yield call("GatherScatterReduce", [zeros(n, 0), i([n - 1]), i([n - 1])], zeros(n, 0))
    yield call("ScatterSoftmax", [zeros(0, n), none, i(n)], zeros(0, n))
    yield call("ScatterSoftmax", [f([3]), i([n - 1]), i(n)], f([1]))
    for mode in ("nearest", "linear", "area"):
        yield call("Interpolate", [zeros(0, 1, 2), None, i([n])], zeros(0, 1, n), mode=mode)
        yield call("Interpolate", [zeros(1, 0, n), None, i([2])], zeros(1, 0, 2), mode=mode)
    # Small tensors, with a product of segments and width that is not.
    lengths = np.zeros(50_000, np.int64)
    lengths[7] = 1
    yield call("SegmentSoftmax", [zeros(1, 50_000), lengths], zeros(1, 50_000) + 1)


def capped(check, backend, megabytes=200):
    """The cap on time only ends a loop over an endless axis."""

    def child():
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
        with spare_megabytes(megabytes):
            check()

    session(models.segment_ids(), backend)  # What the backend imports is not under the cap.
    in_a_child(child)


@each_backend
def test_an_oversized_output_is_refused(backend):
    def check():
        for n, entries, error, message in [
            (2**28, {"max_output_bytes": 10**6}, segops.InvalidInputError, "segops.max_output_bytes"),
            (2**28, {}, MemoryError, "out of memory"),
            (2**50, {}, segops.InvalidInputError, "this machine's memory"),
        ]:
            for case in asking_for(n):
                with pytest.raises(error, match=f"{case.op} node 'it': .*{message}"):
                    run_session(case, backend, **entries)

    capped(check, backend)


@each_backend
def test_endless_empty_axes_cost_nothing(backend):
    def check():
        for case in with_endless_axes():
            case.check(run_session(case, backend))

    capped(check, backend)


def test_the_numpy_kernels_need_little_beyond_their_output():
    def check():
        for case in asking_for(2**23):
            result = segops.ReferenceEvaluator(case.model()).run(None, case.feeds)[0]
            assert result.size == 2**23 and not result.any()

    capped(check, "cpu", megabytes=256)


@each_backend
@pytest.mark.parametrize("opened_first", [True, False])
def test_whichever_allocation_fails_the_session_goes_on(backend, opened_first):
    model, data = models.pack_segments(row_shape=[1000]), np.ones((9000, 1000), np.float32)

    def check():
        with contextlib.nullcontext() if opened_first else spare_megabytes(200):
            s = session(model, backend)
        fitted = set()
        for spare in range(10, 170, 15):
            with spare_megabytes(spare):
                try:
                    fitted.add(s.run(None, {"segments": i([9000]), "data": data})[0][0, -1, -1] == 1)
                except MemoryError:
                    fitted.add(False)
                assert s.run(None, {"segments": i([2]), "data": data[:2]})[0].sum() == 2000
        assert fitted == {False, True}

    session(model, backend)
    in_a_child(check)


@each_backend
def test_a_cap_after_the_file_is_gone(backend, tmp_path):
    onnx.save(models.segment_ids(), tmp_path / "m.onnx")
    s = session(tmp_path / "m.onnx", backend)
    (tmp_path / "m.onnx").unlink()
    capped(lambda: np.testing.assert_equal(s.run(None, {"segments": i([0, 1])}), [[1]]), backend)


@each_backend
def test_threads_that_compete_for_memory(backend):
    def check():
        s = session(models.segment_ids(), backend)

        def request(length):
            try:
                return len(s.run(None, {"segments": i([length])})[0]) == length
            except MemoryError:
                return length > 1

        with ThreadPoolExecutor(4) as pool:
            assert all(pool.map(request, [1] * 100))
            with spare_megabytes(100):
                assert all(pool.map(request, [5_000_000, 1, 20_000_000] * 4))

    in_a_child(check)


@each_backend
def test_a_strided_feed_too_large_to_copy(backend):
    feeds = {"data": np.broadcast_to(f([1]), (2**30, 1)), "segments": i([2**30])}

    def check():
        with pytest.raises(MemoryError, match="input 'data'"):
            session(models.segment_reduce(), backend).run(None, feeds)

    capped(check, backend)


def test_a_tensor_that_numpy_cannot_hold_never_reaches_python():
    require("python")
    model = parse("""g (float[N] x, int64[R] shape) => (int64 size) {
        t = Reshape <allowzero = 1> (x, shape)
        y = ai.segops.Fetch(t)
        size = Size(y)
    }""")

    def check():
        s = session(model, "python")
        for x, shape in [(zeros(1), [1] * 65), (zeros(0), [0, 2**62])]:
            with pytest.raises(segops.InvalidInputError, match="expected one that numpy can hold"):
                s.run(None, {"x": x, "shape": i(shape)})
        assert s.run(None, {"x": zeros(2), "shape": i([1, 2])}) == [2]

    in_a_child(check)
