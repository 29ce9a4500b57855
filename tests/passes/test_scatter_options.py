"""Rewrites keep the meaning of a scatter that drops negative indices, or gives ``arg``."""

import numpy as np

import onnx_segops as segops
from tests.support.rewrites import check_rewrite, normal, parse
from tests.support.runners import BACKENDS, session

SIGNATURE = "(float[T] x, int64[T] index, int64[T] source) => (float[?] y)"
FEEDS = {"x": normal(5), "index": np.array([0, -1, 2, 0, -3]), "source": np.array([4, -1, 0, 1, 1])}
DROPS = "ai.segops.ScatterReduce<drop_negative = 1>"


def check(body, expected):
    model = parse(SIGNATURE, body, "int64 three = {3}")
    model.opset_import[1].version = 2
    check_rewrite(model, expected, FEEDS)


def test_only_a_node_that_drops_needs_version_2():
    for flag, version in ((0, 1), (1, 2)):
        imports = segops.models.scatter_reduce(drop_negative=flag).opset_import
        assert [opset.version for opset in imports if opset.domain == segops.DOMAIN] == [version]


def test_a_gather_joins_the_scatter():
    check(f"rows = Gather(x, source) y = {DROPS}(rows, index, three)", ["GatherScatterReduce"])


def test_a_mean_needs_a_count_that_drops_too():
    start = f"t = Shape(x) ones = Expand(f1, t) sums = {DROPS}(x, index, three)"
    end = "(ones, index, three) y = Div(sums, counts)"
    check(f"{start} counts = {DROPS}{end}", ["ScatterReduce"])
    check(f"{start} counts = ai.segops.ScatterReduce<wrap_negative = 1>{end}", ["ScatterReduce"] * 2)


def test_rows_that_read_back_another_segment_are_no_softmax():
    body = f"""peaks = ai.segops.ScatterReduce<drop_negative = 1, reduction = "max">(x, index, three)
        peak = Gather(peaks, index) shifted = Sub(x, peak) powers = Exp(shifted)
        sums = {DROPS}(powers, index, three) sum = Gather(sums, index) y = Div(powers, sum)"""
    check(body, ["ScatterReduce"] * 2)


def test_arg_stays_only_where_it_is_read():
    body = """rows = Gather(x, source)
        peaks, arg = ai.segops.ScatterReduce<drop_negative = 1, reduction = "max">(rows, index, three)"""
    check(body + " y = Cast<to = 1>(arg)", ["ScatterReduce"])
    check(body + " y = Neg(peaks)", ["GatherScatterReduce"])
    model = segops.models.segment_reduce(reduction="max", arg=True)
    model.graph.output.pop()
    assert [list(found.output) for found in segops.optimize(model).graph.node] == [["reduced"]]


def test_a_sum_may_leave_arg_unnamed():
    model = segops.models.segment_reduce(row_shape=())
    model.graph.node[0].output.append("")
    model.opset_import[1].version = 2
    segops.check_model(model)
    for backend in BACKENDS:
        (sums,) = session(model, backend).run(None, {"data": np.float32([1, 2]), "segments": np.array([2])})
        assert sums.tolist() == [3]
