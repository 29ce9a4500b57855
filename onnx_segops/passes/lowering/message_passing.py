import math

import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.graph.builder import Builder
from onnx_segops.passes.lowering import _reduce, _rows
from onnx_segops.passes.lowering._call import Call
from onnx_segops.schemas.program import FOLDS, REDUCTIONS, Instruction, Level, parse

_RENAMED = {"greater_of": "Max", "lesser_of": "Min"}
_COMPARISONS = {"less": "Less", "less_equal": "LessOrEqual", "equal": "Equal"}


def form(call: Call) -> list[ir.Value]:
    """Every value is a float32 matrix. The edges stay in sorted order until they are written."""
    op, program, tensors = call.op, parse(call.attrs["program"]), call.variadic("tensors")
    graph, values = _Graph(call), list[ir.Value]()
    for step in program.instructions:
        given = [values[value] for value in step.operands]
        if step.tensor is None:
            values.append(_computed(op, step, given, graph))
            continue
        table = op.Reshape(call.wide(tensors[step.tensor]), [-1, step.width])
        if step.name == "source":
            table = op.Gather(table, graph.source(step.numbers[0]))
        elif step.name == "edge":
            table = op.Gather(table, graph.order)
        values.append(op.MatMul(*given, table) if step.name == "matmul" else table)
    results = []
    for result in program.results:
        rows = values[result.value]
        if program.instructions[result.value].level is Level.EDGE:
            positions = _rows.arange(op, op.Shape(graph.order))
            rows = op.Gather(rows, op.ScatterElements(positions, graph.order, positions))
        results.append(call.narrow(op.Reshape(rows, [-1, *result.dims]), tensors[0]))
    return results


class _Graph:
    """The edges that lie in a segment. Nodes that no result needs are dropped later."""

    def __init__(self, call: Call) -> None:
        op, self._call = call.op, call
        if (offsets := call.inputs.get("segments")) is not None:
            self._offsets, self.lengths = offsets, _rows.lengths(op, offsets)
            self.ids, self.count = _rows.segment_ids(op, offsets), op.Shape(self.lengths)
            if "order" in call.inputs:
                self.order = _rows.covered(op, call.inputs["order"], offsets)

    def source(self, row: int) -> ir.Value:
        op, sources = self._call.op, self._call.inputs["sources"]
        shape = op.Slice(op.Concat([1], op.Shape(sources), axis=0), [-2], [3])
        return _rows.covered(op, op.Gather(op.Reshape(sources, shape, allowzero=1), row), self._offsets)


def _computed(op: Builder, step: Instruction, given: list[ir.Value], graph: _Graph) -> ir.Value:
    name = step.name

    def number(value: float) -> ir.Value:
        return op.constant(value, TensorProto.FLOAT)

    if name == "number":
        return number(step.number)
    if name == "count":
        return op.Unsqueeze(op.Cast(graph.lengths, to=TensorProto.FLOAT), [1])
    if name == "spread":
        return op.Gather(given[0], graph.ids)
    if name in REDUCTIONS:
        return _reduce.plain(op, given[0], graph.ids, graph.count, name)
    if name == "columns":
        return op.Gather(given[0], list(step.numbers), axis=1)
    if name == "concat":
        return op.Concat(*given, axis=1)
    if name in FOLDS:
        groups = op.Reshape(given[0], [-1, *step.numbers])
        folded = op.call(f"Reduce{name.removeprefix('fold_').title()}", groups, [1], keepdims=0)
        if name != "fold_sum":  # onnxruntime's extremes may lose a NaN.
            nans = op.ReduceSum(op.Where(op.IsNaN(groups), number(math.nan), number(0)), [1], keepdims=0)
            folded = op.Add(folded, nans)
        return op.Reshape(folded, [-1, step.width])
    if name in _COMPARISONS:
        return op.Cast(op.call(_COMPARISONS[name], *given), to=TensorProto.FLOAT)
    if name == "leaky_relu":
        return op.Where(op.Less(given[0], number(0)), op.Mul(*given), given[0])
    if name == "where":
        return op.Where(op.Equal(given[0], number(0)), given[2], given[1])
    return op.call(_RENAMED.get(name, name.title()), *given)
