"""Threads, long runs, many sessions, signals, forks and exits.

SEGOPS_LONG_TESTS=1 gives the python backend its 100,000 runs too, and makes the others longer.
"""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import onnx_segops as segops
from onnx_segops import models
from tests.support.graphs import parse
from tests.support.known_answers import f, i
from tests.support.processes import in_a_child, resident_megabytes
from tests.support.runners import BACKENDS, HOST_BACKENDS, options, python, session

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
each_host_backend = pytest.mark.parametrize("backend", HOST_BACKENDS)
IS_LONG = bool(os.environ.get("SEGOPS_LONG_TESTS"))
PACK = segops.tap(models.pack_segments(row_shape=(), presence_mask=False), ["packed"])


def request(s, k):
    """Every third is bad. Each must get its own answer or its own error."""
    if k % 3:
        assert s.fetch({"segments": i([k]), "data": np.full(k, k, np.float32)})[0].tolist() == [[k] * k]
    else:
        with pytest.raises(segops.InvalidInputError, match=f"sum to {k + 4}, expected 3"):
            s.run(None, {"segments": i([k + 4]), "data": f([1, 2, 3])})


@pytest.mark.parametrize("backend", BACKENDS)
def test_eight_threads_share_a_session_while_others_come_and_go(backend):
    shared, settings, done = session(PACK, backend, threads=2), options(threads=2), threading.Event()

    def open_and_close(other):
        while True:
            s = segops.InferenceSession(PACK, settings, backend=other)
            request(s, 1)
            request(s, 3)
            if done.is_set():
                return

    with ThreadPoolExecutor(len(BACKENDS)) as openers, ThreadPoolExecutor(8) as clients:
        opened = [openers.submit(open_and_close, other) for other in BACKENDS]
        try:
            list(clients.map(lambda k: request(shared, k % 600), range(6000 if IS_LONG else 600)))
        finally:
            done.set()
        assert [future.result() for future in opened] == [None] * len(BACKENDS)


def growth(step, warm_up, count):
    """In megabytes, over ``count`` steps."""
    for k in range(warm_up):
        step(k)
    before = resident_megabytes()
    for k in range(count):
        step(k)
    grown = resident_megabytes() - before
    print(f"{grown:.2f} MB over {count} steps")
    return grown


@each_host_backend
@pytest.mark.slow
def test_memory_is_flat_over_many_good_and_bad_runs(backend):
    count = 100_000 if IS_LONG or backend == "cpu" else 700
    most = 700 if backend == "cpu" else 30
    data, index = np.ones((most, 8), np.float32), np.arange(most)[::-1].copy()

    def check():
        s, refused = session(models.scatter_reduce(), backend, threads=2), [0]

        def step(k):
            rows = k % most + 1
            try:
                s.run(None, {"data": data[:rows], "index": index[:rows] - most * (k % 10 == 0)})
            except segops.InvalidInputError:
                refused[0] += 1

        assert growth(step, most, count) <= 2
        assert refused == [(most + count) // 10]

    in_a_child(check)


@each_host_backend
@pytest.mark.parametrize("shares_options", [False, True])
@pytest.mark.slow
def test_memory_is_flat_over_many_sessions(backend, shares_options):
    shared = options()

    def step(k):
        request(segops.InferenceSession(PACK, shared if shares_options else options(), backend=backend), k)

    def check():
        assert growth(lambda k: step(k % 3), 6, 1000 if IS_LONG else 24) <= 3

    in_a_child(check)


@each_host_backend
def test_a_signal_handler_may_raise_during_a_run(backend):
    model = parse("""g (int64[N] n, int64 turns) => (int64[?] y) {
        y = Loop (turns, , n) <body = b (int64 k, bool on, int64[?] v) => (bool next, int64[?] w) {
            next = Identity(on)
            w = ai.segops.SegmentIds(n)
        }>
    }""")

    def check():
        s = session(model, backend)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for k in range(20):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 0.002 + k / 7000)
                while True:
                    s.run(None, {"n": i([2]), "turns": i(20)})
        assert s.run(None, {"n": i([2]), "turns": i(1)})[0].tolist() == [0, 0]

    in_a_child(check)


def test_a_clean_exit_with_busy_daemon_threads_and_in_a_forked_child():
    result = python(
        f"""
import atexit, os, signal, sys, threading, time
sys.modules["torch"] = None  # onnxruntime-extensions would import it.
import numpy as np, onnxruntime as ort, onnx_segops as segops

@atexit.register
def late():
    for s in sessions:
        try:
            assert len(s.run(None, feeds)[0]) == 100000
        except segops.BackendUnavailableError:
            assert s.backend == "python"

signal.alarm(120)
model, options = segops.models.segment_ids(), ort.SessionOptions()
options.intra_op_num_threads = 2
options.add_session_config_entry("session.intra_op.allow_spinning", "0")
sessions = [segops.InferenceSession(model, options, backend=backend) for backend in {HOST_BACKENDS}]
feeds = {{"segments": np.full(1000, 100)}}

time.sleep(0.1)  # The pools' threads go to sleep.
if os.fork() == 0:
    signal.alarm(120)
    print(*[len(s.run(None, feeds)[0]) for s in sessions], sep="\\n")
    sys.exit()
assert os.wait()[1] == 0

def forever(action, started):
    while True:
        action()
        started.set()

values = {{"segments": ort.OrtValue.ortvalue_from_numpy(feeds["segments"])}}
for s in sessions:
    for action in (
        lambda s=s: s.run(None, feeds),
        lambda s=s: s.run_with_ort_values(None, values),
        lambda s=s: segops.InferenceSession(model, options, backend=s.backend),
    ):
        threading.Thread(target=forever, args=(action, started := threading.Event()), daemon=True).start()
        started.wait()
for s in sessions:
    s.run_async(None, feeds, lambda results, *_: os.write(1, b"%d\\n" % len(results[0])), None)
""",
        PYTHONWARNINGS="ignore::DeprecationWarning",
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.split() == ["100000"] * 2 * len(HOST_BACKENDS)
