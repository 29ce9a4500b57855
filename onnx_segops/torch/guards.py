"""What a trace assumed, as conditions on the sizes of the model's inputs."""

import enum
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir
import sympy
import torch

from onnx_segops.torch import internals
from onnx_segops.torch.comparison import input_values
from onnx_segops.torch.inputs import Axis
from onnx_segops.torch.shapes import UNBOUNDED


class Need(enum.IntEnum):
    """When a guard becomes a check."""

    # Any branch of the user's own code is among these: no trial can show what its other side does.
    ALWAYS = enum.auto()
    # A known library asks about a size of 0 or 1, often only to take a shortcut to the same result.
    UNLESS_HARMLESS = enum.auto()
    # An operator asked, mostly to choose strides or a kernel, which mean nothing to ONNX.
    IF_HARMFUL = enum.auto()


@dataclass(frozen=True)
class Guard:
    condition: Any
    need: Need
    origin: str


class Sizes:
    """A symbol of our own for each dynamic axis. Unlike torch's it may be 0, and is never merged.

    ``tied`` has, for each symbol, those that the trace took to be equal to it, and itself.
    """

    def __init__(self, program: torch.onnx.ONNXProgram) -> None:
        self.axes: dict[Any, Axis] = {}
        self.values: dict[Any, ir.Value] = {}
        self._env: Any = None
        self._ours: dict[Any, Any] = {}
        self._traced: dict[Any, Any] = {}
        self._inputs: dict[Any, str] = {}
        exported: Any = program.exported_program
        self._ranges = exported.range_constraints
        fakes = {node.name: node.meta.get("val") for node in exported.graph.find_nodes(op="placeholder")}
        for position, (value, name) in input_values(program).items():
            for k, size in enumerate(getattr(fakes[name], "shape", ())):
                if isinstance(size, torch.SymInt) and value.shape is not None:
                    self._env, own, traced = internals.symbolic(size)
                    ours = value.shape[k]
                    if not isinstance(ours, int):
                        ours = sympy.Symbol(f"{value.name}.shape[{k}]", integer=True, nonnegative=True)
                        self.axes[ours], self.values[ours], self._traced[ours] = (position, k), value, traced
                    if own.is_Symbol:
                        self._ours.setdefault(own, sympy.sympify(ours))
                        self._inputs.setdefault(own, str(value.name))
        for ours, traced in self._traced.items():  # No axis has the size d itself in a stated 2 * d + 1.
            if len(roots := traced.free_symbols - self._ours.keys()) == 1 and (step := traced.coeff(*roots)):
                (root,) = roots
                self._ours[root] = sympy.floor((ours - traced.subs(root, 0)) / step)
        self.tied = {a: [b for b in self.axes if self._traced[a] == self._traced[b]] for a in self.axes}

    def guards(
        self, decisions: Iterable[internals.Decision], stated: Mapping[Axis, Any], came_traced: bool
    ) -> list[Guard]:
        """Those that are always needed come first."""
        if came_traced and self._env:
            decisions = [*internals.earlier_decisions(self._env), *decisions]
        found = [guard for decision in dict.fromkeys(decisions) for guard in self._of_decision(decision)]
        for ours, axis in self.axes.items():
            if dim := stated.get(axis):
                found += self._bounds(ours, getattr(dim, "min", None), getattr(dim, "max", None))
            elif came_traced and (span := self._ranges.get(self._traced[ours])) is not None:
                found += self._bounds(ours, span.lower if span.lower > 2 else 0, span.upper)
            traced = self._traced[ours].xreplace(self._ours)
            need = Need.ALWAYS if traced.has(sympy.floor) else Need.IF_HARMFUL
            found.append(Guard(sympy.Eq(ours, traced), need, "as in the example that was traced"))
        return self.distinct(found)

    def limits(self, decisions: Iterable[internals.Decision]) -> dict[str, internals.Place]:
        """By input, the first line that took a size of it as a number, or else that branched on one."""
        found: dict[str, internals.Place] = {}
        for env, expression, _, place, caller in sorted(decisions, key=lambda d: isinstance(d.answer, bool)):
            if env is self._env and (line := place or caller) and not line.in_known_library:
                for symbol in expression.free_symbols & self._inputs.keys():
                    found.setdefault(self._inputs[symbol], line)
        return found

    def looped(self, decisions: Iterable[internals.Decision]) -> set[str]:
        """The inputs of which an unrolled loop has fixed a size."""
        return {
            self._inputs[expression]
            for env, expression, _, place, _ in decisions
            if env is self._env and expression in self._inputs and place and not place.in_known_library
            if re.search(r"\bfor\b", place.source)
        }

    def distinct(self, guards: list[Guard]) -> list[Guard]:
        first: dict[Any, Guard] = {}
        for guard in sorted(guards, key=lambda guard: guard.need):
            if guard.condition.free_symbols and guard.condition.free_symbols <= self.axes.keys():
                first.setdefault(guard.condition, guard)
        return list(first.values())

    def _bounds(self, ours: Any, lower: Any, upper: Any) -> Iterator[Guard]:
        origin = "the bound that it was exported with"
        if lower:
            yield Guard(ours >= lower, Need.ALWAYS if lower > 2 else Need.UNLESS_HARMLESS, origin)
        if upper is not None and upper < UNBOUNDED:
            yield Guard(ours <= upper, Need.ALWAYS, origin)

    def _of_decision(self, decision: internals.Decision) -> Iterator[Guard]:
        env, expression, answer, place, caller = decision
        if env is not self._env:  # An attempt that torch gave up.
            return
        origin = f"as when {place or caller or 'an operator of torch'} was traced"
        is_branch = isinstance(expression, sympy.logic.boolalg.Boolean) and not expression.is_Symbol
        condition = expression.xreplace(self._ours)
        if not is_branch:  # The number is now a constant of the graph.
            yield Guard(sympy.Eq(condition, answer), Need.ALWAYS, origin)
            return
        condition = condition if answer else ~condition
        ranges = {s: env.var_to_range.get(s, internals.ValueRanges.unknown()) for s in condition.free_symbols}
        sizes = sorted(condition.free_symbols & self.axes.keys(), key=str)

        def holds_from(size: int) -> bool:
            known = ranges | dict.fromkeys(sizes, internals.ValueRanges(size, UNBOUNDED))
            return bool(internals.bound_sympy(condition, known).lower == sympy.true)

        if not sizes or holds_from(0):
            return
        is_shortcut = place and place.in_known_library and holds_from(2)
        need = Need.UNLESS_HARMLESS if is_shortcut else Need.ALWAYS
        if internals.free_unbacked_symbols(expression):  # torch would take any name in u for one of those.
            if place and (least := next(filter(holds_from, (1, 2)), None)):
                yield from (Guard(size > least - 1, need, origin) for size in sizes)
        elif place:
            yield Guard(condition, need, origin)
        elif not holds_from(2):
            yield Guard(condition, Need.IF_HARMFUL, origin)
