"""The GPU kernels at the sizes where they change how they share out their work."""

import numpy as np
import pytest

from onnx_segops.runtime.backends.cuda.device_arrays import DeviceArray
from onnx_segops.runtime.backends.cuda.direct_call import Operand, run_on_gpu
from onnx_segops.runtime.backends.cuda.library import wait_for_default_stream
from onnx_segops.schemas import SIGNATURES
from onnx_segops.schemas.types import DTYPES, ELEMENT_TYPES
from tests.support.case import Case
from tests.support.corpus import INVALID, VALID, without_memory_size
from tests.support.gpu import IS_EMULATED, message_of, needs_gpu
from tests.support.known_answers import f, i
from tests.support.runners import run_numpy, run_session

pytestmark = needs_gpu

# Around a team's limit and a window's ends, one across several windows, and many empty ones.
MIXED = [0, 127, 128, 129, 1, 639, 1024, 257, 0, 2600, 3, 513, *[0] * 40, *[5] * 30]
SCALE = 1 if IS_EMULATED else 300


def agrees(op, inputs, **attrs):
    case = Case("sized", op, inputs, attrs)
    case.outputs = run_numpy(case)
    results = run_session(case, "cuda")
    case.check(results)
    assert [a.tobytes() for a in results] == [a.tobytes() for a in run_session(case, "cuda")]


def small_integers(rng, shape, dtype):
    return rng.integers(-2, 3, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("width", [1, 3, 8, 20, 64, 264])
def test_short_and_long_segments_side_by_side(width, dtype):
    rng = np.random.default_rng(width)
    lengths = rng.permutation(MIXED * (1 if IS_EMULATED else 12))
    rows, offsets = lengths.sum(), np.append(0, lengths.cumsum())
    data, ids = small_integers(rng, (rows, width), dtype), rng.integers(50, size=rows)
    index = rng.permutation(np.repeat(np.arange(len(lengths)), lengths))
    agrees("SegmentReduce", [data, offsets[1:-1]], encoding="offsets", reduction="mean")
    agrees("EmbeddingBag", [data[:50], ids, lengths, data[:, 0].copy()], padding_idx=7, reduction="mean")
    agrees("GatherScatterReduce", [data, ids, index, i(len(lengths))], reduction="max")
    agrees("SegmentSoftmax", [data, offsets[1:-1]], encoding="offsets")
    agrees("ScatterSoftmax", [data, index << 40])


@pytest.mark.parametrize("weights", [(2, 1, 1), (1, 3, 1), (1, 1, 4), (2, 3, 4), (2, 1, 4), (1, 3)])
def test_weights_by_column(weights):
    rng = np.random.default_rng(0)
    index = np.append(rng.integers(9, size=200), [4] * 1500)
    data, factors = (
        small_integers(rng, (30, 2, 3, 4), np.float32),
        small_integers(rng, (1700, *weights), np.float32),
    )
    agrees("GatherScatterReduce", [data, rng.integers(30, size=1700), index, i(9), None, factors])


@pytest.mark.parametrize("count", [2048, 4096, 4097, 9000 * SCALE])
def test_lengths_are_summed_across_blocks(count):
    lengths = np.random.default_rng(count).integers(3, size=count, dtype=np.int32)
    agrees("SegmentIds", [lengths])
    agrees("PackSegments", [lengths, np.arange(lengths.sum())])
    agrees("MergeSelectedRows", [np.arange(count)[::-1] // 2 * 3, lengths])


def test_one_segment_over_every_window():
    data = np.random.default_rng(0).random((40_000 * SCALE, 2), np.float32)
    agrees("SegmentReduce", [data, i([0, len(data)])])
    agrees("SegmentSoftmax", [data, i([0, len(data)])])


@pytest.mark.parametrize("scale", [0.5, 1.5, 4])
@pytest.mark.parametrize(
    ("mode", "shape", "layout"),
    [
        ("nearest", (90, 50, 64), "NCW"),
        ("linear", (90, 50, 62), "NCW"),
        ("nearest", (5, 7, 70, 48), "NCHW"),
        ("bilinear", (5, 7, 70, 49), "NCHW"),
        ("bilinear", (3, 35, 40, 24), "NHWC"),
        ("bicubic", (5, 7, 70, 48), "NCHW"),
        ("trilinear", (1, 4, 14, 19, 32), "NCDHW"),
    ],
)
def test_strips_of_rows_cross_planes(mode, shape, layout, scale):
    x = np.random.default_rng(0).random((shape[0] * (1 if IS_EMULATED else 16), *shape[1:]), np.float32)
    agrees("Interpolate", [x, f(scale)], mode=mode, data_format=layout)


def run_directly(case):
    signature, arrays, outputs = SIGNATURES[case.op], {}, []
    operands = [None] * len(case.inputs)
    for k, (spec, array) in enumerate(zip(signature.inputs_for(len(operands)), case.inputs, strict=False)):
        if array is not None:
            arrays[k] = array.copy() if spec.host else DeviceArray.empty(0, array.shape, array.dtype)
            if not spec.host:
                arrays[k].upload(array)
            address = arrays[k].ctypes.data if spec.host else arrays[k].address
            operands[k] = Operand(ELEMENT_TYPES[array.dtype], array.shape, address)

    def allocate(element_type, shape):
        outputs.append(DeviceArray.empty(0, shape, DTYPES[element_type]))
        return outputs[-1].address

    run_on_gpu(signature, operands, signature.parse_attributes(case.attrs), case.num_outputs, allocate, 0, 0)
    wait_for_default_stream(0)
    return [output.download() for output in outputs]


def test_the_corpus_without_a_session():
    """This is how onnx_segops.torch calls the kernels."""
    for case in VALID[:: 3 if IS_EMULATED else 1]:
        case.check(run_directly(case))
    for case in INVALID:
        found, expected = (without_memory_size(message_of(run, case)) for run in (run_directly, run_session))
        assert found.split("': ")[-1] == expected.split("': ")[-1], case
