"""Bad input on the GPU, where kernels go on computing and the fault is reported afterwards."""

from concurrent.futures import ThreadPoolExecutor
from queue import Queue

import numpy as np
import onnxruntime as ort
import pytest

import onnx_segops as segops
from onnx_segops import models
from onnx_segops.runtime.backends.cuda.providers import CUDA_PROVIDER
from tests.support.case import Case
from tests.support.gpu import (
    Resident,
    bare_session,
    by_route,
    message_of,
    needs_cuda_provider,
    needs_gpu,
    runs_standard_operators,
    session_on,
)
from tests.support.graphs import parse
from tests.support.known_answers import f, i
from tests.support.runners import options, session

pytestmark = needs_gpu

TWO_BAGS = parse("""g (float[V] table, int64[T] a, int64[U] b, int64[N] n, int64[M] m) => (float[?] y) {
    first = ai.segops.EmbeddingBag(table, a, n)
    y = ai.segops.EmbeddingBag(first, b, m)
}""")
GOOD = {"table": f([1, 2, 4]), "a": i([0, 1, 2]), "b": i([1, 1]), "n": i([1, 2]), "m": i([2])}


@by_route
@pytest.mark.parametrize(
    "bad",
    [
        {"a": [0, 3, 4]},
        {"b": [1, -1]},
        {"a": [0, 1, 9], "b": [7, 0]},
        {"n": [1, 1], "a": [9, 0, 0]},
        {"m": [-2]},
        {"n": [2**62, 2**62]},
    ],
    ids=str,
)
def test_the_first_fault_is_the_cpus(route, bad):
    feeds = GOOD | {name: i(values) for name, values in bad.items()}
    expected, s = message_of(session(TWO_BAGS).run, None, feeds), session_on(route, TWO_BAGS)
    values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in feeds.items()}
    assert message_of(s.run, None, feeds) == expected
    assert message_of(s.run_with_ort_values, None, values) == expected
    assert message_of(Resident(s, feeds).run) == expected
    assert s.run(None, GOOD)[0].tolist() == [12]


@by_route
@pytest.mark.parametrize(
    "later", ["y = ai.segops.SegmentIds(r)", "y = ai.segops.SplitByRef<sections = [3]>(r)"]
)
def test_a_later_node_reports_the_earlier_fault(route, later):
    model = parse(
        f"""g (int64[T] x, int64[N] n) => (int64[?] z) {{
            r = ai.segops.SegmentReduce(x, n)  {later}  z = ai.segops.Fetch(y)
        }}"""
    )
    feeds = {"x": i([2**40, 2**40]), "n": i([1, 2])}
    found = message_of(session_on(route, model).run, None, feeds)
    assert found == message_of(session(model).run, None, feeds) and found.startswith(
        "ai.segops.SegmentReduce"
    )


@by_route
@runs_standard_operators
def test_a_standard_nodes_failure_does_not_hide_the_fault(route):
    model = parse("""g (int64[T] x, int64[N] n) => (int64[?, ?] y) {
        shape = ai.segops.SegmentReduce(x, n)
        y = Reshape(x, shape)
    }""")
    assert "lengths that sum to 3" in message_of(
        session_on(route, model).run, None, {"x": i([5, 7]), "n": i([1, 2])}
    )


@by_route
def test_the_lowest_of_many_faults(route):
    ids = np.zeros(100_000, np.int64)
    ids[70_001:] = 5 + np.arange(29_999)
    feeds = {"table": np.ones((2, 1), np.float32), "indices": ids, "segments": i([100_000])}
    assert "indices[70001] is 5," in message_of(session_on(route, models.embedding_bag()).run, None, feeds)


