"""Python's arithmetic on sizes. torch exports it in float32, and rounds a negative quotient up."""

import math
import operator
from typing import Any

import torch

from onnx_segops.torch.internals import free_unbacked_symbols, statically_known_true
from onnx_segops.torch.registry import edits_graph, replaces

# By name: what Python calls, and the ONNX operator that does the same on doubles.
FUNCTIONS: dict[str, tuple[Any, str]] = {
    "add": (operator.add, "Add"),
    "sub": (operator.sub, "Sub"),
    "mul": (operator.mul, "Mul"),
    "truediv": (operator.truediv, "Div"),
    "pow": (operator.pow, "Pow"),
    "neg": (operator.neg, "Neg"),
    "sym_float": (torch.sym_float, "Identity"),
    "sym_sqrt": (torch.sym_sqrt, "Sqrt"),
    "sym_max": (torch.sym_max, "Max"),
    "sym_min": (torch.sym_min, "Min"),
    "floor": (math.floor, "Floor"),
    "ceil": (math.ceil, "Ceil"),
    "round": (round, "Round"),
    "trunc": (math.trunc, "Identity"),  # The cast of the result truncates.
}


def exact_size(formula: Any) -> Any:
    """A formula is a number, or a list of a name in FUNCTIONS and of formulas."""
    if not isinstance(formula, list):
        return formula
    return FUNCTIONS[formula[0]][0](*map(exact_size, formula[1:]))


@edits_graph
def make_exact(module: torch.fx.GraphModule) -> None:
    """Replaces each integer that comes from a float, or from a division that may be negative."""
    for node in module.graph.nodes:
        if not isinstance(node.meta.get("val"), torch.SymInt):
            continue
        if node.target is operator.floordiv and not all(map(_is_natural, node.args)):
            formula = ["floor", ["truediv", *node.args]]
        elif _name(node) in ("floor", "ceil", "round", "trunc"):
            formula = [_name(node), _formula(node.args[0])]
        else:
            continue
        node.target, node.args = exact_size, (formula,)
    module.recompile()


def _name(node: torch.fx.Node) -> str:
    return getattr(node.target, "__name__", "").lstrip("_")


def _formula(arg: Any) -> Any:
    is_float = isinstance(arg, torch.fx.Node) and isinstance(arg.meta.get("val"), torch.SymFloat)
    return [_name(arg), *map(_formula, arg.args)] if is_float and _name(arg) in FUNCTIONS else arg


def _is_natural(arg: Any) -> bool:
    return statically_known_true((arg.meta["val"] if isinstance(arg, torch.fx.Node) else arg) >= 0)


@replaces(torch.chunk, torch.Tensor.chunk)
def chunk(original: Any, input: torch.Tensor, chunks: int, dim: int = 0) -> Any:
    """Slices, since torch cannot export a split by a computed size. Their number becomes a guard."""
    if isinstance(length := input.shape[dim], int) or chunks < 1 or free_unbacked_symbols(length):
        return original(input, chunks, dim)
    step = (length + chunks - 1) // chunks
    count = chunks if chunks == 1 or length > (chunks - 1) * step else int((length + step - 1) // step)
    return tuple(torch.ops.aten.slice(input, dim, k * step, (k + 1) * step) for k in range(count))


@replaces(torch.sym_max, torch.sym_min)
def extreme(original: Any, a: Any, b: Any) -> Any:
    """torch takes sizes to be positive, so to it ``max(n, 1)`` is plain ``n``, and ``min(n, 1)`` is 1."""
    for size, one in (a, b), (b, a):
        is_size = isinstance(size, torch.SymInt) and not free_unbacked_symbols(size)
        if is_size and isinstance(one, int) and one == 1 and statically_known_true(size >= 0):
            is_empty = 1 // (size + 1)
            return size + is_empty if original is torch.sym_max else 1 - is_empty
    return original(a, b)
