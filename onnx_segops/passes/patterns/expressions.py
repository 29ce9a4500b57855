"""Patterns that are written as the expressions that they match: ``op.Exp(v.x - v.peak) / v.total``.

- ``v.name`` matches anything, and binds it. A name that is used twice must match equal things.
- ``op.Kind(...)`` matches a tensor that such a node computes, also through copies. Commutative operators
  match in either order, and ``Less(a, b)`` matches ``Greater(b, a)``. Keywords match attributes. Inputs
  and attributes that are not listed are free.
- A number matches a tensor that is filled with it, and None an omitted input.
- ``a | b`` matches either, ``a`` first, and ``a & b`` matches both.
- ``idiom`` makes a term of a function that recognises something with many spellings.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import onnx
import onnx_ir as ir

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import attribute, optional

Bindings = Mapping[str, Any]
# Each way in which a pattern matches a subject: what it is read as, and the names bound so far.
_Find = Callable[[Facts, Any, Bindings], Iterable[tuple[Any, Bindings]]]
Reader = Callable[[Facts, Any], Any]

_MIRRORED = {kind: kind for kind in ("Add", "Mul", "Max", "Min", "Equal")}
_MIRRORED |= {"Less": "Greater", "LessOrEqual": "GreaterOrEqual"}


@dataclass(frozen=True)
class Pattern:
    """``roots`` are the operators of the outermost node. ``may_match`` tells from the operators that a
    model has whether it is worth searching.
    """

    find: _Find
    roots: frozenset[str] = frozenset()
    may_match: Callable[[Set[str]], bool] = lambda operators: True

    def match(self, facts: Facts, subject: Any, **given: Any) -> Any:
        """The first match, with its names as attributes, or None."""
        return next((SimpleNamespace(**bound) for _, bound in self.find(facts, subject, given)), None)

    def named(self, name: str) -> Pattern:
        """Binds what the pattern reads: the node of an ``op``, or the result of an idiom."""
        return self.read(lambda facts, found: found, getattr(v, name))

    def read(self, reader: Reader, *whole: Any, **fields: Any) -> Pattern:
        """Goes on with what ``reader`` makes of the match, unless that is None, and matches its fields."""
        patterns = [*map(_pattern, (*whole, *fields.values()))]

        def find(facts: Facts, subject: Any, bound: Bindings) -> Iterator[tuple[Any, Bindings]]:
            for found, so_far in self.find(facts, subject, bound):
                if (result := reader(facts, found)) is not None:
                    parts = [result] * len(whole) + [getattr(result, field) for field in fields]
                    yield from ((result, more) for more in _all(facts, patterns, parts, so_far))

        return Pattern(find, self.roots, lambda ops: all(p.may_match(ops) for p in (self, *patterns)))

    def __or__(self, other: Any) -> Pattern:
        either = self, _pattern(other)
        return Pattern(
            lambda *search: (found for pattern in either for found in pattern.find(*search)),
            self.roots | either[1].roots,
            lambda operators: any(pattern.may_match(operators) for pattern in either),
        )

    def __and__(self, other: Pattern) -> Pattern:
        return replace(anything.read(lambda facts, found: found, self, other), roots=self.roots | other.roots)

    def __add__(self, other: Any) -> Pattern:
        return op.Add(self, other)

    def __sub__(self, other: Any) -> Pattern:
        return op.Sub(self, other)

    def __mul__(self, other: Any) -> Pattern:
        return op.Mul(self, other)

    def __truediv__(self, other: Any) -> Pattern:
        return op.Div(self, other)


anything = Pattern(lambda facts, subject, bound: [(subject, bound)])


def idiom(reader: Reader, *operators: str) -> Callable[..., Pattern]:
    """A term whose arguments match the reader's result, or by keyword its fields.

    The reader finds nothing in a model that has none of the ``operators``, if any are given.
    """
    start = replace(anything, may_match=lambda present: not operators or not present.isdisjoint(operators))
    return lambda *whole, **fields: start.read(
        lambda facts, subject: subject and reader(facts, subject), *whole, **fields
    )


def one_of(*kinds: str) -> Callable[..., Pattern]:
    """As ``op.Kind``, for a node of any of several kinds."""

    def node(*inputs: Any, **attributes: Any) -> Pattern:
        patterns = [*map(_pattern, (*inputs, *attributes.values()))]
        mirrored = [_MIRRORED[kind] for kind in kinds if kind in _MIRRORED and len(inputs) == 2]
        roots = frozenset((*kinds, *mirrored))

        def find(facts: Facts, subject: Any, bound: Bindings) -> Iterator[tuple[Any, Bindings]]:
            found = subject if isinstance(subject, ir.Node) else facts.made_by(subject, *roots)
            if found is None or (found.op_type in mirrored and len(found.inputs) != 2):
                return
            given = [optional(found, position) for position in range(len(inputs))]
            settings = [_setting(found, name) for name in attributes]
            for order, suits in ((given, kinds), (given[::-1], mirrored)):
                if found.op_type in suits:
                    yield from ((found, more) for more in _all(facts, patterns, order + settings, bound))

        return Pattern(
            find, roots, lambda ops: not roots.isdisjoint(ops) and all(p.may_match(ops) for p in patterns)
        )

    return node


def _setting(node: ir.Node, name: str) -> Any:
    """An attribute, or its default in the operator's newest schema."""
    default = onnx.defs.get_schema(node.op_type, node.domain).attributes[name].default_value
    return attribute(node, name, ir.serde.deserialize_attribute(default).value if default.type else None)


def _variable(name: str) -> Pattern:
    def find(facts: Facts, subject: Any, bound: Bindings) -> Iterator[tuple[Any, Bindings]]:
        if subject is not None and (name not in bound or _equal(facts, subject, bound[name])):
            yield subject, {name: subject, **bound}

    return Pattern(find)


def _pattern(term: Any) -> Pattern:
    if isinstance(term, Pattern):
        return term
    return Pattern(lambda facts, subject, bound: [(subject, bound)] if _equal(facts, subject, term) else [])


def _equal(facts: Facts, subject: Any, other: Any) -> bool:
    if not isinstance(subject, ir.Value) or other is None:
        return subject == other
    return facts.are_equal(subject, other) if isinstance(other, ir.Value) else facts[subject].fill == other


def _all(facts: Facts, patterns: list[Pattern], subjects: list[Any], bound: Bindings) -> Iterator[Bindings]:
    if not patterns:
        yield bound
        return
    for _, more in patterns[0].find(facts, subjects[0], bound):
        yield from _all(facts, patterns[1:], subjects[1:], more)


class _ByName:
    def __init__(self, make: Callable[[str], Any]) -> None:
        self._make = make

    def __getattr__(self, name: str) -> Any:
        return self._make(name)


op, v = _ByName(one_of), _ByName(_variable)
