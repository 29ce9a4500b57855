"""The template of tf2onnx's segment operations: see ``patterns/grids.py``."""

import numpy as np
import onnx_ir as ir

from onnx_segops.passes.patterns import grids
from onnx_segops.passes.patterns.expressions import one_of, op, v
from onnx_segops.passes.patterns.grids import Grid, Grouping, Rows
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, known, only_if, require
from onnx_segops.passes.rewrite.rules._writing import DROPPING, counted, empty_input, ones_like
from onnx_segops.passes.rewrite.site import Site
from onnx_segops.schemas.types import NUMBER, UNKNOWN, type_name


def _scattered(
    site: Site, data: ir.Value, by: Grouping, empty: ir.Value | None, drops: bool, reduction: str
) -> ir.Value:
    count = None if by.count is None else site.size(by.count)
    options = DROPPING if drops else {}
    return counted(site.op.ScatterReduce(data, by.ids, count, None, empty, reduction=reduction, **options))


def _data(site: Site, rows: Rows) -> ir.Value:
    tensor = site.facts[rows.data]
    require(tensor.element_type != UNKNOWN, "the type of its data is not known")
    require(tensor.element_type in NUMBER, f"ScatterReduce does not take {type_name(tensor.element_type)}")
    return site.op.constant(known(tensor.array)[:-1]) if rows.is_padded else rows.data


def reduced(site: Site, grid: Grid, empty: float | None = None) -> ir.Value:
    """``empty`` is what an empty segment gives, if not what it gave."""
    rows, data = grid.rows, _data(site, grid.rows)
    given = empty_input(site, rows.empty if empty is None else empty, rows.reduction, rows.data)
    return _scattered(site, data, grid.grouping, given, grid.drops_negative(site.facts), rows.reduction)


def row_counts(site: Site, by: Grouping) -> ir.Value:
    return _scattered(site, ones_like(site, by.ids), by, None, by.drops_negative(site.facts), "sum")


class SegmentGrid(Rewrite):
    """A reduction of rows that a grid of their numbers has gathered is a ScatterReduce."""

    name = "segment-grid"
    stage = Stage.SCATTERS
    pattern = grids.grid(v.grid) | grids.OUTLINE
    grid: Grid

    def check(self) -> None:
        require(
            hasattr(self, "grid"),
            "it reduces a grid of sorted rows, not known to hold each row once and else neutral ones",
        )

    def replace(self) -> ir.Value:
        return reduced(self, self.grid)


class ConstantGrid(Rewrite):
    """The same where the ids are constant, and a simplifier has worked out the grid."""

    name = "constant-grid"
    stage = Stage.SCATTERS
    pattern = one_of(*grids.REDUCTIONS)(op.Gather(op.Concat())).read(grids.padded_rows, v.rows)
    rows: Rows

    def replace(self) -> ir.Value:
        rows, numbers = self.rows, known(self.facts[self.rows.numbers].array)
        only_if(numbers.ndim == 2)
        held, count = numbers[numbers != -1], rows.count(self.facts)
        only_if(count == len(held) and np.array_equal(np.sort(held), np.arange(len(held))))
        ids = np.nonzero(numbers != -1)[0][np.argsort(held)].astype(np.int64)
        empty = empty_input(self, rows.empty, rows.reduction, rows.data)
        return self.op.ScatterReduce(
            _data(self, rows), ids, len(numbers), None, empty, reduction=rows.reduction
        )


class SegmentCounts(Rewrite):
    """Unique's counts, each put at its own id, are a scattered sum of ones. ``mean`` then takes them in."""

    name = "segment-counts"
    stage = Stage.SCATTERS
    pattern = grids.counts(v.grouping)
    grouping: Grouping

    def replace(self) -> ir.Value:
        return row_counts(self, self.grouping)
