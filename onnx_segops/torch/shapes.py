"""Keeps sizes dynamic through torch's tracing."""

import contextlib
import itertools
from collections.abc import Collection, Mapping
from typing import Any

import onnx_ir as ir
import sympy
import torch

from onnx_segops.torch import internals
from onnx_segops.torch.comparison import Eager
from onnx_segops.torch.inputs import Axis, Inputs

UNBOUNDED = 2**31 - 1
_MOST_TRIALS = 32


def counting_axes(example: Inputs) -> set[Axis]:
    """The axes that are dynamic by default, unless the model fixes them."""
    tensors = example.tensors()
    index_shapes = {tensor.shape for tensor in tensors.values() if not tensor.is_floating_point()}
    # Every axis of indices, masks and their weights is a count. Features and an image's axes are not.
    return {
        (position, k)
        for position, tensor in tensors.items()
        for k in range(
            tensor.ndim if tensor.shape in index_shapes or tensor.ndim < 2 else 1 + (tensor.ndim == 3)
        )
    }


def dynamic_shapes(module: torch.nn.Module, example: Inputs, axes: Collection[Axis]) -> Any:
    shapes = torch.export.ShapesCollection()
    for position, tensor in example.tensors().items():
        shapes[tensor] = {k: torch.export.Dim.AUTO for k in range(tensor.ndim) if (position, k) in axes}
    return shapes.dynamic_shapes(module, *example.call())


def stated_axes(module: torch.nn.Module, example: Inputs, options: Mapping[str, Any]) -> dict[Axis, Any]:
    """The Dim or the name of each axis that ``dynamic_shapes`` or ``dynamic_axes`` makes dynamic."""
    arguments, shapes = internals.combine_args(module, *example.call()), options.get("dynamic_shapes")
    found: dict[int, Any] = {}
    if shapes is None:
        tensors = [leaf for leaf in internals.tree_leaves(arguments) if isinstance(leaf, torch.Tensor)]
        for tensor, name in zip(tensors, options.get("input_names") or arguments, strict=False):
            found[id(tensor)] = dict.fromkeys(options["dynamic_axes"].get(name) or (), name)
    elif shapes and isinstance(shapes, dict | list | tuple):
        tree = arguments if isinstance(shapes, dict) else type(shapes)(arguments.values())
        # torch explains a statement that does not fit the arguments when it exports.
        with contextlib.suppress(internals.UserError):
            internals.map_with_shapes(
                lambda _, leaf, dims: found.update({id(leaf): dims}), tree, shapes, tree_name="inputs"
            )
    return {
        (position, k % tensor.ndim): dim
        for position, tensor in example.tensors().items()
        if tensor.ndim and isinstance(dims := found.get(id(tensor)), dict | list | tuple)
        for k, dim in (dims.items() if isinstance(dims, dict) else enumerate(dims))
        if not (dim is None or isinstance(dim, int) or dim == torch.export.Dim.STATIC)
    }


def growing_axes(eager: Eager, example: Inputs, axes: Collection[Axis]) -> set[Axis]:
    """The most of ``axes``, whose size is 0 or 1, that the model also takes at size 2."""

    def ranks(grown: Collection[Axis]) -> list[int] | None:
        results = eager.attempt(example.resized(dict.fromkeys(grown, 2)))
        return None if results is None else [result.ndim for result in results]

    if not axes or (expected := ranks(())) is None:
        return set()
    first = {axis for axis in axes if axis[1] == 0}
    others = sorted(set(axes) - first)
    by_size = (
        c for n in range(len(axes), 0, -1) for c in itertools.combinations([*sorted(first), *others], n)
    )
    choices = itertools.chain(itertools.islice(by_size, _MOST_TRIALS), [first])
    return next((set(chosen) for chosen in choices if ranks(chosen) == expected), set())


def _spans(program: torch.onnx.ONNXProgram) -> dict[str, Any]:
    ranges = program.exported_program.range_constraints if program.exported_program else {}
    return {str(size): span for size, span in ranges.items()}


def declare_fixed_sizes(program: torch.onnx.ONNXProgram) -> None:
    """torch leaves a symbol where the trace holds for one size only, so a runtime would accept any."""
    fixed = {size: int(span.lower) for size, span in _spans(program).items() if span.is_singleton()}
    for value in (*program.model.graph.inputs, *program.model.graph.outputs):
        if value.shape is not None:
            value.shape = ir.Shape([fixed.get(str(dim), dim) for dim in value.shape])


def limited_inputs(program: torch.onnx.ONNXProgram, looped: Collection[str]) -> list[str]:
    """The inputs whose shape the trace fixed, or bounded by a branch on a size. Loops fixed ``looped``."""
    spans = _spans(program)
    # Any trace may assume that a size is neither 0 nor 1.
    bounded = {size for size, span in spans.items() if span.lower > 2 or span.upper < UNBOUNDED}
    return [
        str(value.name)
        for value in program.model.graph.inputs
        if value.name in looped
        or (value.shape and (value.shape.is_static() or bounded.intersection(map(str, value.shape))))
    ]


def unread_inputs(model: ir.Model) -> list[str]:
    """The inputs whose values no output depends on."""
    return [str(value.name) for value in model.graph.inputs if not is_read(value)]


def is_read(value: ir.Value) -> bool:
    readers = {use.node.op_type for use in value.uses() if use.node.graph is not None}
    return value.is_graph_output() or bool(readers - {"Shape", "Size"})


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


def assume_sizes_are_plain(condition: Any, ranges: dict[Any, Any]) -> bool | None:
    """The side that all sizes above 1 take. Operators ask in order to choose strides or a kernel."""
    plain = {
        size: internals.ValueRanges(max(span.lower, 2), span.upper)
        for size, span in ranges.items()
        if span.is_int and span.lower > -UNBOUNDED and span.upper >= 2
    }
    answer = internals.bound_sympy(condition, ranges | plain)
    if answer.is_singleton():
        return bool(answer.lower)
    if not isinstance(condition, sympy.Eq | sympy.Ne) or not all(
        r.is_int and r.upper >= 2 for r in ranges.values()
    ):
        return None
    # A stride has max(1, size) in it, and any tensor may be taken as not contiguous.
    is_stride = any(type(x).__name__ == "Max" and 1 in x.args for x in sympy.preorder_traversal(condition))
    return isinstance(condition, sympy.Ne) if is_stride or condition.rhs in (0, 1) else None


def is_about_small_sizes(condition: Any) -> bool:
    """Whether a comparison of integers goes one way for all sizes above 1, and another for some below."""

    def is_settled(least: int) -> bool:
        ranges = dict.fromkeys(condition.free_symbols, internals.ValueRanges(least, UNBOUNDED))
        return bool(internals.bound_sympy(condition, ranges).is_singleton())

    if not (condition.is_Relational and condition.lhs.is_integer and condition.rhs.is_integer):
        return False
    return is_settled(2) and not is_settled(0)
