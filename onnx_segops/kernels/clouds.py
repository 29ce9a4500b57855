"""Distances between points, and the boxes that bound them. Coordinates are stored by axis: [D, points]."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnx_segops.schemas.segments import offsets_of


def by_axis(points: np.ndarray) -> np.ndarray:
    """The coordinates, in the type that distances have."""
    return np.ascontiguousarray(points.T, np.float64 if points.dtype == np.float64 else np.float32)


def boundaries(segments: np.ndarray | None, encoding: str, rows: int) -> np.ndarray:
    return np.array([0, rows]) if segments is None else offsets_of(segments, encoding, rows)


def sum_of_squares(terms: Iterator[np.ndarray]) -> np.ndarray:
    """Adds one or more axes in order. Each step is monotonic, so what holds for a box holds inside it."""
    total = np.square(next(terms))
    for term in terms:
        total += np.square(term)
    return total


def squared_distances(queries: np.ndarray, points: np.ndarray) -> np.ndarray:
    """[queries, points]."""
    return sum_of_squares(p - q[:, None] for q, p in zip(queries, points, strict=True))


@dataclass(frozen=True)
class Boxes:
    """The corners are [D, boxes]. Both methods give squared distances: [these, others]."""

    low: np.ndarray
    high: np.ndarray

    def __getitem__(self, which: np.ndarray | list[int]) -> "Boxes":
        return Boxes(self.low[:, which], self.high[:, which])

    def nearest(self, others: "Boxes") -> np.ndarray:
        return sum_of_squares(np.maximum(-np.minimum(*spans), 0) for spans in self._spans(others))

    def farthest(self, others: "Boxes") -> np.ndarray:
        return sum_of_squares(np.maximum(*spans) for spans in self._spans(others))

    def _spans(self, others: "Boxes") -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for axis in range(len(self.low)):
            yield self.high[axis, :, None] - others.low[axis], others.high[axis] - self.low[axis, :, None]


class Cells:
    """The finite points among some rows, in compact cells of at most ``size``. Each cell's rows ascend."""

    def __init__(self, coordinates: np.ndarray, begin: int, end: int, size: int) -> None:
        self.rows: list[np.ndarray] = []
        lows, highs = [], []
        finite = begin + np.flatnonzero(np.isfinite(coordinates[:, begin:end]).all(0))
        pending = [finite] if len(finite) else []
        while pending:
            rows = pending.pop()
            part = coordinates[:, rows]
            low, high = part.min(1), part.max(1)
            if len(rows) <= size:
                self.rows.append(rows)
                lows.append(low)
                highs.append(high)
            else:
                order = np.argsort(part[np.argmax(high - low)], kind="stable")
                pending += [np.sort(rows[half]) for half in np.array_split(order, 2)]
        self.boxes = Boxes(np.array(lows).T, np.array(highs).T)
        self.sizes = np.array([len(rows) for rows in self.rows])
        self.firsts = np.array([rows[0] for rows in self.rows])

    def rows_of(self, cells: np.ndarray) -> np.ndarray:
        return np.concatenate([self.rows[cell] for cell in cells])
