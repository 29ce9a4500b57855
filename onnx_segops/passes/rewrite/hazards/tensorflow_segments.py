"""Where the template of tf2onnx's segment operations differs from TensorFlow."""

import ml_dtypes
import numpy as np
import onnx_ir as ir

from onnx_segops.passes.analysis import sizes
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.origin import Converter
from onnx_segops.passes.patterns import grids, sparse_entries
from onnx_segops.passes.patterns.expressions import op, v
from onnx_segops.passes.patterns.grids import Grid, Grouping
from onnx_segops.passes.patterns.terms import flat
from onnx_segops.passes.rewrite.hazard import Hazard
from onnx_segops.passes.rewrite.rule import only_if, require
from onnx_segops.passes.rewrite.rules.segment_grid import reduced, row_counts
from onnx_segops.schemas.types import DTYPES, FLOAT, NUMBER


def _may_have_gaps(facts: Facts, grouping: Grouping) -> bool:
    if (ids := facts[grouping.ids].array) is None:
        return True
    present = np.unique(ids[ids >= 0])
    return len(present) != (present.max(initial=-1) + 1 if grouping.count is None else grouping.count)


class EmptyExtreme(Hazard):
    """An empty segment's maximum is the neutral row's: -inf, or the least integer."""

    name = "empty-segment"
    converters = Converter.TF2ONNX
    pattern = grids.grid(v.grid)
    change = "It now gives the same"
    grid: Grid

    def check(self) -> None:
        grid, self.type = self.grid, self.facts[self.grid.rows.data].element_type
        self.is_unsorted = grid.grouping.is_unsorted(self.node)
        only_if(grid.rows.reduction in ("max", "min") and self.type in NUMBER)
        only_if(self.type in FLOAT or not self.is_unsorted)
        only_if(_may_have_gaps(self.facts, grid.grouping) and not grid.is_only_read_back(self.facts))

    def effect(self) -> str:
        extreme = f"the {'least' if self.grid.rows.reduction == 'max' else 'greatest'} finite number"
        wanted = {True: extreme, False: "0", None: f"0 or {extreme}"}[self.is_unsorted]
        return f"an empty segment gives {self.grid.rows.empty}, where TensorFlow gives {wanted}"

    def replace(self) -> ir.Value:
        require(
            self.is_unsorted is not None, "the nodes' names no longer tell whether the operation was unsorted"
        )
        if not self.is_unsorted:
            return reduced(self, self.grid, 0)
        # TensorFlow starts from that number, which infinite data does not get past.
        limits, reduction = ml_dtypes.finfo(DTYPES[self.type]), self.grid.rows.reduction
        start = self.scalar(float(limits.min if reduction == "max" else limits.max), self.grid.rows.data)
        return self.op.call(reduction.title(), reduced(self, self.grid), start)


_COUNTS = op.Cast(grids.counts(v.grouping))


class EmptyMean(Hazard):
    """Without num_segments, a mean or sqrt_n divides by a count that may be 0."""

    name = "empty-segment"
    converters = Converter.TF2ONNX
    pattern = grids.grid(v.grid) / (v.divisor & flat(_COUNTS | op.Sqrt(_COUNTS).named("root")))
    change = "It now gives the same"
    grid: Grid
    grouping: Grouping
    divisor: ir.Value
    root: ir.Node | None = None

    @property
    def culprit(self) -> ir.Node:
        return self.grid.node

    def check(self) -> None:
        self.type = self.facts[self.grid.rows.data].element_type
        only_if(self.grouping == self.grid.grouping and not self.grouping.drops_negative(self.facts))
        only_if(self.grid.rows.reduction == "sum")
        only_if(self.type in NUMBER and not sparse_entries.filling(self.facts, self.grouping.ids))
        only_if(_may_have_gaps(self.facts, self.grouping))

    def effect(self) -> str:
        outcome = "gives NaN" if self.type in FLOAT else "divides by zero"
        return f"an empty segment {outcome}, where TensorFlow gives 0"

    def replace(self) -> ir.Value:
        op, rank = self.op, self.facts[self.divisor].rank
        require(
            rank and self.facts[self.divisor].size == self.facts[self.divisor].rows,
            "the rank of its data is not known",
        )
        divisor = op.Cast(op.Max(row_counts(self, self.grouping), 1), to=self.type)
        divisor = divisor if self.root is None else op.Sqrt(divisor)
        if rank and rank > 1:
            divisor = op.Unsqueeze(divisor, list(range(1, rank)))
        return op.Div(reduced(self, self.grid, 0), divisor)


class NegativeIds(Hazard):
    """ScatterND counts a negative id from the end."""

    name = "negative-ids"
    converters = Converter.TF2ONNX
    pattern = grids.grid(v.grid)
    kind = "risk"
    ends_with_rewrite = True
    change = "They are now dropped"
    grid: Grid

    def check(self) -> None:
        only_if(self.grid.drops_negative(self.facts))

    def effect(self) -> str:
        return "rows with a negative id, which TensorFlow drops, leak into the last segments"

    def replace(self) -> ir.Value:
        return reduced(self, self.grid)


class NoRows(Hazard):
    """The longest of no segments is the width of the grid, and is negative."""

    name = "no-rows"
    converters = Converter.TF2ONNX
    pattern = grids.grid(v.grid)
    kind = "risk"
    ends_with_rewrite = True
    change = "It now gives empty segments"
    grid: Grid

    def check(self) -> None:
        ids = self.grid.grouping.ids
        only_if(
            not sizes.is_positive(self.facts[ids].rows or 0) and not sparse_entries.filling(self.facts, ids)
        )

    def effect(self) -> str:
        return "it fails on a batch of no rows, which TensorFlow takes"

    def replace(self) -> ir.Value:
        return reduced(self, self.grid)
