"""Symbolic integers: polynomials in unknown sizes. Two that compare equal are equal on every run.

An expression that grows too long becomes a new unknown, so that no chain of nodes makes arithmetic slow.
"""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

_LONGEST = 64


@dataclass(frozen=True)
class Symbol:
    """An unknown integer, which is at least 0 unless ``signed``. ``length`` is that of its definition."""

    key: Hashable
    signed: bool = False
    length: int = field(default=1, compare=False)


_Monomial = frozenset[tuple[Symbol, int]]
_ONE: _Monomial = frozenset()


@dataclass(frozen=True)
class Polynomial:
    """Never a constant: arithmetic that gives one returns an int."""

    terms: frozenset[tuple[_Monomial, int]]

    @functools.cached_property
    def length(self) -> int:
        symbols = sum(symbol.length * power for monomial, _ in self.terms for symbol, power in monomial)
        return symbols + sum(k.bit_length() // 8 for _, k in self.terms)

    def __add__(self, other: Size) -> Size:
        return _collect([*self.terms, *terms(other)])

    def __mul__(self, other: Size) -> Size:
        if other == 1:
            return self
        return _collect((_times(a, b), j * k) for a, j in self.terms for b, k in terms(other))

    def __sub__(self, other: Size) -> Size:
        return self + other * -1

    def __rsub__(self, other: Size) -> Size:
        return self * -1 + other

    __radd__ = __add__
    __rmul__ = __mul__


Size = int | Polynomial
Sizes = tuple[Size, ...]


def unknown(key: Hashable, signed: bool = False) -> Polynomial:
    return _of(Symbol(key, signed))


def _defined(key: Hashable, parts: Iterable[Size]) -> Polynomial:
    """An unknown of at least 0 that ``key`` defines in terms of ``parts``."""
    length = 1 + sum(part.length for part in parts if isinstance(part, Polynomial))
    return unknown(object()) if length > _LONGEST else _of(Symbol(key, length=length))


def _of(symbol: Symbol) -> Polynomial:
    return Polynomial(frozenset({(frozenset({(symbol, 1)}), 1)}))


def terms(size: Size) -> Iterable[tuple[_Monomial, int]]:
    return size.terms if isinstance(size, Polynomial) else [(_ONE, size)]


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)  # type: ignore[arg-type]


def never_negative(size: Size) -> bool:
    return all(k >= 0 and not any(symbol.signed for symbol, _ in monomial) for monomial, k in terms(size))


def is_positive(size: Size) -> bool:
    return never_negative(size - 1)


def quotient(size: Size, divisor: Size) -> Size | None:
    """The result of a division by a single term, if it leaves no remainder."""
    (monomial, k), *others = terms(divisor)
    if others or k == 0:
        return None
    inverse = frozenset((symbol, -power) for symbol, power in monomial)
    divided = [(_times(term, inverse), j) for term, j in terms(size)]
    if any(j % k or any(power < 0 for _, power in term) for term, j in divided):
        return None
    return _collect((term, j // k) for term, j in divided)


def smaller(a: Size, b: Size) -> Size:
    """The minimum of two sizes that are at least 0."""
    if never_negative(b - a):
        return a
    return b if never_negative(a - b) else _defined(("min", frozenset({a, b})), (a, b))


def at_least_zero(size: Size) -> Size:
    if never_negative(size):
        return size
    return 0 if never_negative(size * -1) else _defined(("clipped", size), [size])


def broadcast(*shapes: Sizes) -> Sizes:
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(_stretched(set(dims) - {1}) for dims in zip(*padded, strict=True))


def _stretched(dims: set[Size]) -> Size:
    fixed = [dim for dim in dims if isinstance(dim, int)]
    if fixed or len(dims) < 2:
        return next(iter(fixed or dims), 1)
    # Either unknown may be 1, so the result is neither. Its key is the set of all that went into it.
    parts = frozenset(part for dim in dims for part in broadcast_parts(dim))
    return _defined(parts, parts)


def is_broadcast_of(size: Size, part: Size) -> bool:
    return _stretched({size, part}) == size and not isinstance(size, int)


def broadcast_parts(size: Size) -> frozenset[Size]:
    """The sizes that were broadcast to give this one, or itself."""
    keys = [symbol.key for monomial, _ in terms(size) for symbol, _ in monomial]
    return keys[0] if isinstance(keys[0], frozenset) and size == unknown(keys[0]) else frozenset({size})


def renamed(size: Size, keys: Mapping[Hashable, Hashable]) -> Size:
    """The size with other unknowns, by their keys, in place of some."""

    def of(symbol: Symbol) -> Size:
        if isinstance(symbol.key, frozenset):
            return _stretched({renamed(part, keys) for part in symbol.key})
        return unknown(keys[symbol.key]) if symbol.key in keys and not symbol.signed else _of(symbol)

    return sum(product([k, *(of(s) for s, n in monomial for _ in range(n))]) for monomial, k in terms(size))


def _times(a: _Monomial, b: _Monomial) -> _Monomial:
    if not a or not b:
        return a or b
    powers = Counter(dict(a))
    powers.update(dict(b))
    return frozenset(item for item in powers.items() if item[1])


def _collect(items: Iterable[tuple[_Monomial, int]]) -> Size:
    sums: Counter[_Monomial] = Counter()
    for monomial, k in items:
        sums[monomial] += k
    kept = frozenset(item for item in sums.items() if item[1])
    if not any(monomial for monomial, _ in kept):
        return sums[_ONE]
    size = Polynomial(kept)
    return size if size.length <= _LONGEST else unknown(object(), signed=not never_negative(size))
