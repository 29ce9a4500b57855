"""``run --profile``. Nothing here judges a time."""

import numpy as np
import onnx

from onnx_segops.cli.profile import own_times
from tests.support.commands import command
from tests.support.rewrites import normal, parse


def test_the_calls_of_each_operator_in_one_run(tmp_path, monkeypatch):
    body = """pooled = ai.segops.SegmentReduce(x, lengths)
        y = Loop(count, yes, pooled) <body = step (int64 i, bool go, float[N] a) => (bool go, float[N] b) {
            b = Tanh(a) }>"""
    model = parse("(float[T] x, int64[N] lengths, int64 count) => (float[N] y)", body, "bool yes = {1}")
    model.graph.node[0].name = 'a "quoted" \\ name'
    monkeypatch.chdir(tmp_path)
    onnx.save(model, "model.onnx")
    np.savez("in.npz", x=normal(3), lengths=np.array([1, 2]), count=np.array(5))
    lines = command("run", "model.onnx", "in.npz", "--profile", "--backend", "cpu").splitlines()
    rows = [[cell.strip() for cell in line.split("|")[1:3]] for line in lines if line.startswith("|")]
    assert dict(rows[2:]) == {"SegmentReduce": "1", "Loop": "1", "Tanh": "5"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.npz", "model.onnx"]


def test_a_subgraph_is_counted_once():
    spans = [("Neg", 0, 5), ("Abs", 12, 3), ("If", 11, 6), ("Exp", 20, 4), ("Loop", 10, 20), ("Relu", 30, 1)]
    events = [{"args": {"op_name": name}, "ts": start, "dur": time} for name, start, time in spans]
    assert [own for _, own in own_times(events)] == [5, 3, 3, 4, 10, 1]
