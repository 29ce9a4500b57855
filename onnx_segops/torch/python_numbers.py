"""Keeps ``int(x)``, ``float(x)``, ``len(x)`` and ``math.sqrt(x)`` symbolic, which Python's own cannot.

While a model is traced, those of its modules that need it get globals which hide these names.
"""

import builtins
import contextlib
import math
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from onnx_segops.torch import internals, loops
from onnx_segops.torch.loops import Items
from onnx_segops.torch.sequences import LazyList, Numbers, is_whole

_SYMBOLIC = {int: (torch.SymInt, torch.SymBool), float: (torch.SymFloat,), type: (), range: ()}


class _StandIn(type):
    """A class that passes for the builtin one, and makes instances of that."""

    builtin: Any

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, (cls.builtin, *_SYMBOLIC[cls.builtin]))

    def __subclasscheck__(cls, subclass: type) -> bool:
        return issubclass(builtin_of(subclass), cls.builtin)

    def __getattr__(cls, name: str) -> Any:
        return np.dtype(cls.builtin) if name == "dtype" else getattr(cls.builtin, name)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.builtin

    def __hash__(cls) -> int:
        return hash(cls.builtin)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Lets ``dtype=float`` through torch's parser of arguments."""
        return func(*map(builtin_of, args), **{k: builtin_of(v) for k, v in (kwargs or {}).items()})

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls.builtin is range:
            return _range(*args)
        if len(args) != 1 or kwargs:
            return cls.builtin(*args, **kwargs)
        (x,) = args
        if cls.builtin is type:  # So that ``type(x) is int`` still holds.
            return _CLASSES.get(type(x), type(x))
        if isinstance(x, torch.Tensor):
            x = (x.long() if cls.builtin is int else x).item()
        if isinstance(x, torch.SymBool):
            x = torch.sym_ite(x, 1, 0)
        if isinstance(x, torch.SymInt | torch.SymFloat):
            return torch.sym_int(x) if cls.builtin is int else torch.sym_float(x)
        return cls.builtin(x)


_CLASSES: dict[type, type] = {kind: _StandIn(kind.__name__, (), {"builtin": kind}) for kind in _SYMBOLIC}
_CLASSES |= {torch.SymInt: _CLASSES[int], torch.SymFloat: _CLASSES[float]}


def builtin_of(value: Any) -> Any:
    return value.builtin if isinstance(value, _StandIn) else value


def _range(*bounds: Any) -> Any:
    numbers: list[Any] = [n.item() if isinstance(n, torch.Tensor) else n for n in bounds]
    start, stop = (0, *numbers) if len(numbers) == 1 else numbers[:2]
    step = numbers[2] if len(numbers) == 3 else 1
    if type(step) is int and step > 0 and loops.may_loop(count := (stop - start + step - 1) // step):
        return Items(count, lambda k: start + k * step)
    with internals.asked_by_the_model():
        return range(*numbers)


def _enumerate(iterable: Any, start: int = 0) -> Any:
    if isinstance(iterable, Items | LazyList | torch.Tensor) and loops.may_loop(count := _len(iterable)):
        return zip((start + k for k in loops.rounds(count)), iterable, strict=False)
    return enumerate(iterable, start)


def _reducing(name: str) -> Any:
    def reduce(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs and is_whole(args[0], Numbers):
            return getattr(args[0].numbers, name)().item()
        if len(args) == 1 and not kwargs and (current := loops.CURRENT.get()):
            args = (terms := list(args[0]),)
            if (numbers := loops.collected_numbers(terms)) is not None:
                return getattr(numbers, name)().item()
            are_tensors = (
                name == "sum" and current.is_used and all(isinstance(term, torch.Tensor) for term in terms)
            )
            if are_tensors and (whole := current.collected(terms, 0, True)) is not None:
                return whole.sum(0, dtype=torch.result_type(whole, 0))
        return getattr(builtins, name)(*args, **kwargs)

    return reduce


def _len(x: Any) -> Any:
    if isinstance(x, Items):
        return x.length
    method = getattr(type(x), "__len__", None)
    return method(x) if isinstance(method, types.FunctionType) else len(x)


def _sqrt(x: Any) -> Any:
    x = x.item() if isinstance(x, torch.Tensor) else x
    return torch.sym_float(x) ** 0.5 if isinstance(x, torch.SymInt | torch.SymFloat) else math.sqrt(x)


def _log(x: Any, *base: Any) -> Any:
    is_size = isinstance(x, torch.SymFloat) and not internals.free_unbacked_symbols(x)
    if not (is_size or isinstance(x, torch.SymInt)):
        return math.log(x, *base)
    logarithm = torch.full((), x, dtype=torch.float32).log()
    return (logarithm / _log(*base) if base else logarithm).item()


_FUNCTIONS = {"sqrt": _sqrt, "log": _log}
_MATH = types.SimpleNamespace(**vars(math) | _FUNCTIONS | {"pow": lambda x, y: math.pow(x, y)})
BUILTINS: dict[str, Any] = {"len": _len} | {kind.__name__: _CLASSES[kind] for kind in _SYMBOLIC}
BUILTINS |= {"enumerate": _enumerate} | {name: _reducing(name) for name in ("sum", "min", "max")}
_IMPORTED = {"math": (math, _MATH)} | {name: (getattr(math, name), f) for name, f in _FUNCTIONS.items()}


class Namespaces:
    """The globals in which the names are hidden. They start as those of the known libraries' layers."""

    def __init__(self) -> None:
        layers = tuple(f"{name}.{part}." for name in internals.KNOWN_LIBRARIES for part in ("nn", "utils"))
        known = [vars(module) for name, module in sys.modules.copy().items() if name.startswith(layers)]
        self._globals = {id(namespace): namespace for namespace in known}

    def adopt(self, frame: types.FrameType) -> bool:
        """Whether another trace may keep symbolic the number that this frame has asked for."""
        if id(frame.f_globals) in self._globals or not {*BUILTINS, *_FUNCTIONS} & {*frame.f_code.co_names}:
            return False
        self._globals[id(frame.f_globals)] = frame.f_globals
        return True

    @contextlib.contextmanager
    def hiding(self) -> Iterator[None]:
        added = [(space, name) for space in self._globals.values() for name in BUILTINS if name not in space]
        with contextlib.ExitStack() as stack:
            for space in self._globals.values():
                for name, (original, ours) in _IMPORTED.items():
                    if space.get(name) is original:
                        stack.callback(space.__setitem__, name, original)
                        space[name] = ours
            for space, name in added:
                stack.callback(space.pop, name, None)
                space[name] = BUILTINS[name]
            yield
