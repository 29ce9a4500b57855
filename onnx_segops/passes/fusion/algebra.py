"""Moves linear work from the edges to the nodes: before a gather, or after a sum."""

from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from onnx_segops.passes.fusion.edges import End
from onnx_segops.passes.fusion.terms import LARGEST_MATRIX, Term, Terms
from onnx_segops.schemas.types import HALF

_MOST_STEPS = 24
# Widening rows this narrow costs less in the cache than gathering the wider ones does.
_NARROW = 8


class Algebra(Terms):
    def __init__(self) -> None:
        super().__init__()
        self._steps = 0

    def linear(self, term: Term, matrix: np.ndarray, bias: Term | None = None) -> Term:
        """Each gathered part is multiplied in its table, and the parts of one end are added there."""
        parts = self._parts(term, matrix) if np.isfinite(matrix).all() else {term: matrix}
        tables: dict[End | None, list[Term]] = {}
        for part, factors in parts.items():
            if _is_better_in_table(part, factors):
                tables.setdefault(part.detail, []).append(self._product(part.operands[0], factors))
            else:
                tables.setdefault(None, []).append(self._product(part, factors))
        ends = sorted(tables, key=lambda end: (end is None, not (end and end.is_target)))
        if bias is not None:
            tables[ends[0]].insert(1, bias)
        add = partial(self.apply, "add")
        sums = [self.gather(reduce(add, tables[end]), end) for end in ends if end is not None]
        return reduce(add, sums + tables.get(None, []))

    def reduce(self, reduction: str, term: Term | None, end: End) -> Term:
        if reduction == "sum" and term is not None and _ends_in_product(term, _MOST_STEPS // 4):
            return self._summed(term, 1, end)
        return super().reduce(reduction, term, end)

    def _parts(self, term: Term, matrix: np.ndarray) -> dict[Term, np.ndarray]:
        pieces = list(_pieces(term, matrix.astype(np.float64), _MOST_STEPS))
        if not any(piece.name == "gather" for piece, _ in pieces) and any(
            factors.size > self.largest_matrix for _, factors in pieces
        ):
            return {term: matrix}
        whole, parts = {piece for piece, _ in pieces}, dict[Term, np.ndarray]()
        for piece, factors in pieces:
            signed = [(piece, 1)]
            if self.type not in HALF and _is_worth_distributing(piece, factors, whole):
                signed = [(piece.operands[0], 1), (piece.operands[1], 1 if piece.name == "add" else -1)]
            for part, sign in signed:
                parts[part] = parts.get(part, 0) + sign * factors
        return parts

    def _product(self, term: Term, matrix: np.ndarray) -> Term:
        """A matrix that narrows the rows goes before the steps that only carry them along the edges."""
        if matrix.shape[1] >= matrix.shape[0] or self.type in HALF or not _only_carries(term, _MOST_STEPS):
            return self.matmul(term, matrix)
        if self._steps == _MOST_STEPS or not np.isfinite(matrix).all():
            return self.matmul(term, matrix)
        self._steps += 1
        carried, *others = sorted(term.operands, key=lambda operand: -operand.width)
        inner = self._product(carried, matrix)
        self._steps -= 1
        if term.name == "gather":
            return self.gather(inner, term.detail)
        return (
            super().reduce("sum", inner, term.detail)
            if term.name == "sum"
            else self.apply(term.name, inner, *others)
        )

    def _summed(self, term: Term, weight: Term | int, end: End) -> Term:
        """The sum of ``term * weight``, with its products after the sum. The weight has one column."""
        if term.is_shared:
            total = (
                super().reduce("sum", weight, end)
                if isinstance(weight, Term)
                else self.reduce("count", None, end)
            )
            return self.apply("mul", total, term)
        if not _ends_in_product(term, _MOST_STEPS // 4):
            return super().reduce("sum", self.apply("mul", term, weight), end)
        if term.name == "matmul":
            return self.matmul(
                super().reduce("sum", self.apply("mul", term.operands[0], weight), end), term.detail
            )
        if term.name == "add":
            return self.apply("add", *(self._summed(part, weight, end) for part in term.operands))
        rows, factor = sorted(term.operands, key=lambda operand: -operand.width)
        return self._summed(rows, self.apply("mul", factor, weight), end)


def _pieces(term: Term, matrix: np.ndarray, steps: int) -> Iterator[tuple[Term, np.ndarray]]:
    """The parts of a concatenation, each with its rows of the matrix."""
    is_reordered = term.name == "columns" and term.width == len(set(term.detail)) == term.operands[0].width
    if is_reordered and term.operands[0].name == "concat":
        term, matrix = term.operands[0], matrix[np.argsort(term.detail)]
    if term.name != "concat" or not steps:
        yield term, matrix
        return
    first, second = term.operands
    yield from _pieces(first, matrix[: first.width], steps - 1)
    yield from _pieces(second, matrix[first.width :], steps - 1)


def _is_better_in_table(term: Term, matrix: np.ndarray) -> bool:
    if term.name != "gather" or not term.detail.has_fewer_rows:
        return False
    return bool(term.detail.is_target or len(matrix) > _NARROW or matrix.shape[1] <= len(matrix))


def _is_worth_distributing(term: Term, matrix: np.ndarray, beside: set[Term]) -> bool:
    """For a sum or a difference of two gathers.

    Rows of one table may lie close together and far from 0, as positions do. Their difference is then exact,
    and that of their products is not. So it stays, unless one of them enters the product anyway.
    """
    if term.name not in ("add", "sub") or term.width <= _NARROW:
        return False
    if not all(side.width == term.width and _is_better_in_table(side, matrix) for side in term.operands):
        return False
    return term.name == "add" or not beside.isdisjoint(term.operands)


def _only_carries(term: Term, steps: int) -> bool:
    """Whether the term is a sum of scaled rows of its own nodes, which nothing else reads."""
    while steps and not term.is_reused and term.name in ("sum", "mul", "div"):
        term, *others = term.operands[:: -1 if term.name == "mul" and term.operands[0].width == 1 else 1]
        if term.is_shared or any(other.width > 1 for other in others):
            return False
        steps -= 1
    end = term.detail
    return term.name == "gather" and not end.is_target and end.rows in end.edges.counts


def _ends_in_product(term: Term, steps: int) -> bool:
    """Whether nothing but additions and a scale of each row follow a product with a matrix."""
    if term.is_reused or not steps:
        return False
    if term.name == "matmul":
        # The sum would be written for a large product, and may not fit a half type though the result does.
        may_overflow = term.detail.size > LARGEST_MATRIX and term.type in HALF
        return bool(np.isfinite(term.detail).all()) and not may_overflow
    wide = [operand for operand in term.operands if operand.width == term.width and not operand.is_shared]
    if term.name == "mul":
        is_scale = len(wide) == 1 and all(
            x in wide or (x.width == 1 and not x.is_shared) for x in term.operands
        )
        return is_scale and _ends_in_product(wide[0], steps - 1)
    is_finite = all(x.name != "shared" and np.isfinite(x.detail).all() for x in term.operands if x.is_shared)
    return term.name == "add" and is_finite and any(_ends_in_product(part, steps - 1) for part in wide)
