"""What ``optimize``, ``lower`` and ``make_portable`` keep, and where they reach."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import onnx_segops as segops
from tests.support.exports import load, recorded
from tests.support.rewrites import assert_same, check_rewrite, normal, operators, ours, parse
from tests.support.runners import BACKENDS, session
from tests.support.stock import run_stock

SIGNATURE = "(float[N, 4] base, int64[E] index, float[E, 4] x) => (float[N, 4] y)"
FEEDS = {"base": normal(5, 4), "index": np.array([3, 0, -1, 3]), "x": normal(4, 4)}
PASSES = [segops.optimize, segops.lower, segops.make_portable]


def add_rows(result="y", base="base"):
    return f'rows = Unsqueeze(index, last) {result} = ScatterND<reduction = "add">({base}, rows, x) '


def our_sum(opset=18):
    body = "total = ai.segops.ScatterReduce<wrap_negative = 1>(x, index, , base) y = Softmax(total)"
    return parse(SIGNATURE, body, opset=opset)


def test_branches():
    body = f"""y = If(flag) <then_branch = yes () => (float[N, 4] a) {{ {add_rows("a")} }},
        else_branch = no () => (float[N, 4] b) {{ {add_rows("c")} b = Neg(c) }}>"""
    feeds = [{**FEEDS, "flag": np.array(flag)} for flag in (True, False)]
    model = parse(SIGNATURE.replace("(float", "(bool flag, float", 1), body)
    after = check_rewrite(model, ["ScatterReduce"] * 2, *feeds)
    for standard in (segops.lower(after), segops.make_portable(after)):
        segops.check_model(standard)
        assert_same(run_stock(standard, feeds[1]), run_stock(model, feeds[1]))


def test_a_loop_body():
    body = f"""turns = Add(one, one)
        y = Loop(turns, , base) <body = turn (int64 i, bool go, float[N, 4] h)
            => (bool on, float[N, 4] next) {{
            on = Identity(go) {add_rows("next", "h")} }}>"""
    check_rewrite(parse(SIGNATURE, body), ["ScatterReduce"], FEEDS)


def test_functions_are_inlined_only_where_that_helps():
    header = '<domain: "local", opset_import: ["": 18, "local": 1]>'
    functions = f"""{header} Inner <how> (base, index, x) => (y) {{ last = Constant<value_ints = [-1]>()
            rows = Unsqueeze(index, last) y = ScatterND<reduction: string = @how>(base, rows, x) }}
        {header} Outer (base, index, x) => (y) {{ y = local.Inner<how = "max">(base, index, x) }}
        {header} Activation (x) => (y) {{ y = Relu(x) }}"""
    body = 'a = local.Inner<how = "add">(base, index, x) b = local.Outer(a, index, x) y = local.Activation(b)'
    after = check_rewrite(parse(SIGNATURE, body, functions=functions), ["ScatterReduce"] * 2, FEEDS)
    assert [function.name for function in after.functions] == ["Activation"]


def described(model):
    model.doc_string, model.producer_name, model.model_version, model.domain = "about", "maker", 7, "org"
    model.graph.doc_string = "the graph"
    for item in (model, model.graph, model.graph.input[0], model.graph.output[0], *model.graph.node):
        item.metadata_props.add(key="key", value="value")
    for position, node in enumerate(model.graph.node):
        node.name, node.doc_string = f"node{position}", f"about {position}"
    return model


@pytest.mark.parametrize(
    ("change", "model"),
    [
        (segops.optimize, parse(SIGNATURE, add_rows("total") + "y = Softmax(total)")),
        *((change, our_sum(opset)) for change in PASSES[1:] for opset in (13, 21)),
    ],
)
def test_names_and_metadata_are_kept(change, model):
    model = described(model)
    given = model.SerializeToString()
    after = change(model)
    assert model.SerializeToString() == given != after.SerializeToString()
    for field in ("doc_string", "producer_name", "model_version", "domain", "metadata_props"):
        assert getattr(after, field) == getattr(model, field)
    for field in ("name", "doc_string", "metadata_props", "input", "output"):
        assert getattr(after.graph, field) == getattr(model.graph, field)
    for new, old in zip(after.graph.node[-2:], model.graph.node[-2:], strict=True):
        for field in ("name", "doc_string", "metadata_props", "output"):
            assert getattr(new, field) == getattr(old, field)
    assert_same(session(after).run(None, FEEDS), session(model).run(None, FEEDS))


@pytest.mark.parametrize("change", PASSES)
def test_a_model_with_nothing_to_do_comes_back_as_a_copy(change):
    model = load("index_add_legacy")
    assert change(model) == model
    assert change(model) is not model


@pytest.mark.parametrize(
    "change", [segops.optimize, lambda model: segops.make_portable(segops.optimize(model))]
)
def test_fetches_are_kept(change):
    model, (feeds, _) = load("sage_dynamo"), recorded("sage_dynamo")
    inner = [node.output[0] for node in model.graph.node if node.op_type in ("Gather", "ScatterElements")]
    tapped = segops.tap(model, inner)
    after = change(tapped)
    assert ours(after)["MessagePassing"] >= 2
    assert_same(session(after).fetch(feeds), session(tapped).fetch(feeds))


def test_an_initializer_that_can_be_overridden_is_not_a_constant():
    model = parse(SIGNATURE.replace("N", "5"), add_rows())
    model.graph.initializer.append(numpy_helper.from_array(np.zeros((5, 4), np.float32), "base"))
    check_rewrite(model, ["ScatterReduce"], FEEDS, {name: FEEDS[name] for name in ("index", "x")})


def test_sparse_initializers_are_kept():
    model = parse(SIGNATURE, add_rows("total") + "y = Add(total, bias)")
    values, positions = (
        numpy_helper.from_array(np.float32([5]), "bias"),
        numpy_helper.from_array(np.array([2])),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, positions, [4]))
    after = segops.optimize(model)
    assert ours(after) and after.graph.sparse_initializer == model.graph.sparse_initializer
    assert_same(session(after).run(None, FEEDS), run_stock(model, FEEDS))


def test_a_sparse_attribute_is_a_reason_to_leave_the_model():
    model = parse(SIGNATURE, add_rows())
    sparse = helper.make_sparse_tensor(*map(numpy_helper.from_array, (np.float32([5]), np.array([2]))), [4])
    model.graph.node.append(helper.make_node("Constant", [], ["unused"], sparse_value=sparse))
    assert segops.optimize(model) == model
    assert "sparse attribute" in segops.diagnose(model)[0].message


def test_wrong_saved_shapes_are_not_believed():
    body = "some = Concat<axis = 1>(x, x) half = Slice(some, first, cut, second) size = Shape(half) "
    body += "rows = Unsqueeze(index, last) wide = Expand(rows, size) "
    body += 'y = ScatterElements<reduction = "add">(base, wide, half)'
    model = parse(SIGNATURE.replace("(float", "(int64[1] cut, float", 1), body)
    model.graph.value_info.append(helper.make_tensor_value_info("half", onnx.TensorProto.FLOAT, ["E", 4]))
    assert segops.optimize(model) == model


@pytest.mark.parametrize("change", [*PASSES, segops.diagnose])
def test_bad_models_are_refused(change):
    with pytest.raises(segops.InvalidModelError, match="not an ONNX model"):
        change(b"no model")
    with pytest.raises(segops.InvalidModelError, match="attribute reduction"):
        change(parse(SIGNATURE, 'y = ai.segops.ScatterReduce<reduction = "most">(x, index)'))


@pytest.mark.parametrize("backend", BACKENDS)
def test_our_kernels_win_in_a_portable_model(backend):
    portable = segops.make_portable(our_sum())
    assert_same(session(portable, backend).run(None, FEEDS), run_stock(portable, FEEDS))
    with pytest.raises(segops.InvalidInputError, match=r"ScatterReduce.*index\[0\] is 30"):
        session(portable, backend).run(None, {**FEEDS, "index": FEEDS["index"] * 10})


def test_a_runtime_that_ignores_overloads_fails_and_gives_no_wrong_result():
    body = 'most = ai.segops.ScatterReduce<reduction = "max">(x, index) '
    body += "y = ai.segops.ScatterReduce(x, index, , most)"
    model = parse("(int64[E] index, float[E, 4] x) => (float[N, 4] y)", body)
    portable, feeds = segops.make_portable(model), {"index": np.array([1, 0, 1]), "x": normal(3, 4)}
    expected = session(model).run(None, feeds)
    assert_same(session(portable).run(None, feeds), expected)
    assert_same(segops.ReferenceEvaluator(portable).run(None, feeds), expected)

    del portable.functions[:-1]  # What such a runtime keeps.
    for item in (*portable.graph.node, *portable.functions):
        item.ClearField("overload")
    with pytest.raises(Exception, match="needs_onnxruntime_1_27"):
        run_stock(portable, feeds)


def test_portable_models_go_through_every_pass():
    body = "start = ai.segops.ScatterReduce<wrap_negative = 1>(x, index, , base) " + add_rows("y", "start")
    portable = segops.make_portable(parse(SIGNATURE, body.replace("add", "max")))
    assert segops.make_portable(portable) == portable
    assert not segops.lower(portable).functions
    after = segops.optimize(portable)
    assert len([function for function in after.functions if function.overload != "refusal"]) == 2
    for model in (after, segops.lower(after)):
        assert_same(run_stock(model, FEEDS), run_stock(portable, FEEDS))


def test_lowering_needs_no_types_and_emits_no_racing_scatter():
    body = "g = com.microsoft.Gelu(x) "
    body += 'y = ai.segops.ScatterReduce<reduction = "max", wrap_negative = 1>(g, index, , base)'
    model = parse(SIGNATURE, body)
    model.opset_import.add(domain="com.microsoft", version=1)
    lowered = segops.lower(model)
    assert "ScatterND" not in operators(lowered)
    assert_same(run_stock(lowered, FEEDS), session(model).run(None, FEEDS))
