"""What a finished export does not hold for, in the words of ``export``'s warnings."""

from collections.abc import Iterator, Mapping

import torch

from onnx_segops.torch import internals
from onnx_segops.torch.comparison import Comparison, Eager
from onnx_segops.torch.inputs import Inputs
from onnx_segops.torch.shapes import limited_inputs

# A session for larger weights would take much of the export's time and memory.
_LARGEST_TRIED = 1 << 28


def of_sizes(
    program: torch.onnx.ONNXProgram, limits: Mapping[str, internals.Place], looped: set[str]
) -> Iterator[str]:
    """``limits`` has, by input, the line that depends on one of its sizes."""
    if not (limited := limited_inputs(program, looped)):
        return
    start = f"the export holds only for some shapes of {', '.join(limited)}"
    if place := next((limits[name] for name in limited if name in limits), None):
        yield (
            f"{start}, since {place}, `{place.source}`, depends on a size in Python. Give sizes to torch's "
            "functions, and in place of a loop use masks, scatters or torch.while_loop"
        )
    else:
        yield (
            f"{start}, since the model's code depends on them. State in dynamic_shapes which sizes vary, "
            "and torch says what limits them"
        )


def of_numbers(module: torch.nn.Module, example: Inputs) -> Iterator[str]:
    """Such an int is often a count, as ``num_graphs`` is, or the ``batch_size`` of a sampled graph."""
    arguments = internals.combine_args(module, *example.call())
    found = [
        f"{path[0].key}{internals.keystr(path[1:])} = {leaf}"
        for path, leaf in internals.tree_leaves_with_path(arguments)
        if type(leaf) is int
    ]
    if found:
        yield (
            f"the export has {', '.join(found)} as constants, since a Python int is not an input. "
            "Pass one that varies as a 0-D tensor"
        )


def of_unread(names: list[str]) -> Iterator[str]:
    if names:
        yield (
            f"no output depends on the values of {', '.join(names)}. If the model keeps something from an "
            "earlier call, as a layer with cached=True does, the export holds that as a constant"
        )


def of_results(program: torch.onnx.ONNXProgram, eager: Eager, example: Inputs) -> Iterator[str]:
    """A trace misses what Python does behind torch's back, such as with the text of a size."""
    weights = (value.const_value for value in program.model.graph.initializers.values())
    if sum(tensor.nbytes for tensor in weights if tensor is not None) <= _LARGEST_TRIED:
        with Comparison(program, eager) as comparison:
            difference = comparison.fault(example)
        if difference:
            yield f"the exported model does not reproduce the example: {difference}"
