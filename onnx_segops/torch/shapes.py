"""Keeps sizes dynamic through torch's tracing."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any
from unittest import mock

import onnx_ir as ir
import torch
from torch.fx.experimental.symbolic_shapes import ShapeEnv, free_unbacked_symbols
from torch.utils import _pytree as pytree
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

_UNBOUNDED = 2**31 - 1


def distinct_tensors(arguments: Any) -> Any:
    """Copies a tensor that is given twice, which torch would export as one input and one that is ignored."""
    seen: set[int] = set()

    def distinct(tensor: torch.Tensor) -> torch.Tensor:
        is_repeated = id(tensor) in seen
        seen.add(id(tensor))
        return tensor.detach().clone() if is_repeated else tensor

    return pytree.tree_map_only(torch.Tensor, distinct, arguments)


def dynamic_counts(module: torch.nn.Module, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """``dynamic_shapes`` that leave free whatever may be a count, unless the model fixes it."""
    tensors = [leaf for leaf in pytree.tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    index_shapes = {tensor.shape for tensor in tensors if not tensor.is_floating_point()}
    shapes = torch.export.ShapesCollection()
    for tensor in tensors:
        # Every axis of indices, masks and their weights is a count. Features and an image's axes are not.
        is_index = tensor.shape in index_shapes
        counts = tensor.shape if is_index else tensor.shape[: 2 if tensor.ndim == 3 else 1]
        shapes[tensor] = {k: torch.export.Dim.AUTO for k, size in enumerate(counts) if k == 0 or size > 1}
    return shapes.dynamic_shapes(module, args, dict(kwargs))


def _spans(program: torch.onnx.ONNXProgram) -> dict[str, ValueRanges]:
    ranges = program.exported_program.range_constraints if program.exported_program else {}
    return {str(size): span for size, span in ranges.items()}


def declare_fixed_sizes(program: torch.onnx.ONNXProgram) -> None:
    """torch leaves a symbol where the trace holds for one size only, so a runtime would accept any."""
    fixed = {size: int(span.lower) for size, span in _spans(program).items() if span.is_singleton()}
    for value in (*program.model.graph.inputs, *program.model.graph.outputs):
        if value.shape is not None:
            value.shape = ir.Shape([fixed.get(str(dim), dim) for dim in value.shape])


def limited_inputs(program: torch.onnx.ONNXProgram) -> list[str]:
    """The inputs whose shape the trace fixed, or bounded by taking a branch on one of their sizes."""
    spans = _spans(program)
    # Any trace may assume that a size is neither 0 nor 1.
    bounded = {size for size, span in spans.items() if span.lower > 2 or span.upper < _UNBOUNDED}
    return [
        str(value.name)
        for value in program.model.graph.inputs
        if value.shape and (value.shape.is_static() or bounded.intersection(map(str, value.shape)))
    ]


@contextlib.contextmanager
def assuming_inputs_have_rows() -> Iterator[None]:
    """Settles a branch on a data-dependent size, if inputs that are not empty all take the same side.

    GATConv asks whether its edges, some filtered and one added per node, number zero. torch gives up there,
    though for an input's own size it follows the example without a word.
    """
    original = ShapeEnv.evaluate_sym_node

    def evaluate(env: ShapeEnv, node: Any, size_oblivious: bool = False, fallback_value: Any = None) -> Any:
        if fallback_value is None and node.pytype is bool and (unknown := free_unbacked_symbols(node.expr)):
            ranges = {
                size: env.var_to_range.get(size, ValueRanges.unknown()) for size in node.expr.free_symbols
            }
            for size in ranges.keys() - set(unknown):
                if ranges[size].lower == 0 and ranges[size].upper > 0:
                    ranges[size] = ValueRanges(1, ranges[size].upper)
            if (answer := bound_sympy(node.expr, ranges)).is_singleton():
                return answer.lower
        return original(env, node, size_oblivious, fallback_value)

    with mock.patch.object(ShapeEnv, "evaluate_sym_node", evaluate):
        yield
