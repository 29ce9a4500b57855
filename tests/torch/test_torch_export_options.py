"""``export`` takes the options of ``torch.onnx.export``."""

import io
import math

import onnx
import onnxscript
import pytest
import torch

import onnx_segops as segops
import onnx_segops.torch as st
from tests.support.runners import session
from tests.torch.exporting import Function, assert_matches, count_ops

pytestmark = pytest.mark.slow

T = torch.tensor


class Bags(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.bag = torch.nn.EmbeddingBag(100, 16)
        self.eval()

    def forward(self, ids, offsets):
        return self.bag(ids, offsets)


EXAMPLE, OTHER = (T([1, 2, 3]), T([0, 2])), (T([4, 5, 6, 7, 8]), T([0, 0, 1, 5]))


def dims(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def test_a_file_with_names_and_external_data(tmp_path):
    module, path = Bags(), tmp_path / "bags.onnx"
    shapes = {"ids": {0: "entries"}, "offsets": {0: "bags"}}
    names = {"input_names": ["i", "o"], "output_names": ["pooled"]}
    program = st.export(module, EXAMPLE, path, dynamic_shapes=shapes, opset_version=18, **names)
    assert (tmp_path / "bags.onnx.data").stat().st_size >= 100 * 16 * 4
    segops.check_model(path)
    model = onnx.load(path)
    found = {value.name: dims(value) for value in (*model.graph.input, *model.graph.output)}
    assert found == {"i": ["entries"], "o": ["bags"], "pooled": ["bags", 16]}
    assert {opset.domain: opset.version for opset in model.opset_import} == {"": 18, segops.DOMAIN: 1}
    assert_matches(model, module, OTHER)
    torch.testing.assert_close(program(*OTHER)[0], module(*OTHER))


def test_a_call_written_for_the_torchscript_exporter():
    module, file = Bags(), io.BytesIO()
    options = {"input_names": ["ids", "offsets"], "dynamic_axes": {"ids": [0], "offsets": [0]}}
    with pytest.warns(UserWarning, match="dynamo=False is ignored"):
        st.export(module, EXAMPLE, file, dynamo=False, **options)
    assert_matches(onnx.load_from_string(file.getvalue()), module, OTHER)


def test_keyword_inputs_and_weights_as_inputs(tmp_path):
    module, path = Bags(), tmp_path / "bags.onnx"
    options = {"external_data": False, "keep_initializers_as_inputs": True}
    st.export(module, EXAMPLE[0], path, kwargs={"offsets": EXAMPLE[1]}, **options)
    assert list(tmp_path.iterdir()) == [path]
    feeds = {"ids": OTHER[0].numpy(), "offsets": OTHER[1].numpy(), "bag.weight": torch.ones(100, 16).numpy()}
    assert session(path).run(None, feeds)[0][:, 0].tolist() == [0, 1, 1, 0]


def test_an_exported_program_without_optimization():
    module = Bags()
    model = st.export(torch.export.export(module, EXAMPLE), optimize=False).model_proto
    assert count_ops(model) == {"segops.EmbeddingBag": 1}
    assert_matches(model, module, EXAMPLE)


def test_large_weights_pass_the_optimizer_uncopied(tmp_path):
    def sums(table, ids, index):
        return torch.zeros(4, 64).index_add(0, index, table(ids))

    module, example = Function(sums, torch.nn.Embedding(70_000, 64)), (T([69_999, 5, 0]), T([3, 3, 0]))
    program = st.export(module, example, tmp_path / "large.onnx")
    (weight,) = (v.const_value for v in program.model.graph.initializers.values() if v.shape == [70_000, 64])
    assert weight.numpy().ctypes.data == module.layers[0].weight.data_ptr()
    model = onnx.load(tmp_path / "large.onnx")
    assert count_ops(model)["segops.GatherScatterReduce"] == 1
    assert_matches(model, module, example)


def test_static_shapes_on_request():
    model = st.export(Bags(), EXAMPLE, dynamic_shapes={}).model_proto
    assert [dims(value) for value in model.graph.input] == [[3], [2]]


def test_the_callers_translations_win_and_verify_notices_a_wrong_one(recwarn):
    module, example = Function(lambda x, index: x.index_add(0, index, x)), (T([1.0, 2.0]), T([0, 0]))
    st.export(module, example, verify=True)
    assert not [warning for warning in recwarn if "differs" in str(warning.message)]
    table = {torch.ops.aten.index_add.default: lambda x, dim, index, source: onnxscript.opset18.Neg(x)}
    with pytest.warns(UserWarning, match="differs from eager by up to 5"):
        st.export(module, example, verify=True, custom_translation_table=table)


@pytest.mark.parametrize(
    "function",
    [
        pytest.param(lambda x: x + 1 if x.shape[0] < 9 else x, id="bounded"),
        pytest.param(lambda x: x * {6: 2, 7: 3}[x.shape[0]], id="traceable only when static"),
    ],
)
def test_a_size_that_cannot_vary_is_reported(function):
    module, example = Function(function), (torch.randn(6),)
    with pytest.warns(UserWarning, match="holds only for some shapes of x"):
        model = st.export(module, example, input_names=["x"]).model_proto
    assert_matches(model, module, example)


def test_a_fixed_size_is_declared():
    with pytest.warns(UserWarning, match="holds only"):
        model = st.export(Function(math.prod), (torch.randn(6),)).model_proto
    assert dims(model.graph.input[0]) == [6]


def test_a_branch_on_the_data_with_stated_sizes():
    module = Function(lambda x: x if x[x > 0].numel() == x.numel() else -x)
    model = st.export(module, (T([1.0, -1.0]),), dynamic_shapes=(({0: "n"},),)).model_proto
    assert_matches(model, module, (T([1.0, -1.0, 2.0]),), (T([1.0, 2.0, 3.0]),))