@by_route
@pytest.mark.parametrize("seed", range(6))
def test_wild_segments_and_indices_stay_in_bounds(route, seed):
    """Under a sanitizer, any access beyond a tensor ends the test."""
    rng = np.random.default_rng(seed)
    rows, count = 2500, int(rng.choice([3, 40, 3000]))

    def wild(size):
        extremes = rng.choice([-(2**63), -1, 2**31, 2**63 - 1, rows + 1], size)
        values = np.where(rng.random(size) < 0.1, extremes, rng.integers(0, rows, size))
        values[rng.integers(size)] = -(2**63)
        return values

    data, encoding = np.ones((rows, 4), np.float32), {"encoding": ["offsets", "starts", "lengths"][seed % 3]}
    for op, inputs, attrs in [
        ("SegmentReduce", [data, wild(count)], encoding),
        ("SegmentSoftmax", [data, wild(count)], encoding),
        ("PackSegments", [wild(count), data], encoding | {"max_length": 3, "on_overflow": "error"}),
        ("EmbeddingBag", [data, wild(rows), wild(count), data[:, 0].copy()], encoding),
        ("EmbeddingBag", [data[:0], wild(rows).reshape(5, -1)], {}),
        ("GatherScatterReduce", [data, wild(rows), wild(rows), i(count)], {"wrap_negative": 1}),
        ("GatherScatterReduce", [data, wild(rows), wild(rows), i(count), None, data[:, 0].copy()], {}),
        ("ScatterSoftmax", [data, wild(rows), i(count)], {}),
        ("ScatterSoftmax", [data, wild(rows)], {}),
    ]:
        case = Case("wild", op, inputs, attrs)
        expected = message_of(session(case.model()).run, None, case.feeds)
        assert message_of(session_on(route, case.model()).run, None, case.feeds) == expected


@by_route
def test_concurrent_runs_get_their_own_faults(route):
    s = session_on(route, TWO_BAGS)

    def outcome(k):
        try:
            return s.run(None, GOOD | {"b": i([1, k if k % 2 else 1])})[0].tolist()
        except segops.InvalidInputError as error:
            return str(error).split(" is ")[1].split(",")[0]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(outcome, range(2, 82))) == [str(k) if k % 2 else [12] for k in range(2, 82)]


@by_route
def test_a_run_on_another_thread_reports_too(route):
    s, errors = segops.InferenceSession(TWO_BAGS, options(threads=2), [route]), Queue()
    s.run_async(None, GOOD | {"b": i([1, 2])}, lambda _results, _data, error: errors.put(error), None)
    assert "indices[1] is 2" in errors.get(timeout=60)


@by_route
def test_the_parallel_mode_reports_too(route):
    settings = options()
    settings.execution_mode, settings.inter_op_num_threads = ort.ExecutionMode.ORT_PARALLEL, 2
    s = segops.InferenceSession(TWO_BAGS, settings, [route])
    assert "indices[1] is 2" in message_of(s.run, None, GOOD | {"b": i([1, 2])})
    assert s.run(None, GOOD)[0].tolist() == [12]


@by_route
def test_a_bare_session_reports_by_default(route):
    s = bare_session(route, TWO_BAGS)
    with pytest.raises(Exception, match=r"indices\[1\] is 2"):
        s.run(None, GOOD | {"b": i([1, 2])})
    assert s.run(None, GOOD)[0].tolist() == [12]


@by_route
def test_unchecked_runs_skip_bad_indices_but_not_bad_sizes(route):
    assert bare_session(route, TWO_BAGS, cuda_unchecked=1).run(None, GOOD | {"b": i([1, 2])})[0].tolist() == [
        6
    ]
    s = session_on(route, models.segment_ids(), cuda_unchecked=1)
    assert "segments[0] is -1" in message_of(s.run, None, {"segments": i([-1])})


@needs_cuda_provider
def test_strings_are_refused_before_they_reach_the_gpu():
    model = parse("g (string[N] x) => (string[N] y) { y = ai.segops.Fetch(x) }")
    with pytest.raises(Exception, match=r"Fetch node .* X has type string, expected"):
        bare_session(CUDA_PROVIDER, model)
