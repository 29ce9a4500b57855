"""The language of patterns, and the driver's side of a rewrite."""

import pytest

import onnx_segops as segops
from onnx_segops.graph.conversion import to_ir
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.patterns.expressions import op, v
from onnx_segops.passes.patterns.terms import fill, lookup
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, require
from onnx_segops.passes.rewrite.rules import REWRITES
from tests.support.exports import FOLDER
from tests.support.rewrites import check_rewrite, normal, parse


def matched(pattern, body):
    model = to_ir(parse("(float[N] a, float[N] b) => (y)", body), None)
    found = pattern.match(Facts(model), model.graph.outputs[0])
    return found and {name: getattr(value, "name", value) for name, value in vars(found).items()}


@pytest.mark.parametrize(
    ("pattern", "body", "expected"),
    [
        (op.Exp(v.x) - v.z, "e = Exp(a) c = Identity(e) y = Sub(c, b)", {"x": "a", "z": "b"}),
        (op.Exp(v.x) - v.z, "e = Exp(a) y = Sub(b, e)", None),
        (op.Exp(v.x) + v.z, "e = Exp(a) y = Add(b, e)", {"x": "a", "z": "b"}),
        (op.Max(v.x, v.z), "y = Max(a, b, f0)", None),
        (op.Less(v.x, v.z), "y = Greater(a, b)", {"x": "b", "z": "a"}),
        (op.Less(v.x, v.z), "y = LessOrEqual(a, b)", None),
        (v.x / v.x, "c = Neg(a) d = Neg(a) y = Div(c, d)", {"x": "c"}),
        (v.x / v.x, "y = Div(a, b)", None),
        (v.x - 1, "y = Sub(a, f1)", {"x": "a"}),
        (v.x - 1, "y = Sub(a, f0)", None),
        (v.x - fill(v.number), "y = Sub(a, f0)", {"x": "a", "number": 0}),
        (op.Clip(v.x, 0, None), "y = Clip(a, f0)", {"x": "a"}),
        (op.Clip(v.x, 0, None), "y = Clip(a, f0, f1)", None),
        (op.Sub(op.Neg(v.x) | v.x, v.x), "c = Neg(a) y = Sub(c, c)", {"x": "c"}),
        (op.Gather(v.x, axis=0), "y = Gather(a, zero)", {"x": "a"}),
        (op.Gather(v.x, axis=0), "y = Gather<axis = -1>(a, zero)", None),
        (op.SegmentReduce(reduction=v.how), "y = ai.segops.SegmentReduce(a, first)", {"how": "sum"}),
        (op.Abs(v.z & op.Neg(v.x)), "c = Neg(a) y = Abs(c)", {"x": "a", "z": "c"}),
    ],
)
def test_matching(pattern, body, expected):
    assert matched(pattern, body) == expected


def test_a_pattern_knows_which_operators_it_takes():
    pattern = op.Where(op.Less(v.a, v.b), lookup(), op.Neg() | op.Abs())
    assert pattern.roots == {"Where"}
    assert pattern.may_match({"Where", "Greater", "GatherND", "Abs"})
    assert not pattern.may_match({"Where", "Greater", "GatherND"})
    assert not pattern.may_match({"Where", "Less", "Neg"})


def test_each_rewrite_has_a_name_of_its_own_and_a_node_to_start_from():
    assert len({rule.name for rule in REWRITES}) == len(REWRITES) > 0
    assert all(rule.pattern.roots and rule.__doc__ for rule in REWRITES)


def test_findings_name_the_rewrites():
    found = [f for f in segops.diagnose(FOLDER / "sage_dynamo.onnx", domain_version=1) if f.kind == "rewrite"]
    assert {finding.rule for finding in found} == {"mean, gather-scatter"}
    assert str(found[0]).endswith("(mean) [mean, gather-scatter]")
    fused = segops.diagnose(FOLDER / "sage_dynamo.onnx")[0]
    assert (fused.node, fused.rule) == (found[0].node, "mean, gather-scatter, message-passing")


class Halves(Rewrite):
    """For the tests below."""

    name = "halves"
    stage = Stage.RAGGED
    pattern = op.Split(v.x)

    def check(self):
        require(len(self.node.outputs) == 2, "it has more parts")

    def replace(self):
        return dict(zip(self.node.outputs, self.op.several("SplitByRef", 2, self.x, num=2), strict=True))


@pytest.fixture
def halves():
    REWRITES.append(Halves)
    yield
    REWRITES.remove(Halves)


def test_a_new_rewrite_needs_no_list_of_operators_and_may_have_several_results(halves):
    model = parse("(float[4] x) => (float[2] y, float[2] z)", "y, c = Split<num_outputs = 2>(x) z = Neg(c)")
    check_rewrite(model, ["SplitByRef"], {"x": normal(4)})
    model = parse("(float[3] x) => (float[1] y)", "y, c, d = Split<num_outputs = 3>(x)")
    assert [str(f) for f in segops.diagnose(model)] == [
        "left: Split producing 'y': it has more parts [halves]"
    ]


def test_a_node_stays_if_a_result_in_use_has_no_replacement(halves, monkeypatch):
    monkeypatch.setattr(Halves, "replace", lambda self: self.op.several("SplitByRef", 2, self.x, num=2)[0])
    body = "y, z = Split<num_outputs = 2>(x)"
    check_rewrite(parse("(float[4] x) => (float[2] y)", body), ["SplitByRef"], {"x": normal(4)})
    check_rewrite(parse("(float[4] x) => (float[2] y, float[2] z)", body), [])


def test_facts_follow_an_edit_and_keep_what_it_did_not_touch():
    model = to_ir(parse("(float[2] a, float[3] b) => (y)", "c = Neg(a) d = Abs(c) y = Exp(d)"), None)
    facts, (kept, edited, last) = Facts(model), model.graph
    before = facts[kept.outputs[0]]
    assert facts[last.outputs[0]].shape == (2,)
    edited.replace_input_with(0, model.graph.inputs[1])
    facts.update()
    assert facts[last.outputs[0]].shape == (3,)
    assert facts[kept.outputs[0]] is before


def test_a_rewrite_that_could_not_work_is_refused(halves, monkeypatch):
    with pytest.raises(TypeError, match="must start from an operator"):
        type("Rootless", (Halves,), {"pattern": lookup()})
    monkeypatch.setattr(Halves, "pattern", op.Split(v.shape).named("node"))
    with pytest.raises(TypeError, match=r"binds \['node', 'shape'\]"):
        segops.optimize(parse("(float[4] x) => (float[2] y)", "y, z = Split<num_outputs = 2>(x)"))
