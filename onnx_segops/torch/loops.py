"""Python's loops over a dynamic number of items, whose results are stacked, concatenated or assigned.

Such a loop is traced for a few rounds, each with a symbolic index. If the rounds do the same, and nothing
passes from one to the next, one of them becomes the body of a Loop: see ``rolling.py``.
"""

import contextvars
import dis
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from onnx_segops.torch import internals, registry
from onnx_segops.torch.translations.nodes import Value, op
from onnx_segops.torch.writes import Additions, Writes, places_of


@torch.library.custom_op("segops_export::round", mutates_args=())
def _round(count: Tensor, position: int) -> Tensor:
    """The index of any round of a loop."""
    return torch.full_like(count, position)


@torch.library.custom_op("segops_export::collect", mutates_args=())
def _collect(results: list[Tensor], count: int, dim: int, is_stack: bool) -> Tensor:
    """The results of all rounds, given those of a few."""
    raise NotImplementedError("only the exported model can run this loop")


@_collect.register_fake
def _(results: list[Tensor], count: int, dim: int, is_stack: bool) -> Tensor:
    shape: list[Any] = list(results[0].shape)
    if is_stack:
        return results[0].new_empty(count, *shape)
    shape[dim] = (
        count * shape[dim] if isinstance(shape[dim], int) else torch.library.get_ctx().new_dynamic_size()
    )
    return results[0].new_empty(shape)


_round.register_fake(lambda count, position: torch.empty_like(count))
ROUND, COLLECT = torch.ops.segops_export.round.default, torch.ops.segops_export.collect.default


@registry.translates(ROUND)
def _round_mark(count: Value, position: int) -> Value:
    return op.Identity(count)


@registry.translates(COLLECT)
def _collect_mark(results: Sequence[Value], *_: Any) -> Value:
    return op.Concat(*results, axis=0)


@dataclass(eq=False)
class _Loop:
    count: Any
    indices: list[Any]
    nodes: list[Any]
    is_collected: bool = False
    start: Any = None  # The last node before its first round.


class Loops:
    """Those of one trace. ``value_of`` gives a size on the example; ``visit`` is told who loops."""

    def __init__(self, value_of: Callable[[Any], Any], visit: Callable[[Any], None]) -> None:
        self.is_used = False
        self._value_of, self._visit = value_of, visit
        self._by_count: dict[Any, _Loop] = {}
        self._writes: dict[Any, Writes] = {}
        self._sums: dict[Any, tuple[Any, list[Tensor]]] = {}  # By partial sum, its start and its terms.
        self._starting: dict[Any, _Loop] = {}
        self._rounds: dict[torch.fx.Node, frozenset[torch.fx.Node]] = {}

    @property
    def any_uncollected(self) -> bool:
        return bool(self._writes) or not all(loop.is_collected for loop in self._by_count.values())

    def use(self) -> Any:
        self.is_used = True
        if frame := internals.model_frame():
            self._visit(frame)
        return frame

    def indices(self, count: Any) -> Iterator[Any]:
        """Sequences that one ``zip`` starts together share their loop."""
        frame = self.use()
        here = frame and (id(frame), frame.f_lasti)
        with internals.asked_by_the_model():
            loop = self._starting.get(here)
            if loop is not None and loop.count != count:
                loop = None
        self._starting[here] = loop = loop or self._loop(count)
        loop.start = next(iter(reversed(loop.nodes[0].graph.nodes)))
        yield loop.indices[0]
        self._starting.pop(here, None)
        yield from loop.indices[1:]

    def _loop(self, count: Any) -> _Loop:
        if (key := internals.symbolic(count)[2]) not in self._by_count:
            # Another number of rounds than the example's, so that a comparison shows any that Python counted.
            size, rounds = torch.scalar_tensor(count, dtype=torch.long), 2 + (self._value_of(key) == 2)
            marks = [ROUND(size, k) for k in range(rounds)]
            self._by_count[key] = _Loop(count, [m.item() for m in marks], [*map(internals.node_of, marks)])
            for index in self._by_count[key].indices:
                internals.check(index >= 0)
        return self._by_count[key]

    def collected(self, results: Sequence[Tensor], dim: int, is_stack: bool) -> Tensor | None:
        """None unless there is one result from each round of a loop."""
        for loop in self._by_count.values():
            found = (self._rounds_before(internals.node_of(x)) & {*loop.nodes} for x in results)
            if len(results) == len(loop.nodes) and list(found) == [{node} for node in loop.nodes]:
                loop.is_collected = True
                whole = COLLECT(list(results), loop.count, dim, is_stack)
                return whole.movedim(0, dim).contiguous() if is_stack else whole  # type: ignore[no-any-return]
        return None

    def assigned(self, x: Tensor, index: Any, value: Any) -> bool:
        """Whether ``x[index] = value`` belongs to a round, and so has been taken care of."""
        if not self._loops_since(x):
            return False
        return self._written(Writes(x), places_of(x, index), value)

    def added_at(self, x: Tensor, dim: int, index: Tensor, source: Tensor) -> bool:
        """Likewise for ``x.index_add_``."""
        return bool(self._loops_since(x)) and self._written(Additions(x, dim=dim), index, source)

    def summed(self, add: Callable[[Any, Any], Tensor], total: Any, term: Any) -> Tensor:
        """``add(total, term)``. If each round has added a term so, the last gives the sum of all rounds."""
        if not self._by_count:
            return add(total, term)
        first = {loop.nodes[0] for loop in self._by_count.values()}
        known = None
        for a, b in (total, term), (term, total):
            if isinstance(b, Tensor) and (rounds := self._rounds_of(b)):
                if isinstance(a, Tensor) and (earlier := self._sums.get(internals.node_of(a))):
                    known = earlier[0], [*earlier[1], b.clone()]
                elif rounds <= first and not self._rounds_of(a):
                    known = a.clone() if isinstance(a, Tensor) else a, [b.clone()]
        result = add(total, term)
        if known and (terms := self.collected(known[1], 0, True)) is not None:
            return (known[0] + terms.sum(0, dtype=result.dtype)).to(result.dtype)  # type: ignore[no-any-return]
        if known:
            self._sums[internals.node_of(result)] = known
        return result

    def _loops_since(self, x: Tensor) -> list[_Loop]:
        made = internals.node_of(x) if self._by_count else None
        return [loop for loop in self._by_count.values() if made and made <= loop.start]

    def _written(self, first: Writes, places: Tensor, value: Any) -> bool:
        rounds = self._rounds_of(places)
        if not (loop := next((k for k in self._loops_since(first.target) if rounds & {*k.nodes}), None)):
            return False
        key = id(first.target), internals.model_place()
        writes = self._writes.setdefault(key, first)
        writes.add(places, value)
        if len(writes.places) == len(loop.nodes) and not writes.is_target_used:
            every, values = (self.collected(parts, 0, False) for parts in (writes.places, writes.values))
            if every is not None and values is not None:
                self._writes.pop(key).apply(every, values)
        return True

    def _rounds_of(self, x: Any) -> frozenset[torch.fx.Node]:
        return self._rounds_before(internals.node_of(x) if isinstance(x, Tensor) else None)

    def _rounds_before(self, last: torch.fx.Node | None) -> frozenset[torch.fx.Node]:
        if last is not None and last not in self._rounds:
            for node in (node for node in last.graph.nodes if node not in self._rounds):
                before = () if node.target is COLLECT else map(self._rounds.__getitem__, node.all_input_nodes)
                self._rounds[node] = frozenset([node] if node.target is ROUND else ()).union(*before)
        return self._rounds[last] if last else frozenset()


