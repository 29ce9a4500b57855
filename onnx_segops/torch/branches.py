"""One trace's way through the model's branches on data."""

import contextlib
import operator
import types
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
import torch

from onnx_segops.torch import internals, loops, registry, syntax
from onnx_segops.torch.example_values import ExampleValues
from onnx_segops.torch.python_numbers import Namespaces, builtin_of
from onnx_segops.torch.shapes import assume_inputs_have_rows, assume_sizes_are_plain, is_about_small_sizes
from onnx_segops.torch.translations.nodes import Value, op

_MOST_BRANCHES, _MOST_NUMBERS = 32, 8
# So many skips make 8 ways through a model, which are all traced.
_MOST_SKIPS = 3
_COMPARISONS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le}
_COMPARISONS |= {">": operator.gt, ">=": operator.ge}


@torch.library.custom_op("segops_export::branch", mutates_args=())
def _branch(condition: torch.Tensor, position: int) -> torch.Tensor:
    """Keeps the condition of a trace's branch in its graph."""
    return condition.clone()


_branch.register_fake(lambda condition, position: torch.empty_like(condition))
BRANCH = torch.fx.node.has_side_effect(torch.ops.segops_export.branch.default)


@registry.translates(BRANCH)
def _translated(condition: Value, position: int) -> Value:
    return op.Identity(condition)


class Stop(BaseException):
    """Ends a trace. No handler for Exception, in the model or in torch, keeps it going."""


class Retrace(Stop):
    """Another trace will do better."""


class Unexportable(Stop):
    """Its arguments are the cause, and what to write instead."""


@dataclass(frozen=True)
class Branch:
    """If the model wanted a Python number, the condition is that it equals ``number``."""

    side: bool
    place: internals.Place | None
    number: int | None = None
    is_skip: bool = False  # The trace does the work that the other side skips, taking that to be harmless.


@dataclass
class Skips:
    """Whether a model's loops do their work on no rows too. That is begun once it has many skips."""

    are_allowed: bool
    are_ignored: bool = False


