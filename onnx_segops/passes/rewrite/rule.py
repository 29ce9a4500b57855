"""The form of a rewrite: a name, a pattern, conditions and a replacement."""

import abc
import enum
import importlib
import pkgutil
import sys
from collections.abc import Mapping
from typing import Any, ClassVar, Self, TypeVar

import onnx_ir as ir

from onnx_segops.passes.patterns.expressions import Pattern
from onnx_segops.passes.rewrite.site import NearMiss, Site

T = TypeVar("T")


class Stage(enum.IntEnum):
    """Each stage sweeps the whole model, in this order, over and over until nothing changes."""

    RAGGED = enum.auto()  # Loops, masks and repeats.
    SCATTERS = enum.auto()  # Standard scatters become ours.
    COMBINATIONS = enum.auto()  # Several scatters become one.
    KNOWN_INDICES = enum.auto()  # A scatter whose index is sorted, or comes from Unique.
    GATHERS = enum.auto()  # Last, as it hides a scatter's data from the others.


class Rewrite(Site, abc.ABC):
    """One match of ``pattern`` at ``node``. The names that the pattern binds are its attributes."""

    name: ClassVar[str]
    stage: ClassVar[Stage]
    pattern: ClassVar[Pattern]
    # The version of the domain that the replacement needs.
    since_version: ClassVar[int] = 1

    def __init_subclass__(cls) -> None:
        if hasattr(cls, "pattern") and not cls.pattern.roots:
            raise TypeError(f"the pattern of {cls.name} must start from an operator, not from an idiom")

    @classmethod
    def defined_in(cls, package: str) -> list[type[Self]]:
        listed = pkgutil.iter_modules(sys.modules[package].__path__, f"{package}.")
        return [
            member
            for module in listed
            for member in vars(importlib.import_module(module.name)).values()
            if isinstance(member, type) and issubclass(member, cls) and member.__module__ == module.name
        ]

    def bind(self, names: Mapping[str, Any]) -> None:
        if taken := names.keys() & {*vars(self), *dir(Rewrite), *Rewrite.__annotations__}:
            raise TypeError(f"the pattern of {self.name} binds {sorted(taken)}, which every rewrite has")
        vars(self).update(names)

    def check(self) -> None:
        """States what the pattern cannot, with ``only_if`` and ``require``."""

    @abc.abstractmethod
    def replace(self) -> ir.Value | Mapping[ir.Value, ir.Value]:
        """What replaces the node's first output, or each tensor that is replaced and its replacement."""


class Mismatch(Exception):
    """The nodes compute something else, which is not worth a finding."""


def only_if(holds: Any) -> None:
    if not holds:
        raise Mismatch


def known(value: T | None) -> T:
    """The value, on the condition that there is one."""
    if value is None:
        raise Mismatch
    return value


def require(holds: Any, otherwise: str) -> None:
    """Leaves the nodes alone unless this holds, and tells the user why."""
    if not holds:
        raise NearMiss(otherwise)