CURRENT: contextvars.ContextVar[Loops | None] = contextvars.ContextVar("loops", default=None)
# Set while a loop over the positions in a mask asks whether it has a round for one of them.
IS_CHOOSING_ROUNDS = contextvars.ContextVar("choosing rounds", default=False)


def may_loop(count: Any) -> bool:
    """Whether the count is dynamic, and this trace keeps loops. The trace then counts as having one."""
    loops = CURRENT.get()
    if not (loops and isinstance(count, torch.SymInt) and internals.is_dynamic(count)):
        return False
    frame = internals.model_frame()
    if frame and dis.opname[frame.f_code.co_code[frame.f_lasti]] == "UNPACK_SEQUENCE":
        return False  # As in ``row, column = edge_index``.
    loops.use()
    return True


def rounds(count: Any) -> Iterator[Any]:
    """``range(count)``. The count becomes fixed if the loop cannot stay one."""
    if may_loop(count):
        yield from CURRENT.get().indices(count)  # type: ignore[union-attr]
    else:
        with internals.asked_by_the_model():
            count = int(count)
        yield from range(count)


def collected_numbers(numbers: Any) -> Tensor | None:
    """As ``Loops.collected``, for a list with an integer from each round, such as a length."""
    current = CURRENT.get()
    if not (current and current.is_used and type(numbers) in (list, tuple)):
        return None
    if not all(isinstance(n, torch.SymInt) for n in numbers):
        return None
    return current.collected([torch.full((), n, dtype=torch.long) for n in numbers], 0, True)


def row(x: Tensor, index: Any) -> Tensor:
    return x.index_select(0, torch.full((1,), index, dtype=torch.long, device=x.device))[0]


@dataclass(eq=False, repr=False)
class Items(Sequence[Any]):
    """Stands in for a list or a range of a dynamic length."""

    length: Any
    item: Callable[[Any], Any]

    def __len__(self) -> int:
        """``list`` asks this only to reserve room. The model's own ``len`` is given ``length``."""
        raise TypeError("a list of a dynamic length has none in Python")

    def __bool__(self) -> bool:
        with internals.asked_by_the_model():
            return bool(self.length > 0)

    def __iter__(self) -> Iterator[Any]:
        return map(self.item, rounds(self.length))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(self)[index]
        return self.item(index + self.length if type(index) is int and index < 0 else index)

    def __eq__(self, other: object) -> bool:
        raise TypeError("a list of a dynamic length is compared")

    __hash__ = None  # type: ignore[assignment]

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise TypeError(f"{func.__name__} is given a list of a dynamic length")
