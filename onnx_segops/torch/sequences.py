"""What stands in for a list whose length varies, while a model is traced.

The functions that know these lists take them whole. A loop over one may stay a loop. Any other use makes the
items, which fixes their number.
"""

import functools
from collections import UserList
from collections.abc import Iterator
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from onnx_segops.torch import internals, loops
from onnx_segops.torch.requiring import require


class LazyList(UserList[Any]):
    """It has an item for each element of ``numbers``."""

    def __init__(self, numbers: Tensor) -> None:
        self.numbers = numbers

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So it passes for a list, and UserList's methods return plain ones."""
        return list

    @functools.cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        return [self._item(k) for k in range(self.numbers.shape[0])]

    @property
    def is_whole(self) -> bool:
        """Once it has items, the model may have changed them."""
        return "data" not in vars(self)

    def __len__(self) -> int:
        return self.numbers.shape[0] if self.is_whole else len(self.data)

    def __iter__(self) -> Iterator[Any]:
        """In step with the other sequences of a ``zip``, so that they share one loop."""
        if self.is_whole and loops.may_loop(self.numbers.shape[0]):
            return map(self._item, loops.rounds(self.numbers.shape[0]))
        return iter(self.data)

    def __getitem__(self, index: Any) -> Any:
        return self._item(index) if self.is_whole and not isinstance(index, slice) else self.data[index]

    def _item(self, index: Any) -> Any:
        return self.numbers[index].item()

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        match (func.__name__, *args, *kwargs.values()):
            case ("cat" | "concat", parts) | ("cat" | "concat", parts, 0) if is_whole(parts, Sequences):
                return parts.rows.clone()
            case ("split_with_sizes", x, sizes) | ("split_with_sizes", x, sizes, 0) if is_whole(
                sizes, Numbers
            ):
                return split(x, sizes.numbers)
        args, kwargs = internals.tree_map_only(LazyList, list, (args, kwargs))
        return func(*args, **kwargs)


class Numbers(LazyList):
    """The result of ``tolist``."""

    def __getitem__(self, index: Any) -> Any:
        if self.is_whole and isinstance(index, slice) and index.step is None:
            return Numbers(self.numbers[index])
        return super().__getitem__(index)


class Sequences(LazyList):
    """Consecutive runs of ``rows``, whose lengths are the numbers."""

    def __init__(self, rows: Tensor, lengths: Tensor) -> None:
        super().__init__(lengths)
        self.rows, self.lengths = rows, lengths

    def _item(self, index: Any) -> Tensor:
        first, length = (self.numbers.cumsum(0) - self.numbers)[index], super()._item(index)
        internals.check(length >= 0)
        if isinstance(index, int):  # A view, as torch gives. A round of a loop gets a copy.
            start: Any = first.item()
            internals.check(start >= 0)
            internals.check(start + length <= self.rows.shape[0])
            return self.rows.narrow(0, start, length)
        return self.rows.index_select(0, first + torch.arange(length, device=first.device))


def is_whole(value: Any, kind: type[LazyList]) -> bool:
    return isinstance(value, kind) and value.is_whole


def split(rows: Tensor, lengths: Tensor) -> Sequences:
    broken = (lengths < 0).sum() + (lengths.sum() != rows.shape[0])
    statement = "the sizes of a split are not negative, and sum to the number of rows"
    return Sequences(rows, require(lengths.long(), broken, statement))


def as_tensor(numbers: Any) -> Tensor:
    """int64. ``torch.as_tensor`` would fix symbolic numbers."""
    if is_whole(numbers, Numbers) or type(numbers) is Array:
        numbers = numbers.numbers
    if isinstance(numbers, Tensor):
        return numbers.long()
    if (whole := loops.collected_numbers(numbers)) is not None:
        return whole
    parts = [
        n.reshape(1) if isinstance(n, Tensor) else torch.full((1,), n, dtype=torch.long) for n in numbers
    ]
    return torch.cat(parts).long() if parts else torch.zeros(0, dtype=torch.long)


def joined(sequences: Any) -> tuple[Tensor, Tensor]:
    """The rows of all the tensors, and how many each has."""
    if is_whole(sequences, Sequences):
        return sequences.rows, sequences.lengths
    if isinstance(sequences, Tensor):
        count, length = sequences.shape[:2]
        return sequences.flatten(0, 1), torch.full((count,), length, dtype=torch.long)
    tensors = list(sequences)
    return torch.cat(tensors), as_tensor([tensor.shape[0] for tensor in tensors])


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise TypeError("a trace cannot follow these numbers to numpy")


class Array:
    """The result of ``numpy``. It is not a list, whose ``+``, ``*`` and ``==`` mean something else."""

    def __init__(self, numbers: Tensor) -> None:
        self.numbers = numbers

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ndarray

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self.numbers.shape)

    def tolist(self) -> Numbers:
        return Numbers(self.numbers)

    def cumsum(self, axis: int | None = None) -> "Array":
        return Array(self.numbers.cumsum(axis or 0))

    def max(self) -> Any:
        return self.numbers.max().item()

    def sum(self) -> Any:
        return self.numbers.sum().item()

    def __len__(self) -> int:
        return self.numbers.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def __getitem__(self, index: Any) -> Any:
        return self.tolist()[index] if isinstance(index, int | torch.SymInt) else _refuse()

    __array__ = __bool__ = __getattr__ = __setitem__ = __neg__ = _refuse


for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Array, f"__{_name}__", _refuse)
    setattr(Array, f"__r{_name}__", _refuse)
