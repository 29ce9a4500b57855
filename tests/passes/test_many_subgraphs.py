"""A model with many subgraphs is inferred in batches, with the results of onnx's inference of the whole."""

import itertools
import re

import onnx
import pytest

import onnx_segops as segops
from onnx_segops.benchmarks.pass_scaling_models import FAMILIES
from onnx_segops.graph import inference
from onnx_segops.graph.graphs import copy_of, defined_names, subgraphs, walk_graphs
from tests.support.corpus import DATA

BRANCH = """{1} = If(flag) <then_branch = yes () => (float[N, 4] {1}_a) {{ {1}_a = {2} }},
    else_branch = no () => (float[N, 4] {1}_b) {{ {1}_b = Neg({0}) }}>"""


def chain(count, start="x"):
    """Ifs that make ``end``."""
    names = [start, *(f"h{k}" for k in range(1, count)), "end"]
    return " ".join(BRANCH.format(a, b, f"Abs({a})") for a, b in itertools.pairwise(names))


def in_loop(body):
    return f"""looped = Loop(count, flag, x) <body = step (int64 i, bool go, float[] carried)
        => (bool on, float[] end) {{ on = Identity(go) {body} }}>"""


def parse(body, constants="", functions=""):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 18, "ai.segops": 1, "local": 1]>
        many (float[N, 4] x, int64[N] ids, bool flag, int64 count, float[2] w) => (float[N, 4] y)
        <int64[2] wide = {{-1, 8}}, float[3] three = {{1, 2, 3}} {constants}> {{ {body} y = Neg(x) }}
        {functions}""")


def types(model):
    """Of each graph, without the symbols that inference makes up."""
    return [
        {
            value.name: re.sub(r'\s*dim_param: "(unk__|segops_)\w+"', "", str(value.type))
            for value in (*graph.value_info, *graph.input, *graph.output)
        }
        for graph in walk_graphs(model.graph)
    ]


@pytest.fixture(params=[(0, 1), (2, 3)], ids=str)
def small_batches(request, monkeypatch):
    monkeypatch.setattr(inference, "_MOST_SUBGRAPHS", request.param[0])
    monkeypatch.setattr(inference, "_BATCH_NODES", request.param[1])


def test_batches_give_the_same_types(small_batches):
    models = [FAMILIES[name].with_blocks(3) for name in ("branches", "decided branches", "bag loops")]
    models += map(onnx.load, sorted((DATA / "exports").glob("*.onnx")))
    models += [parse(in_loop(chain(3, "carried"))), parse(chain(3) + " z = Reshape(end, wide)")]
    batched = [model for model in models if inference.has_many_subgraphs(model.graph.node)]
    assert len(batched) > 5
    for model in batched:
        expected = onnx.shape_inference.infer_shapes(model, check_type=True)
        assert types(inference.infer_shapes(copy_of(model))) == types(expected)


TWICE = '<domain: "local", opset_import: ["": 18, "local": 1]> {} (a, b) => (c) {{ c = {}(a, b) }}'
FUNCTIONS = TWICE.format("Outer", "local.Inner") + TWICE.format("Inner", "Add")
LATER = {
    "a shape": ("z = Add(end, three)", "Incompatible dimensions"),
    "a type": ("z = Sqrt(ids)", "unsupported type"),
    "a branch": (BRANCH.format("end", "z", "Add(end, three)"), "Incompatible dimensions"),
    "a branch's output": (BRANCH.format("end", "z", "Identity(ids)"), "elem type differs"),
    "an initializer's contents": ("r = Reshape(end, wide) z = Add(r, x)", "Incompatible dimensions"),
    "a constant's contents": ("r = Reshape(end, narrow) z = Add(r, x)", "Incompatible dimensions"),
    "a function": ("z = local.Outer(end, three)", "Incompatible dimensions"),
    "one of ours": ("z = ai.segops.SegmentIds(end)", "SegmentIds"),
}


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("fault", LATER)
def test_a_fault_is_found_across_batches(fault, nested, small_batches):
    later, message = LATER[fault]
    narrow, wide = "narrow = Constant<value_ints = [-1, 2]>()", "wider = Constant<value_ints = [-1, 8]>()"
    body = f"{narrow} {wide} {chain(3)} {later.replace('wide', 'wider') if nested else later}"
    model = parse(in_loop(body) if nested else body, functions=FUNCTIONS)
    with pytest.raises(onnx.shape_inference.InferenceError, match=message):
        onnx.checker.check_model(model, full_check=True)
    with pytest.raises(segops.InvalidModelError, match=message):
        segops.check_model(model)


def test_an_initializer_must_suit_its_input(small_batches):
    model = parse(chain(3), ", float[3] w = {1, 2, 3}")
    del model.graph.value_info[:]
    with pytest.raises(segops.InvalidModelError, match="differ in dimension 0"):
        segops.check_model(model)


@pytest.mark.parametrize(
    ("wrap", "fault"), [(str, "Add(end, three)"), (in_loop, "Add(end, three)"), (in_loop, "Sqrt(ids)")]
)
def test_what_follows_an_unknown_operator_passes_as_in_onnx(wrap, fault, small_batches):
    model = parse("u = local.Unknown(x) " + wrap(chain(3) + f" z = Add(u, u) v = {fault}"))
    onnx.checker.check_model(model, full_check=True)
    before = model.SerializeToString()
    segops.check_model(model)
    assert model.SerializeToString() == before


@pytest.mark.parametrize("wrap", [str, in_loop, None])
def test_onnx_copies_no_more_for_each_further_if(wrap, monkeypatch):
    copied = []

    def counting(function, is_inference):
        def call(model, *args, **kwargs):
            graphs = [*walk_graphs(model.graph), *(onnx.GraphProto(node=f.node) for f in model.functions)]
            for graph in graphs if is_inference or kwargs["full_check"] else ():
                scope = len(defined_names(graph)) + len(graph.value_info)
                copied[-1] += scope * sum(len(list(subgraphs(node))) for node in graph.node)
            return function(model, *args, **kwargs)

        return call

    monkeypatch.setattr(onnx.checker, "check_model", counting(onnx.checker.check_model, False))
    monkeypatch.setattr(
        onnx.shape_inference, "infer_shapes", counting(onnx.shape_inference.infer_shapes, True)
    )
    for count in (200, 800):
        copied.append(0)
        body = wrap(chain(count)) if wrap else "end = local.Chain(x, flag)"
        header = '<domain: "local", opset_import: ["": 18]> Chain (x, flag) => (end)'
        functions = "" if wrap else f"{header} {{ {chain(count)} }}"
        segops.check_model(parse(body + " z = ai.segops.SegmentIds(ids)", functions=functions))
    assert 0 < copied[1] < 4.2 * copied[0]
