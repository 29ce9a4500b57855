"""Writes guards into a model, as checks that fail by name."""

import functools
import warnings
from typing import Any

import numpy as np
import onnx_ir as ir
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from onnx_segops.graph.assumptions import assume, hold_back
from onnx_segops.graph.builder import Builder
from onnx_segops.passes.rewrite.editing import Names
from onnx_segops.torch.guards import Guard, Sizes
from onnx_segops.torch.shapes import is_read

# By the name of the function in sympy or torch. Sizes are computed as doubles, which hold them exactly.
_OPERATORS = {
    name: operator
    for operator, names in {
        "Add": "Add",
        "Mul": "Mul",
        "Div": "IntTrueDiv FloatTrueDiv CleanDiv",
        "Pow": "Pow PowByNatural FloatPow",
        "Max": "Max",
        "Min": "Min",
        "Abs": "Abs",
        "Floor": "floor FloorToInt",
        "Ceil": "ceiling CeilToInt",
        "Round": "RoundToInt",
        "Sqrt": "OpaqueUnaryFn_sqrt",
        "Identity": "ToFloat Identity",
        "Equal": "Equality",
        "Less": "StrictLessThan",
        "LessOrEqual": "LessThan",
        "Greater": "StrictGreaterThan",
        "GreaterOrEqual": "GreaterThan",
        "And": "And",
        "Or": "Or",
        "Not": "Not",
    }.items()
    for name in names.split()
}


class _Python(StrPrinter):  # type: ignore[misc]
    """Prints a condition as the model's author would write it."""

    def _print_Relational(self, expr: Any) -> str:
        return f"{self._print(expr.lhs)} {expr.rel_op} {self._print(expr.rhs)}"

    def _print(self, expr: Any, **settings: Any) -> str:
        name = type(expr).__name__
        if sign := {"Mod": "%", "PythonMod": "%", "IntTrueDiv": "/", "FloatTrueDiv": "/"}.get(name):
            return f" {sign} ".join(self.parenthesize(arg, PRECEDENCE["Mul"]) for arg in expr.args)
        return self._print(expr.args[0]) if name == "ToFloat" else str(super()._print(expr, **settings))


def insert_checks(model: ir.Model, guards: list[Guard], sizes: Sizes) -> None:
    if not guards:
        return
    graph, names = model.graph, Names(model)
    op = Builder(lambda op_type: names(f"size_check/{op_type}"))
    # The checks come first, so that a broken assumption is not reported as some later node's failure.
    concerned = {sizes.values[symbol] for guard in guards for symbol in guard.condition.free_symbols}
    held = [v for v in graph.inputs if v in concerned and is_read(v) and not v.is_graph_output()]
    computed: dict[Any, ir.Value] = {}

    def compute(expr: Any) -> ir.Value:
        if expr not in computed:
            if expr in sizes.axes:
                size = op.Gather(op.Shape(sizes.values[expr]), sizes.axes[expr][1])
                computed[expr] = op.Cast(size, to=ir.DataType.DOUBLE)
            elif expr.is_number:
                computed[expr] = op.constant(np.float64(expr))
            else:
                computed[expr] = _apply(op, type(expr).__name__, [compute(arg) for arg in expr.args])
        return computed[expr]

    results = []
    for guard in guards:
        statement = f"{_Python().doprint(guard.condition)}, {guard.origin}"
        try:
            violation = op.Cast(op.Not(compute(guard.condition)), to=ir.DataType.INT64)
        except NotImplementedError as error:
            warnings.warn(f"the export assumes that {statement}, and cannot check {error}", stacklevel=2)
        else:
            results.append(assume(op, statement, violation, names))
    if not results:
        return
    passed = functools.reduce(op.Add, results)
    for value in held:
        hold_back(op, value, len(value.shape or ()), passed)
    if len(graph):
        graph.insert_before(graph[0], op.nodes)
    else:
        graph.extend(op.nodes)
    if not held:
        _hold_outputs(graph, Builder(lambda op_type: names(f"size_check/{op_type}")), passed, names)


def _hold_outputs(graph: ir.Graph, op: Builder, passed: ir.Value, names: Names) -> None:
    for k, value in enumerate(graph.outputs):
        graph.outputs[k] = checked = op.Reshape(value, op.Add(op.Shape(value), passed), allowzero=1)
        checked.type, checked.shape = value.type, value.shape
        if not (value.is_graph_input() or value.is_initializer()):
            checked.name, value.name = value.name, names(f"{value.name}/unchecked")
    graph.extend(op.nodes)


def _apply(op: Builder, name: str, args: list[ir.Value]) -> ir.Value:
    if name in _OPERATORS:
        call = functools.partial(op.call, _OPERATORS[name])
        return functools.reduce(call, args) if args[1:] else call(*args)
    match name:
        case "Unequality":
            return op.Not(op.Equal(*args))
        case "FloorDiv":
            return op.Floor(op.Div(*args))
        case "Mod" | "PythonMod":
            return op.Sub(args[0], op.Mul(args[1], op.Floor(op.Div(*args))))
        case "TruncToInt" | "TruncToFloat":
            return op.Cast(op.Cast(*args, to=ir.DataType.INT64), to=ir.DataType.DOUBLE)
        case "OpaqueUnaryFn_log2":
            exponent = op.Div(op.Log(*args), np.log(np.float64(2)))
            whole = op.Round(exponent)
            return op.Where(op.Equal(op.Pow(np.float64(2), whole), *args), whole, exponent)
    raise NotImplementedError(name)
