"""The case corpus, on every way to run a model."""

import onnx
import onnxruntime as ort
import pytest

import onnx_segops as segops
from onnx_segops.schemas import SIGNATURES
from onnx_segops.schemas.types import ELEMENT_TYPES, tensor_type_string
from tests.support.corpus import INVALID, RECORDED, VALID, without_memory_size
from tests.support.runners import RUNNERS, run_numpy, stock_session

ORT_ERRORS = ort.capi.onnxruntime_pybind11_state


def test_the_recorded_cases_are_all_there():
    assert len(RECORDED) == 674


@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("case", VALID, ids=str)
def test_valid_case(case, runner):
    results = RUNNERS[runner](case)
    assert len(results) == case.num_outputs
    case.check(results)


@pytest.mark.parametrize("case", VALID, ids=str)
def test_valid_case_on_arrays(case):
    before = [None if array is None else array.tobytes() for array in case.inputs]
    case.check(run_numpy(case))
    assert before == [None if array is None else array.tobytes() for array in case.inputs]


def refusal(case, runner):
    with pytest.raises(segops.InvalidInputError) as caught:
        RUNNERS[runner](case)
    return str(caught.value)


@pytest.mark.parametrize("case", INVALID, ids=str)
def test_invalid_case_gets_one_message_everywhere(case):
    (message,) = {without_memory_size(refusal(case, runner)) for runner in RUNNERS}
    assert message.startswith(f"ai.segops.{case.op} node 'it': ")
    assert case.error in message


@pytest.mark.parametrize("case", INVALID, ids=str)
def test_the_library_alone_refuses_it_too(case):
    errors = (
        ORT_ERRORS.InvalidArgument,
        ORT_ERRORS.InvalidGraph,
        ORT_ERRORS.Fail,
        ORT_ERRORS.RuntimeException,
    )
    with pytest.raises(errors) as caught:
        stock_session(case.model()).run(None, case.feeds)
    expected = refusal(case, "python")
    for k, (spec, array) in enumerate(zip(SIGNATURES[case.op].inputs, case.inputs, strict=False)):
        # onnxruntime checks the types of the inputs that are not data, before the library sees them.
        if array is not None and not spec.type.is_data and ELEMENT_TYPES[array.dtype] not in spec.type.types:
            assert f"{spec.name} has type {array.dtype.name}" in expected
            kind = tensor_type_string(ELEMENT_TYPES[array.dtype])
            expected = f"Type Error: Type '{kind}' of input parameter (in{k})"
    assert expected in str(caught.value)


def with_constant_inputs(case):
    model = case.model()
    del model.graph.input[:]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, name) for name, a in case.feeds.items())
    return model


def inferred_outputs(model):
    inferred = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
    segops.check_model(inferred)
    return [output.type.tensor_type for output in inferred.graph.output]


@pytest.mark.parametrize("case", VALID, ids=str)
def test_inference_agrees_with_the_results(case):
    for shapes in ("symbolic", "static"):
        for found, array in zip(inferred_outputs(case.model(shapes)), case.outputs, strict=True):
            assert found.elem_type == onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            for dim, size in zip(found.shape.dim, array.shape, strict=True):
                assert dim.dim_param or dim.dim_value == size
    for found, array in zip(inferred_outputs(with_constant_inputs(case)), case.outputs, strict=True):
        if case.op == "Neighbors":  # Its size depends on the data, which inference never reads.
            assert [bool(dim.dim_param) for dim in found.shape.dim] == [True]
            continue
        assert [dim.dim_param or dim.dim_value for dim in found.shape.dim] == list(array.shape)


@pytest.mark.parametrize("case", [case for case in INVALID if "beyond" not in case.name], ids=str)
def test_inference_refuses_bad_constants(case):
    with pytest.raises(onnx.shape_inference.InferenceError):
        onnx.shape_inference.infer_shapes(with_constant_inputs(case), check_type=True, strict_mode=True)
