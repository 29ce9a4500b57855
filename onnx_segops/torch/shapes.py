"""Keeps sizes dynamic through torch's tracing."""

from collections.abc import Mapping
from typing import Any

import onnx_ir as ir
import torch

from onnx_segops.torch import internals

_UNBOUNDED = 2**31 - 1


def distinct_tensors(arguments: Any) -> Any:
    """Copies a tensor that is given twice, which torch would export as one input and one that is ignored."""
    seen: set[int] = set()

    def distinct(tensor: torch.Tensor) -> torch.Tensor:
        is_repeated = id(tensor) in seen
        seen.add(id(tensor))
        return tensor.detach().clone() if is_repeated else tensor

    return internals.tree_map_only(torch.Tensor, distinct, arguments)


def dynamic_counts(module: torch.nn.Module, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """``dynamic_shapes`` that leave free whatever may be a count, unless the model fixes it."""
    tensors = [leaf for leaf in internals.tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    index_shapes = {tensor.shape for tensor in tensors if not tensor.is_floating_point()}
    shapes = torch.export.ShapesCollection()
    for tensor in tensors:
        # Every axis of indices, masks and their weights is a count. Features and an image's axes are not.
        is_index = tensor.shape in index_shapes
        counts = tensor.shape if is_index else tensor.shape[: 2 if tensor.ndim == 3 else 1]
        shapes[tensor] = {k: torch.export.Dim.AUTO for k, size in enumerate(counts) if k == 0 or size > 1}
    return shapes.dynamic_shapes(module, args, dict(kwargs))


def _spans(program: torch.onnx.ONNXProgram) -> dict[str, Any]:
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


def assume_inputs_have_rows(condition: Any, ranges: dict[Any, Any]) -> Any:
    """Settles a branch on a data-dependent size, if inputs that are not empty all take the same side.

    GATConv asks whether its edges, some filtered and one added per node, number zero. torch gives up there,
    though for an input's own size it follows the example without a word.
    """
    if not (unknown := internals.free_unbacked_symbols(condition)):
        return None
    for size in ranges.keys() - set(unknown):
        if ranges[size].lower == 0 and ranges[size].upper > 0:
            ranges[size] = internals.ValueRanges(1, ranges[size].upper)
    answer = internals.bound_sympy(condition, ranges)
    return answer.lower if answer.is_singleton() else None
