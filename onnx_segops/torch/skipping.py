"""Tries whether a model may do the work that its loops skip on no rows, as for an expert without tokens."""

import contextlib

import torch

from onnx_segops.torch import internals
from onnx_segops.torch.comparison import Comparison, Eager, Verdict
from onnx_segops.torch.guards import Sizes
from onnx_segops.torch.inputs import Inputs
from onnx_segops.torch.paths import Trace
from onnx_segops.torch.probing import small_probes


class SkipTrial:
    """``program`` runs the graph of ``trace``, which must not have been joined with others yet."""

    def __init__(self, trace: Trace, program: torch.onnx.ONNXProgram, eager: Eager, example: Inputs) -> None:
        self._places = {branch.place for branch in trace.branches if branch.is_skip}
        self._probes: list[tuple[Inputs, set[internals.Place | None]]] = []
        outputs = program.model.graph.outputs
        count = len(outputs)
        outputs.extend(trace.conditions)
        with Comparison(program, eager) as comparison:
            for inputs in small_probes(Sizes(program), example):
                skipped: set[internals.Place | None] = set()
                self._probes.append((inputs, skipped))
                with contextlib.suppress(Exception):  # The probe then shows nothing of any skip.
                    taken = zip(trace.branches, comparison.run(inputs)[count:], strict=True)
                    skipped.update(branch.place for branch, side in taken if bool(side) != branch.side)
        for _ in trace.conditions:
            outputs.pop()

    def passes(self, comparison: Comparison) -> bool:
        """Whether the finished model never differs from eager, and agrees where each line skips."""
        unseen = set(self._places)
        for inputs, skipped in self._probes:
            if (verdict := comparison.judge(inputs)) is Verdict.DIFFERS:
                return False
            if verdict is Verdict.AGREES:
                unseen -= skipped
        return not unseen
