"""Feeds as users bring them, on every backend and through every way to run."""

import queue

import numpy as np
import onnxruntime as ort
import pytest

import onnx_segops as segops
from onnx_segops import models
from tests.support.case import BFLOAT16
from tests.support.known_answers import f, i
from tests.support.runners import BACKENDS, session

pytestmark = pytest.mark.parametrize("backend", BACKENDS)
DATA, LENGTHS = np.arange(12, dtype=np.float32).reshape(3, 4), i([1, 2])
SUMS = [[0, 1, 2, 3], [12, 14, 16, 18]]
MODEL = segops.tap(models.segment_reduce(), ["reduced"])


def run(s, feeds):
    return s.run(None, feeds)[0]


def fetch(s, feeds):
    return s.fetch(feeds)[0]


def run_async(s, feeds):
    answers = queue.SimpleQueue()
    s.run_async(None, feeds, lambda results, _, error: answers.put((results, error)), None)
    results, error = answers.get(timeout=60)
    assert not error
    return results[0]


def run_bound(s, feeds):
    binding = s.io_binding()
    for name, value in feeds.items():
        binding.bind_cpu_input(name, value)
    binding.bind_output("reduced")
    s.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()[0]


def run_with_ort_values(s, feeds):
    values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in feeds.items()}
    return s.run_with_ort_values(None, values)[0].numpy()


TAKE_ARRAYS = [run, fetch, run_async, run_bound]


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


class Column:
    """As pandas' and Arrow's appear."""

    def __init__(self, array):
        self.dtype, self.__array__ = array.dtype, array.__array__


class Tensor:
    """As a strided tensor of torch appears."""

    def __init__(self, array):
        self._view = array.repeat(2, -1)[..., ::2]

    def __dlpack__(self, **options):
        return self._view.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._view.__dlpack_device__()


FORMS = [
    np.asfortranarray,
    lambda array: array.repeat(2, -1)[..., ::2],
    lambda array: array[::-1].copy()[::-1],
    lambda array: array.astype(array.dtype.newbyteorder()),
    lambda array: np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape),  # Read-only.
    unaligned,
    np.ndarray.tolist,
    Column,
    Tensor,
]


@pytest.mark.parametrize("method", TAKE_ARRAYS)
def test_every_layout_gives_the_same_answer(backend, method):
    s = session(MODEL, backend, threads=2)
    for form in FORMS:
        assert method(s, {"data": form(DATA), "segments": form(LENGTHS)}).tolist() == SUMS, form


@pytest.mark.parametrize("method", [*TAKE_ARRAYS, run_with_ort_values])
def test_a_wrong_feed_is_named(backend, method):
    s, good = session(MODEL, backend, threads=2), {"data": DATA, "segments": LENGTHS}
    for feeds, message in [
        ({"data": DATA}, "input 'segments' is missing"),
        ({**good, "more": DATA}, "'more' is not an input"),
        ({**good, "data": DATA.astype(np.float64)}, "'data' has type float64, expected float32"),
    ]:
        with pytest.raises(segops.InvalidInputError, match=message):
            method(s, feeds)
    assert method(s, good).tolist() == SUMS


@pytest.mark.parametrize("method", TAKE_ARRAYS)
@pytest.mark.parametrize("value", [None, "12", {}, [1.5, 1.5], [[1], [1, 1]], [2**70], np.array(["1"])])
def test_what_is_not_an_array_of_numbers_is_named(backend, method, value):
    with pytest.raises(segops.InvalidInputError, match="input 'segments'"):
        method(session(MODEL, backend, threads=2), {"data": DATA, "segments": value})


def test_wrong_ranks_and_outputs(backend):
    s = session(MODEL, backend)
    with pytest.raises(segops.InvalidInputError, match="rank"):
        s.run(None, {"data": DATA[0], "segments": i([4])})
    with pytest.raises(segops.InvalidInputError, match="'sums' is not an output"):
        s.run(["sums"], {"data": DATA, "segments": LENGTHS})
    with pytest.raises(segops.InvalidInputError, match="'data' is not an OrtValue"):
        s.run_with_ort_values(None, {"data": DATA, "segments": LENGTHS})


def test_a_numpy_scalar_is_a_tensor(backend):
    feeds = {"X": f([[[[7]]]]), "scale": np.float32(2)}
    assert run(session(models.interpolate(), backend), feeds).tolist() == [[[[7, 7], [7, 7]]]]


def test_bfloat16_in_every_layout(backend):
    s, data = session(models.segment_reduce(dtype=BFLOAT16), backend, threads=2), DATA.astype(BFLOAT16)
    for form in (np.asfortranarray(data), data.repeat(2, -1)[:, ::2], unaligned(data)):
        assert run(s, {"data": form, "segments": LENGTHS}).tolist() == SUMS
    with pytest.raises(segops.InvalidInputError, match="run_async cannot return 'reduced'"):
        run_async(s, {"data": data, "segments": LENGTHS})


def test_a_callback_that_raises_is_reported(backend, capsys):
    s, feeds = session(MODEL, backend, threads=2), {"data": DATA, "segments": LENGTHS}
    s.run_async(None, feeds, lambda *_: 1 / 0, None)
    assert run_async(s, feeds).tolist() == SUMS  # The pool's one worker has done the first by now.
    assert "ZeroDivisionError" in capsys.readouterr().err
