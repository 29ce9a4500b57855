"""What stands in for a jagged nested tensor while a model is traced.

torch's own class asks for the values of its offsets, and pads in order to reduce. This one records dense
operators on the values, and segment operators along the ragged axis. ``adapters/nested_*.py`` has those.
"""

import functools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor

from onnx_segops.torch import internals, ragged, syntax
from onnx_segops.torch.branches import Unexportable
from onnx_segops.torch.requiring import require

Function = TypeVar("Function", bound=Callable[..., Any])

# By the name of a function of torch or a method of Tensor. Each is given that function first.
_HANDLERS: dict[str, Callable[..., Any]] = {}
# What has the same answer on the values.
_SHARED = (
    "dtype",
    "device",
    "requires_grad",
    "is_cuda",
    "is_cpu",
    "is_floating_point",
    "is_complex",
    "numel",
)
_ARITHMETIC = "add sub mul truediv floordiv mod pow and or xor matmul"
OPERATORS = [f"__{side}{name}__" for name in _ARITHMETIC.split() for side in ("", "r", "i")]
OPERATORS += [f"__{name}__" for name in ("neg", "abs", "invert", "eq", "ne", "lt", "le", "gt", "ge")]


def handles(*names: str) -> Callable[[Function], Function]:
    def register(handler: Function) -> Function:
        _HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def refuse(what: str) -> NoReturn:
    raise Unexportable(
        f"{what} has no translation on a nested tensor", "Use its values() and offsets(), or to_padded_tensor"
    )


class _RaggedSize:
    """The size of the ragged axis, which only a new shape can take."""

    def __repr__(self) -> str:
        return "j"


RAGGED = _RaggedSize()


@dataclass
class Longest:
    """The length to which torch pads, once it knows one. Tensors that derive from each other share it."""

    known: bool = False
    stated: Any = None


@dataclass(eq=False, repr=False)
class Jagged:
    """``data`` has no batch axis, so its axis ``axis - 1`` holds the rows of every sequence."""

    data: Tensor
    bounds: Tensor
    axis: int
    longest: Longest

    is_nested, layout = True, torch.jagged

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """A tensor to the model's ``isinstance`` alone: torch's compiled code would read it as one."""
        frame: Any = sys._getframe(1)
        if is_asking := frame.f_code is torch.is_tensor.__code__:
            frame = frame.f_back
        if internals.place_of(frame, frame.f_lineno) and (
            is_asking or syntax.is_calling(frame, "isinstance")
        ):
            return Tensor
        return Jagged

    def values(self) -> Tensor:
        return self.data

    def offsets(self) -> Tensor:
        return self.bounds

    def lengths(self) -> None:
        """torch has them only where sequences have gaps between them."""

    def dim(self) -> int:
        return self.data.ndim + 1

    @property
    def ndim(self) -> int:
        return self.dim()

    @property
    def shape(self) -> tuple[Any, ...]:
        sizes: list[Any] = [self.bounds.shape[0] - 1, *self.data.shape]
        sizes[self.axis] = RAGGED
        return tuple(sizes)

    def __iter__(self) -> Iterator[Tensor]:
        return iter(self.unbind())

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    @property
    def rows(self) -> Tensor:
        """The values, with the ragged axis first."""
        return self.data.movedim(self.axis - 1, 0) if self.axis > 1 else self.data

    def holding(self, data: Tensor, axis: int | None = None) -> "Jagged":
        return replace(self, data=data, axis=axis or self.axis)

    def with_rows(self, rows: Tensor) -> "Jagged":
        return self.holding(rows.movedim(0, self.axis - 1) if self.axis > 1 else rows)

    def padded(self, fill: Any, length: Any = None) -> Tensor:
        return ragged.padded(self.rows, self.bounds, fill, length, "offsets").movedim(1, self.axis)

    def from_padded(self, batch: Tensor) -> "Jagged":
        """The places of ``batch`` that this tensor has."""
        rows = ragged.unpadded(batch.movedim(self.axis, 1), self.covering_lengths(), self.rows.shape[0])
        return self.with_rows(rows)

    def covering_lengths(self) -> Tensor:
        """The sequences' lengths, for a step that has no result for rows outside them."""
        lengths = self.bounds.diff().long()
        statement = "a nested tensor's offsets start at 0 and end at its number of rows"
        return require(lengths, lengths.sum() != self.rows.shape[0], statement)

    def inner(self, dim: int, what: str, rank: int | None = None) -> int:
        """The axis of the values for one that is neither the batch nor ragged."""
        if (dim := dim % (rank or self.ndim)) in (0, self.axis):
            refuse(f"{what} along the {'ragged' if dim else 'batch'} axis")
        return dim - 1

    def __getattr__(self, name: str) -> Any:
        if name in _SHARED:
            return getattr(self.data, name)
        if name.startswith("__") or not hasattr(Tensor, name):
            raise AttributeError(f"a nested tensor has no attribute '{name}' in an export")
        if not callable(getattr(Tensor, name)):
            refuse(name)
        return functools.partial(_call, name, getattr(Tensor, name), self)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _call(func.__name__, func, *args, **kwargs or {})


def _call(name: str, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not args and "input" in kwargs:
        args = (kwargs.pop("input"),)
    if name not in _HANDLERS:
        packet = getattr(torch.ops.aten, name.removeprefix("special_").removesuffix("_"), None)
        overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
        if not any(torch.Tag.pointwise in overload.tags for overload in overloads):
            refuse(name)
    return _HANDLERS.get(name, _HANDLERS["__add__"])(function, *args, **kwargs)


for _name in (*OPERATORS, "__getitem__"):
    if hasattr(Tensor, _name):
        setattr(Jagged, _name, lambda *args, _name=_name: _call(_name, getattr(Tensor, _name), *args))
