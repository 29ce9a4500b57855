"""Exports a model once for each way through its branches on data, and joins the results."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import torch

from onnx_segops.torch import internals, registry
from onnx_segops.torch.branches import BRANCH, Branch, Path, Retrace, Skips, Stop, Unexportable
from onnx_segops.torch.explaining import explained, is_raised_by_the_model
from onnx_segops.torch.python_numbers import Namespaces
from onnx_segops.torch.rolling import roll
from onnx_segops.torch.shapes import declare_fixed_sizes

MOST_PATHS = 8


@dataclass
class Trace:
    """``conditions`` are values of the program's graph, one for each of ``branches``."""

    program: Any
    decisions: list[internals.Decision]
    branches: list[Branch]
    conditions: list[ir.Value]
    has_loops: bool

    def drop_skips(self) -> None:
        kept = [k for k, branch in enumerate(self.branches) if not branch.is_skip]
        self.branches, self.conditions = [self.branches[k] for k in kept], [self.conditions[k] for k in kept]


def trace_paths(
    export: Callable[[bool], Any], keeps_loops: bool, skips: Skips, start: internals.Place | None
) -> list[Trace]:
    """The example's trace comes first. ``export(quietly)`` calls torch; the model begins at ``start``."""
    trace = functools.partial(_trace, export, Namespaces(), skips, start)
    traces = [trace((), keeps_loops)]
    waiting = list(_other_sides(traces[0], 0))
    unreachable: set[Any] = set()
    for given in waiting:
        turn = given[-1]
        if turn in unreachable:
            continue
        if len(traces) == MOST_PATHS:
            _warn(turn, f"there are more than {MOST_PATHS} ways through the model's branches")
            break
        try:
            other = trace(given, traces[0].has_loops)
        except torch.onnx.OnnxExporterError as error:
            unreachable.add(turn)
            if not is_raised_by_the_model(error.__context__):
                _warn(turn, f"on the other, {error}")
            continue
        if other.branches[: len(given)] != given or _interface(other) != _interface(traces[0]):
            unreachable.add(turn)
            _warn(turn, "the other has results of another number, type or rank, or fixes a size")
            continue
        traces.append(other)
        waiting += _other_sides(other, len(given))
    return traces


def _warn(turn: Branch, reason: str) -> None:
    message = f"the export holds only for one side of the branch at {turn.place}, and checks that: {reason}"
    warnings.warn(message, stacklevel=6)


def _other_sides(trace: Trace, start: int) -> Iterator[list[Branch]]:
    for k, branch in enumerate(trace.branches[start:], start):
        if branch.number is not None:
            warnings.warn(
                f"the export holds only where the number that {branch.place} takes from data is "
                f"{branch.number}, and checks that. Give it to torch's functions, not to range() or a list",
                stacklevel=6,
            )
        elif not (branch.is_skip or (branch.place and branch.place.source.startswith("assert "))):
            yield [*trace.branches[:k], Branch(not branch.side, branch.place)]


def _interface(trace: Trace) -> Any:
    graph = trace.program.model.graph
    fixed = [
        [size if isinstance(size, int) else None for size in value.shape or ()] for value in graph.inputs
    ]
    return fixed, [(value.type, len(value.shape or ())) for value in graph.outputs]


def _trace(
    export: Callable[[bool], Any],
    namespaces: Namespaces,
    skips: Skips,
    start: internals.Place | None,
    given: Sequence[Branch],
    keeps_loops: bool,
) -> Trace:
    quietly = bool(given)
    while True:
        path = Path(namespaces, skips, given, keeps_loops)
        try:
            with (
                internals.deciding_branches(path) as decisions,
                internals.capturing(functools.partial(_capturing, path, bool(given))),
                internals.after_translation(functools.partial(_finish, path)),
                internals.completing_arithmetic(),
                internals.reusing_translations(),
                internals.remembering_lines(),
                internals.matching_constants_exactly(),
                internals.without_noise(),
                registry.applied(),
            ):
                program = export(quietly)
        except Retrace:
            quietly = True
            continue
        except (Stop, torch.onnx.OnnxExporterError) as error:
            if skips.are_ignored and not (given or path.has_loops):
                quietly, skips.are_allowed, skips.are_ignored = True, False, False
                continue
            if not path.has_loops or is_raised_by_the_model(error):
                raise explained(error, start=start) from None
            quietly, keeps_loops = True, False
            continue
        declare_fixed_sizes(program)
        # If torch fell back on Dynamo, the graph is not that of our trace.
        count = len(program.exported_program.graph.find_nodes(op="call_function", target=BRANCH))
        conditions = [program.model.graph.outputs.pop() for _ in range(count)][::-1]
        return Trace(program, decisions, path.branches[:count], conditions, path.has_loops)


@contextlib.contextmanager
def _capturing(path: Path, is_detour: bool) -> Iterator[None]:
    """After a failure torch tries Dynamo, which is slow, and follows no branch on data."""
    try:
        with path.tracing():
            yield
        if path.loops and path.loops.any_uncollected:
            raise Stop
    except Exception as error:
        if is_detour or path.branches or path.has_loops or isinstance(error, internals.DataDependent):
            raise Stop from error
        raise


def _finish(path: Path, model: ir.Model) -> None:
    _return_conditions(model)
    if path.has_loops and not roll(model):
        raise Stop


def _return_conditions(model: ir.Model) -> None:
    """As outputs they outlast torch's optimizer."""
    traced = {node.meta.get("node"): node for node in model.graph}
    found = {k.args[1]: node.outputs[0] for k, node in traced.items() if k and k.target is BRANCH}
    inner = (node.meta.get("node") for function in model.functions.values() for node in function)
    if sorted(found) != list(range(len(found))) or any(k and k.target is BRANCH for k in inner):
        raise Unexportable("the model branches on data inside torch.cond or a loop", "Use torch.cond there")
    model.graph.outputs.extend(found[k] for k in sorted(found))
