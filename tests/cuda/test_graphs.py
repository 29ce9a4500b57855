"""Sessions that are captured as CUDA graphs."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnxruntime as ort
import pytest

import onnx_segops as segops
from onnx_segops import kernels, models
from onnx_segops.runtime.backends.cuda.graphs import MOST_GRAPHS
from onnx_segops.runtime.backends.cuda.providers import CUDA_PROVIDER, OUR_PROVIDER
from tests.support.corpus import VALID
from tests.support.gpu import (
    IS_EMULATED,
    Resident,
    bare_session,
    by_route,
    counting,
    emulated,
    message_of,
    needs_cuda_provider,
    needs_gpu,
    needs_our_provider,
    on_gpu,
    runs_standard_operators,
    session_on,
)
from tests.support.graphs import parse
from tests.support.known_answers import f, i
from tests.support.runners import options, session

pytestmark = needs_gpu

MODEL = parse("""g (float[V] table, int64[T] k, int64[N] n, int64[N] to) => (float[?] y) <int64 two = {2}> {
    bags = ai.segops.EmbeddingBag(table, k, n)
    y = ai.segops.ScatterReduce(bags, to, two)
}""")
FEEDS = {"table": f([1, 2, 4]), "k": i([0, 1, 2]), "n": i([1, 2]), "to": i([1, 0])}
BAD = [{"k": i([0, 3, 0])}, {"n": i([2, 2])}, {"to": i([0, 2])}]


def graph(number):
    result = ort.RunOptions()
    result.add_run_config_entry("gpu_graph_id", str(number))
    return result


@by_route
@pytest.mark.parametrize("bad", BAD, ids=str)
@pytest.mark.parametrize("starts_bad", [False, True])
def test_replays_read_new_values_and_report_bad_ones(route, bad, starts_bad):
    expected = message_of(session(MODEL).run, None, FEEDS | bad)
    s = session_on(route, MODEL, captures=True)
    resident = Resident(s, FEEDS)
    for step in range(starts_bad, 5):
        feeds = FEEDS | (bad if step % 2 else {"table": f([1, 2, step])})
        resident.update(**feeds)
        if step % 2:
            assert message_of(resident.run) == message_of(s.run, None, feeds) == expected
        else:
            assert resident.results() == [s.run(None, feeds)[0].tolist()] == [[2 + step, 1]]


@by_route
def test_each_shape_gets_its_own_graph_up_to_a_limit(route):
    s = session_on(route, models.segment_reduce(row_shape=[]), captures=True)
    for offset in (0, 1):
        for rows in range(MOST_GRAPHS + 2):
            data = np.arange(rows, dtype=np.float32) + offset
            assert s.run(None, {"data": data, "segments": i([rows])})[0].tolist() == [data.sum()]
    for rows, replays in ((MOST_GRAPHS - 1, 1), (MOST_GRAPHS, 0)) if IS_EMULATED else ():
        with counting() as counts:
            s.run(None, {"data": np.ones(rows, np.float32), "segments": i([rows])})
        assert counts.graph_launches == replays


@by_route
def test_host_inputs_are_not_frozen(route):
    s, x = session_on(route, models.interpolate(mode="bilinear"), captures=True), f([[[[1, 2], [3, 5]]]])
    resident = Resident(s, {"X": x, "scale": (scale := f(2))})
    for value in (2, 2.25, 2):
        scale[...] = value
        expected = kernels.interpolate(x, value, mode="bilinear")
        np.testing.assert_allclose(s.run(None, {"X": x, "scale": f(value)})[0], expected, rtol=1e-6)
        np.testing.assert_allclose(resident.results()[0], expected, rtol=1e-6)


@by_route
def test_other_buffers_are_never_served_an_old_graph(route):
    s = session_on(route, MODEL, captures=True)
    first, second = Resident(s, FEEDS), Resident(s, FEEDS | {"table": f([8, 2, 1])})
    assert [first.results(), second.results(), first.results(graph(3))] == [[[6, 1]], [[3, 8]], [[6, 1]]]
    assert first.results(graph(3)) == [[6, 1]]
    assert "captured with other buffers" in message_of(second.run, graph(3))
    assert second.results(graph(4)) == second.results(graph(-1)) == [[3, 8]]
    first.binding.bind_cpu_input("table", f([0, 0, 7]))
    assert first.results() == [[7, 0]]
    first.binding.bind_output("y", "cpu")
    assert first.results() == [[7, 0]]
    assert "bound where it is used" in message_of(first.run, graph(5))
    assert "this session's io_binding" in message_of(s.run_with_iobinding, ort.IOBinding(s))


@by_route
def test_a_replay_leaves_other_bindings_outputs_alone(route):
    model = parse("""g (float[T] x, int64[N] n) => (float[?] y) {
        a = ai.segops.SegmentSoftmax(x, n)
        y = ai.segops.SegmentReduce(a, n)
    }""")
    s = session_on(route, model, captures=True)
    large = Resident(s, {"x": np.zeros(4096, np.float32), "n": i([4096])})
    small = Resident(s, {"x": np.zeros(400, np.float32), "n": i([1] * 400)})
    assert large.results() == large.results() == [[1]]
    for _ in range(3):
        small.run()
        large.run()
        assert small.binding.copy_outputs_to_cpu()[0].tolist() == [1] * 400


@by_route
@pytest.mark.parametrize("way", ["array", "value", "address"])
def test_host_arrays_are_bound_to_one_graph_and_survive_other_replays(route, way):
    s = session_on(route, MODEL, captures=True)
    s.run(None, FEEDS)
    binding = s.io_binding()
    binding.bind_output("y", "cuda", 0)
    for last in (100, 200, 300):
        for name, array in (FEEDS | {"table": f([1, 2, last])}).items():
            if way == "array":
                binding.bind_cpu_input(name, array)
            elif way == "value":
                binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(array))
            else:
                binding.bind_input(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        s.run(None, FEEDS)
        with counting() if IS_EMULATED else contextlib.nullcontext() as counts:
            s.run_with_iobinding(binding)
        assert binding.copy_outputs_to_cpu()[0].tolist() == [2 + last, 1]
    assert counts is None or (counts.launches, counts.graph_launches) == (0, 1)


@needs_cuda_provider
def test_a_standard_node_that_fails_in_a_capture_fails_every_time():
    model = parse("""g (float[T] x, int64[N] n, int64[1] shape) => (float[?] y) {
        sums = ai.segops.SegmentReduce(x, n)
        y = Reshape(sums, shape)
    }""")
    s, feeds = session_on(CUDA_PROVIDER, model, captures=True), {"x": f([1, 2]), "n": i([1, 1])}
    resident = Resident(s, feeds)
    resident.binding.bind_cpu_input("shape", i([5]))
    resident.binding.bind_ortvalue_output("y", on_gpu(f([-7] * 5)))
    for attempt in range(6):
        for run in (resident.run, lambda: s.run(None, feeds | {"shape": i([5])})):
            with pytest.raises(Exception, match="cannot be reshaped"):
                run()
        with pytest.raises(Exception, match="use another gpu_graph_id" if attempt else "cannot be reshaped"):
            resident.run(graph(1))
    assert s.run(None, feeds | {"shape": i([2])})[0].tolist() == [1, 2]


@emulated
@by_route
def test_new_threads_replay_the_same_graph(route):
    s = session_on(route, MODEL, captures=True)
    for _ in range(3):
        with ThreadPoolExecutor(1) as thread, counting() as counts:
            assert thread.submit(s.run, None, FEEDS).result()[0].tolist() == [6, 1]
            assert "is 3" in thread.submit(message_of, s.run, None, FEEDS | BAD[0]).result()
    assert (counts.launches, counts.graph_launches) == (0, 2)


@by_route
def test_the_other_ways_to_run(route):
    s = session_on(route, MODEL, captures=True)
    for last in (4, 5):
        feeds = FEEDS | {"table": f([1, 2, last])}
        values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in feeds.items()}
        assert s.run(None, feeds, graph(-1))[0].tolist() == [2 + last, 1]
        assert s.run(None, values)[0].tolist() == [2 + last, 1]
        assert s.run(None, feeds | {"table": on_gpu(feeds["table"])})[0].tolist() == [2 + last, 1]
        assert s.run_with_ort_values(None, values)[0].numpy().tolist() == [2 + last, 1]
    assert "gpu_graph_id=-1" in message_of(s.run, None, FEEDS, ort.RunOptions())
    assert "run_async cannot" in message_of(s.run_async, None, FEEDS, print, None)
    parallel = options()
    parallel.execution_mode = ort.ExecutionMode.ORT_PARALLEL
    assert "sequential" in message_of(
        segops.InferenceSession, MODEL, parallel, [(route, {"enable_cuda_graph": 1})]
    )


@by_route
def test_threads_share_a_session(route):
    s = session_on(route, MODEL, captures=True)
    with ThreadPoolExecutor(3) as threads:
        results = threads.map(lambda k: s.run(None, FEEDS | {"table": f([1, 2, k])})[0].tolist(), range(30))
        assert list(results) == [[2 + k, 1] for k in range(30)]


@by_route
def test_fetches_splits_and_bfloat16(route):
    model = parse("""g (bfloat16[T] x) => (bfloat16[?] a, bfloat16[?] b) {
        a, b = ai.segops.SplitByRef<num = 2>(x)
        unused = ai.segops.Fetch(b)
    }""")
    s = session_on(route, model, captures=True)
    for first in (1, 5):
        feeds = {"x": np.array([first, first + 1], ml_dtypes.bfloat16)}
        assert [a.tolist() for a in s.run(["b", "a"], feeds) + s.fetch(feeds)] == [
            [first + 1],
            [first],
            [first + 1],
        ]


@by_route
def test_the_corpus_as_graphs(route):
    captured = set()
    for case in VALID[:: 1 if not IS_EMULATED else 5]:
        try:
            s = session_on(route, case.model(), captures=True)
            s.run(None, case.feeds)
        except segops.InvalidInputError as error:
            assert "depends on the data" in str(error), case
            continue
        case.check(s.run(None, case.feeds))
        captured.add(case.op)
    assert {"PackSegments", "Interpolate", "EmbeddingBag", "ScatterReduce", "SegmentReduce"} <= captured


@by_route
def test_a_size_that_depends_on_data_is_refused(route):
    assert "set max_length" in message_of(session_on, route, models.pack_segments(), True)
    s = session_on(route, models.scatter_reduce(row_shape=[], num_segments=True), captures=True)
    feeds = {"data": f([1, 2]), "index": i([1, 1])}
    for _ in range(3):
        assert "cannot be captured" in message_of(s.run, None, feeds | {"num_segments": i(-1)})
    assert s.run(None, feeds | {"num_segments": i(2)})[0].tolist() == [0, 3]


@needs_cuda_provider
def test_a_refused_capture_never_leaves_stale_outputs():
    """A bare session has nobody to read the checks of a replay."""
    resident = Resident(bare_session(CUDA_PROVIDER, MODEL, captures=True), FEEDS)
    for _ in range(4):
        with pytest.raises(Exception, match="capture"):
            resident.run()


@by_route
def test_a_bare_session_that_can_be_captured(route):
    entries = {"cuda_unchecked": 1} if route == CUDA_PROVIDER else {}
    resident = Resident(bare_session(route, MODEL, captures=True, **entries), FEEDS)
    assert resident.results() == [[6, 1]]
    resident.update(table=[3, 1, 1])
    assert resident.results() == [[2, 3]]


@needs_our_provider
def test_our_provider_alone_reports_on_a_replay_and_refuses_copies():
    resident = Resident(bare_session(OUR_PROVIDER, MODEL, captures=True), FEEDS)
    resident.run()
    resident.update(k=[0, 0, 3])
    with pytest.raises(Exception, match=r"indices\[2\] is 3"):
        resident.run()
    s = bare_session(OUR_PROVIDER, MODEL, captures=True)
    for _ in range(3):
        with pytest.raises(Exception, match="cannot capture a copy"):
            s.run(None, FEEDS)


@needs_our_provider
def test_options_that_served_a_graph_serve_an_ordinary_session():
    shared = options()
    segops.InferenceSession(MODEL, shared, [(OUR_PROVIDER, {"enable_cuda_graph": 1})])
    s = segops.InferenceSession(MODEL, shared, [OUR_PROVIDER])
    assert [s.run(None, FEEDS | {"table": f([k, 0, 0])})[0].tolist() for k in (1, 2)] == [[0, 1], [0, 2]]


@needs_cuda_provider
def test_a_model_without_our_operators_may_be_captured():
    s = session_on(CUDA_PROVIDER, parse("g (float[N] x) => (float[N] y) { y = Identity(x) }"), captures=True)
    assert [s.run(None, {"x": f([k])})[0].tolist() for k in (1, 2)] == [[1], [2]]


@needs_cuda_provider
@runs_standard_operators
def test_standard_operators_join_the_graph():
    model = parse("""g (float[T, 2] x, int64[N] n, int64[1] shape) => (float[?] y, int64[2] size) {
        positive = Relu(x)
        sums = ai.segops.SegmentReduce(positive, n)
        size = Shape(sums)
        y = Reshape(sums, shape)
    }""")
    s = session_on(CUDA_PROVIDER, model, captures=True)
    for k in (1, 2, -3):
        y, size = s.run(None, {"x": f([[k, 1], [2, 1]]), "n": i([2]), "shape": i([-1])})
        assert (y.tolist(), size.tolist()) == ([max(k, 0) + 2, 2], [1, 2])