class Path:
    """Takes the ``given`` sides first, and then the example's."""

    def __init__(
        self, namespaces: Namespaces, skips: Skips, given: Sequence[Branch], keeps_loops: bool
    ) -> None:
        self.branches: list[Branch] = []
        self._namespaces, self._given = namespaces, given
        self._skips, self._skips_met = skips, 0
        self._values = ExampleValues()
        self.loops = loops.Loops(self._values.of, self.on_number) if keeps_loops else None
        self._answers: dict[Any, Any] = {}
        self._unrecorded: list[tuple[Any, int]] = []
        self._in_conditions: set[Any] = set()
        self._is_tracing = False

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """Around the run of the model's Python code."""
        with (
            self._namespaces.hiding(),
            internals.noting_fakes(self._values.originals),
            internals.after_each_function(self._record, builtin_of),
        ):
            self._is_tracing, token = True, loops.CURRENT.set(self.loops)
            try:
                yield
            finally:
                self._is_tracing = False
                loops.CURRENT.reset(token)

    @property
    def has_loops(self) -> bool:
        return self.loops is not None and self.loops.is_used

    def is_kept(self, symbol: Any) -> bool:
        """What one side learns of a symbol must not change the condition that leads there."""
        return symbol in self._in_conditions

    def on_condition(self, condition: Any, ranges: dict[Any, Any]) -> Any:
        return assume_inputs_have_rows(condition, ranges)

    def on_number(self, frame: types.FrameType) -> None:
        if self._is_tracing and self._namespaces.adopt(frame):
            raise Retrace

    def on_size(self, condition: Any, answer: bool, place: internals.Place) -> bool | None:
        """``if x.numel() == 0`` is traced on both sides, since torch's trace holds for sizes 0 and 1 too."""
        is_open = self._is_tracing and not (place.in_known_library or place.source.startswith("assert "))
        if not (is_open and is_about_small_sizes(condition)):
            return None
        # sympy would make every such condition plain True or False, since torch's sizes are positive.
        if (canonical := sympy.Symbol(str(condition))) in self._answers:
            return self._answers[canonical]  # type: ignore[no-any-return]
        sides = [internals.traced_size(side) for side in condition.args]
        if any(side is None for side in sides):
            return None
        position = len(self.branches)
        given = self._given[position] if position < len(self._given) else None
        self.branches.append(branch := given or self._skip(place) or Branch(answer, place))
        left, right = (torch.scalar_tensor(side, dtype=torch.long) for side in sides)
        BRANCH(_COMPARISONS[condition.rel_op](left, right), position)
        return self._remember(canonical, branch)

    def on_data(self, value: Any, ranges: dict[Any, Any], place: internals.Place | None) -> Any:
        """Answers what torch cannot tell of a symbolic value, or returns None."""
        expression = internals.symbolic(value)[2]
        is_branch = isinstance(value, torch.SymBool)
        if expression in self._answers:
            return self._answers[expression]
        if is_branch and place is None and (side := assume_sizes_are_plain(expression, ranges)) is not None:
            return side
        rule = registry.shortcut(place.function) if is_branch and place else None
        if rule and (side := rule(assume_sizes_are_plain(expression, ranges))) is not None:
            return side
        if not self._is_tracing:
            return None
        if isinstance(value, torch.SymFloat):
            raise Unexportable(
                "Python needs the value of a float that comes from data",
                "Keep it a tensor, and compute with torch's functions",
            )
        branch = self._next(expression, is_branch, place or internals.model_place())
        self._in_conditions |= internals.free_unbacked_symbols(expression)
        self._unrecorded.append((value if is_branch else value == branch.number, len(self.branches)))
        self.branches.append(branch)
        if place:
            self._record()
        if is_branch:
            return self._remember(expression, branch)
        return self._answers.setdefault(expression, branch.number)

    def _remember(self, condition: Any, branch: Branch) -> bool:
        """A skip's side says nothing of the condition, on which another line may branch."""
        if not branch.is_skip:
            self._answers[condition], self._answers[sympy.Not(condition)] = branch.side, not branch.side
        return branch.side

    def _skip(self, place: internals.Place | None) -> Branch | None:
        if not (place and self._skips.are_allowed):
            return None
        if (side := loops.IS_CHOOSING_ROUNDS.get() or syntax.working_side(place)) is None:
            return None
        if self._skips.are_ignored:
            return Branch(side, place, is_skip=True)
        self._skips_met += 1
        if self._skips_met > _MOST_SKIPS and not self._given:
            self._skips.are_ignored = True
            raise Retrace
        return None

    def _next(self, expression: Any, is_branch: bool, place: internals.Place | None) -> Branch:
        if len(self.branches) < len(self._given):
            return self._given[len(self.branches)]
        if is_branch and (skip := self._skip(place)):
            return skip
        taken = sum(not branch.is_skip for branch in self.branches)
        numbers = sum(branch.number is not None for branch in self.branches)
        if taken >= _MOST_BRANCHES or (not is_branch and numbers >= _MOST_NUMBERS):
            raise Unexportable(
                "the model walks over its data in Python, and a trace would hold for the example alone",
                "Use masks, torch.where and scatters, or torch.while_loop",
            )
        found = self._values.of(expression)
        if is_branch:
            return Branch(bool(found), place)
        if found is None:
            raise Unexportable(
                "Python needs the value of a number that comes from data",
                "Give the number to torch's functions, not to range() or to a list",
            )
        return Branch(True, place, int(found))

    def _record(self) -> None:
        """Inside an operator nothing is traced, so its questions wait until it has returned."""
        self._values.tracer = self._values.tracer or internals.current_tracer()
        waiting, self._unrecorded = self._unrecorded, []
        for condition, position in waiting:
            BRANCH(torch.scalar_tensor(internals.as_traced(condition), dtype=torch.bool), position)
