from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from onnx_segops.errors import InvalidInputError
from onnx_segops.kernels.clouds import Boxes, Cells, boundaries, by_axis, squared_distances
from onnx_segops.kernels.dispatch import kernel
from onnx_segops.kernels.limits import OUTPUT_LIMIT, check_output_size
from onnx_segops.schemas.ops.neighbors import SIGNATURE

_GROUP, _CELL, _CELLS_AT_ONCE = 64, 128, 64

Pairs = tuple[np.ndarray, np.ndarray]
# The rows of a segment's points, and of its queries.
Cloud = tuple[range, range]


@kernel(SIGNATURE)
def neighbors(
    points: np.ndarray,
    queries: np.ndarray,
    point_segments: np.ndarray | None = None,
    query_segments: np.ndarray | None = None,
    *,
    k: int | None = None,
    radius: float | None = None,
    skip_self: int = 0,
    encoding: str = "lengths",
) -> Pairs:
    """Pairs of a query and one of its ``k`` nearest points within ``radius``, as two arrays of rows."""
    of_points = boundaries(point_segments, encoding, len(points)).tolist()
    of_queries = boundaries(query_segments, encoding, len(queries)).tolist()
    ranges = (map(range, bounds, bounds[1:]) for bounds in (of_points, of_queries))
    clouds = [cloud for cloud in zip(*ranges, strict=True) if all(cloud)]
    points, queries = by_axis(points), by_axis(queries)
    limit = np.square(points.dtype.type(np.inf if radius is None else radius))
    k = points.shape[1] if k is None else min(k, points.shape[1])
    found = [(np.empty(0, np.int64),) * 2]
    if k and limit:
        search = (_Search if len(points) else _WithoutAxes)(points, queries, k, limit, bool(skip_self))
        try:
            _check_size(sum(len(asking) * min(k, len(rows)) for rows, asking in clouds))
        except InvalidInputError:  # That was only a bound.
            _check_size(sum(map(search.count, clouds)))
        found += [pairs for cloud in clouds for pairs in search.pairs(cloud)]
    query_index, point_index = map(np.concatenate, zip(*found, strict=True))
    order = np.argsort(query_index, kind="stable")
    return query_index[order], point_index[order]


def _check_size(pairs: int) -> None:
    check_output_size("query_index", (pairs,), 8, OUTPUT_LIMIT.get())


@dataclass(frozen=True)
class _Search:
    """Takes nearby queries as a group, and measures only the cells of points that may matter to one."""

    points: np.ndarray
    queries: np.ndarray
    k: int
    limit: np.floating
    skip_self: bool

    def count(self, cloud: Cloud) -> int:
        total = 0
        for group, box, cells in self._groups(cloud):
            is_inside = box.farthest(cells.boxes)[0] < self.limit
            counts = np.full(len(group), cells.sizes[is_inside].sum())
            crossing = np.flatnonzero(~is_inside & (box.nearest(cells.boxes)[0] < self.limit))
            while len(crossing) and counts.min() <= self.k:
                taken, crossing = np.split(crossing, [_CELLS_AT_ONCE])
                counts += (self._distances(group, cells.rows_of(taken)) < self.limit).sum(1)
            if self.skip_self:
                has_self = (group >= cloud[0].start) & (group < cloud[0].stop)
                counts[has_self] -= self._distances(group[has_self], group[has_self]).diagonal() < self.limit
            total += int(np.minimum(counts, self.k).sum())
        return total

    def pairs(self, cloud: Cloud) -> Iterator[Pairs]:
        for group, box, cells in self._groups(cloud):
            yield self._nearest(group, box, cells)

    def _groups(self, cloud: Cloud) -> Iterator[tuple[np.ndarray, Boxes, Cells]]:
        cells = Cells(self.points, cloud[0].start, cloud[0].stop, _CELL)
        groups = Cells(self.queries, cloud[1].start, cloud[1].stop, _GROUP)
        for number, group in enumerate(groups.rows if cells.rows else ()):
            yield group, groups.boxes[[number]], cells

    def _distances(self, group: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return squared_distances(self.queries[:, group], self.points[:, rows])

    def _nearest(self, group: np.ndarray, box: Boxes, cells: Cells) -> Pairs:
        each = Boxes(self.queries[:, group], self.queries[:, group])
        gaps = box.nearest(cells.boxes)[0]
        left = np.lexsort((cells.firsts, box.farthest(cells.boxes)[0], gaps))
        # A point must come before these, by distance and then by row, to be among a query's nearest.
        worst, worst_row = np.full((len(group), 1), self.limit), np.zeros((len(group), 1), np.int64)
        kept: tuple[np.ndarray, ...] = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, worst.dtype)
        at_once = 1
        while len(left):
            taken, left = np.split(left, [at_once])
            rows, at_once = cells.rows_of(taken), min(4 * at_once, _CELLS_AT_ONCE)
            squares = self._distances(group, rows)
            if self.skip_self:
                squares[group[:, None] == rows] = np.inf
            is_better = (squares < worst) | ((squares == worst) & (rows < worst_row))
            if len(rows) > self.k:
                is_better &= squares <= np.partition(squares, self.k - 1)[:, self.k - 1, None]
            better = np.nonzero(is_better)
            added = better[0], rows[better[1]], squares[better]
            member, row, square = map(np.concatenate, zip(kept, added, strict=True))
            order = np.lexsort((row, square, member))
            rank = np.arange(len(order)) - np.searchsorted(member[order], member[order])
            last, best = order[rank == self.k - 1], order[rank < self.k]
            worst[member[last], 0], worst_row[member[last], 0] = square[last], row[last]
            kept = member[best], row[best], square[best]
            if len(left := left[gaps[left] <= worst.max()]):
                reach = each.nearest(cells.boxes[left])
                left = left[((reach < worst) | ((reach == worst) & (cells.firsts[left] < worst_row))).any(0)]
        return group[kept[0]], kept[1]


class _WithoutAxes(_Search):
    """All points coincide, and may be too many to list."""

    def count(self, cloud: Cloud) -> int:
        rows, asking = cloud
        shared = range(max(rows.start, asking.start), min(rows.stop, asking.stop))
        return len(asking) * min(self.k, len(rows)) - len(shared) * (self.skip_self and len(rows) <= self.k)

    def pairs(self, cloud: Cloud) -> Iterator[Pairs]:
        rows, asking = (np.arange(part.start, part.stop) for part in (cloud[0][: self.k + 1], cloud[1]))
        is_other = (asking[:, None] != rows) | (not self.skip_self)
        member, column = np.nonzero(is_other & (is_other.cumsum(1) <= self.k))
        yield asking[member], rows[column]
