"""What onnxruntime and onnx may hand to the library and to the schemas."""

import ctypes
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import onnx_segops as segops
from onnx_segops import models
from tests.support.corpus import VALID
from tests.support.graphs import parse
from tests.support.runners import INSTRUCTION_SETS, session


def shifted_by_a_byte(array):
    result = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    result[...] = array
    return result


@pytest.mark.parametrize("instruction_set", INSTRUCTION_SETS)
def test_feeds_at_odd_addresses(instruction_set):
    for case in VALID[::7]:
        feeds = {name: shifted_by_a_byte(np.asarray(value)) for name, value in case.feeds.items()}
        case.check(session(case.model(), instruction_set=instruction_set).run(None, feeds))


@pytest.mark.parametrize("prefix", ["", "a"])
def test_a_long_name_leaves_room_for_the_cause(prefix):
    model = models.segment_ids()
    model.graph.node[0].name = prefix + "é" * 5000
    with pytest.raises(segops.InvalidInputError, match=r"segments\[0\] is -1, expected a length"):
        session(model).run(None, {"segments": np.array([-1])})


def test_a_second_version_of_onnxruntime_is_refused():
    session(models.fetch())
    runtime = next(Path(ort.__file__).parent.glob("capi/libonnxruntime.so*"), None)
    if runtime is None:
        pytest.skip("this wheel has no C library")
    pointer, pointers = ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p)
    get_api = ctypes.CFUNCTYPE(pointers)(("OrtGetApiBase", ctypes.CDLL(str(runtime))))()[0]
    version = ctypes.create_string_buffer(b"1.999.0")
    get_version = ctypes.CFUNCTYPE(pointer)(lambda: ctypes.addressof(version))
    base = (pointer * 2)(get_api, ctypes.cast(get_version, pointer))

    api, options = ctypes.CFUNCTYPE(pointers, ctypes.c_uint32)(get_api)(1), pointer()
    assert not ctypes.CFUNCTYPE(pointer, pointers)(api[10])(options)  # CreateSessionOptions
    library = ctypes.CDLL(segops.get_library_path())
    status = ctypes.CFUNCTYPE(pointer, pointer, pointer)(("RegisterCustomOps", library))(options, base)
    assert status
    message = ctypes.CFUNCTYPE(ctypes.c_char_p, pointer)(api[2])(status).decode()  # GetErrorMessage
    assert f"already serves onnxruntime {ort.__version__}" in message and "1.999.0" in message


def test_a_malformed_constant_is_an_inference_error():
    model = parse("g () => (int64[?] y) <int64[2] n = {3, 1}> { [ids] y = ai.segops.SegmentIds(n) }")
    del model.graph.initializer[0].int64_data[1:]
    with pytest.raises(onnx.shape_inference.InferenceError, match="ids"):
        onnx.shape_inference.infer_shapes(model, strict_mode=True)
