"""Values that have a row per node or per edge, as expressions over the instructions of MessagePassing."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.passes.analysis.sizes import Size
from onnx_segops.passes.fusion.edges import Edges, End
from onnx_segops.schemas.program import REDUCTIONS, WIDEST

# A product with a larger matrix is left to onnxruntime. On the edges that costs two tensors of a row per
# edge, so there a program takes any matrix that stays in the cache beside a tile.
LARGEST_MATRIX = 128 * 128
LARGEST_EDGE_MATRIX = 256 * 256
SHARED = ("number", "constant", "shared")


class Obstacle(Exception):
    """Says why a node cannot join a program."""


class Place(NamedTuple):
    edges: Edges
    is_per_edge: bool


@dataclass(eq=False)
class Term:
    """``name`` is an instruction's, or ``tensor`` for the rows of one, ``constant`` for a shared array, or
    ``gather`` for a read of a table. ``detail`` is whatever it takes beside its operands.

    Without a ``place``, it needs no edges. ``rows`` holds its operands' numbers of rows, which should agree.
    ``depth`` counts the programs that must run one after the other before the one that computes it.
    ``cost`` is the arithmetic of computing a row again. ``is_reused`` says that several nodes read it.
    """

    name: str
    operands: tuple[Term, ...]
    detail: Any
    width: int
    type: int = 0
    rows: frozenset[Size] = frozenset()
    place: Place | None = None
    depth: int = 0
    cost: float = 0
    number: int = 0
    is_reused: bool = False
    is_large_product: bool = False

    @property
    def is_shared(self) -> bool:
        return self.name in SHARED


Operand = Term | float


class Terms:
    """Makes each distinct term once, of the element ``type`` that is set. ``all`` has operands first.

    A product is large if its matrix has more elements than the ``largest_matrix`` that is set.
    """

    def __init__(self) -> None:
        self.type, self.largest_matrix = 0, LARGEST_MATRIX
        self.all: list[Term] = []
        self._known: dict[Hashable, Term] = {}

    def tensor(self, value: ir.Value, width: int, rows: Size, depth: int) -> Term:
        return self._add(Term("tensor", (), value, width, 0, frozenset({rows}), None, depth, width))

    def shared(self, value: ir.Value, dims: tuple[int, ...], depth: int) -> Term:
        """A tensor that is the same for every row, broadcast to ``dims``."""
        return self._add(Term("shared", (), (value, dims), math.prod(dims), depth=depth))

    def constant(self, numbers: Any) -> Term:
        with np.errstate(over="ignore"):
            row = np.asarray(numbers).astype(np.float32).ravel()
        if (row.view(np.uint32) == row.view(np.uint32)[0]).all():
            return self._add(Term("number", (), row[:1], 1))
        if self.type == TensorProto.FLOAT16 and (abs(row[np.isfinite(row)]) > np.finfo(np.float16).max).any():
            raise Obstacle("one of its factors does not fit float16")
        return self._add(Term("constant", (), row, row.size))

    def apply(self, name: str, *given: Operand) -> Term:
        """An elementwise instruction."""
        operands = [x if isinstance(x, Term) else self.constant(x) for x in given]
        if name in ("mul", "div"):
            for kept, factor in (operands, operands[::-1])[: 2 if name == "mul" else 1]:
                if factor.name == "number" and factor.detail == 1 and not kept.is_shared:
                    return kept
        if all(operand.is_shared for operand in operands):
            raise Obstacle("part of it is the same for every row")
        return self._within_row(name, operands, None, max(operand.width for operand in operands))

    def columns(self, term: Term, picks: Sequence[int] | np.ndarray) -> Term:
        picks = np.asarray(picks, np.int64).ravel()
        if term.name == "columns":
            term, picks = term.operands[0], term.detail[picks]
        while term.name == "concat" and not picks.min() < term.operands[0].width <= picks.max():
            first, second = term.operands
            term, picks = (first, picks) if picks[0] < first.width else (second, picks - first.width)
        if np.array_equal(picks, np.arange(term.width)):
            return term
        return self._within_row("columns", [term], picks, len(picks))

    def concat(self, parts: Sequence[Term]) -> Term:
        if len(parts) == 1:
            return parts[0]
        halves = [self.concat(parts[: len(parts) // 2]), self.concat(parts[len(parts) // 2 :])]
        return self._within_row("concat", halves, None, sum(half.width for half in halves))

    def fold(self, reduction: str, term: Term, count: int, step: int) -> Term:
        if count == 1:
            return term
        return self._within_row(f"fold_{reduction}", [term], (count, step), term.width // count)

    def matmul(self, term: Term, matrix: np.ndarray) -> Term:
        return self._within_row("matmul", [term], matrix.astype(np.float32), matrix.shape[1])

    def linear(self, term: Term, matrix: np.ndarray, bias: Term | None = None) -> Term:
        product = self.matmul(term, matrix)
        return product if bias is None else self.apply("add", product, bias)

    def gather(self, table: Term, end: End) -> Term:
        # A program has its own segments' rows at hand. Any other must have been written.
        depth = max(end.depth, self._depth(table, Place(end.edges, False) if end.is_target else None))
        rows, place = frozenset({end.edges.size}), Place(end.edges, True)
        return self._add(
            Term("gather", (table,), end, table.width, self.type, rows, place, depth, table.width)
        )

    def reduce(self, reduction: str, term: Term | None, end: End) -> Term:
        """Over the segments of the target ``end``. Without a term, it is the instruction ``count``."""
        assert reduction in (*REDUCTIONS, "count")
        found = Term(
            reduction, (), end, 1, self.type, frozenset({end.rows}), Place(end.edges, False), end.depth, 1
        )
        if term is not None:
            found.operands, found.width, found.cost = (term,), term.width, math.inf
            found.depth = max(end.depth, self._depth(term, Place(end.edges, True)))
        return self._add(found)

    def _within_row(self, name: str, operands: list[Term], detail: Any, width: int) -> Term:
        work = detail.size / 4 if name == "matmul" else width
        rows = frozenset[Size]().union(*(operand.rows for operand in operands))
        term = Term(name, tuple(operands), detail, width, self.type, rows)
        term.cost = work + sum(operand.cost for operand in operands)
        if name == "matmul" and detail.size > self.largest_matrix:
            term.is_large_product, term.depth, term.cost = True, operands[0].depth + 1, math.inf
        else:
            placed = [operand for operand in operands if operand.place]
            term.place = max(placed, key=lambda operand: operand.depth).place if placed else None
            term.depth = max(self._depth(operand, term.place) for operand in operands)
        return self._add(term)

    def _depth(self, operand: Term, place: Place | None) -> int:
        """The least depth of a term in that place that reads the operand."""
        return operand.depth + (operand.place not in (None, place) or operand.type not in (0, self.type))

    def _add(self, term: Term) -> Term:
        detail = term.detail.tobytes() if isinstance(term.detail, np.ndarray) else term.detail
        key = term.name, term.operands, detail, term.width, term.type
        if key not in self._known:
            if term.width > WIDEST:
                raise Obstacle(f"its rows are wider than {WIDEST}")
            term.number = len(self.all)
            self.all.append(self._known.setdefault(key, term))
        return self._known[key]
