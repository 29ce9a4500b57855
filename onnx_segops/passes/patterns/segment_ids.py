"""Reads an index that is known to be sorted, since it comes from lengths."""

import onnx_ir as ir

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import attribute, operands
from onnx_segops.passes.patterns import idioms, scatters
from onnx_segops.passes.patterns.expressions import Pattern, idiom


def segment_ids(lengths: Pattern) -> Pattern:
    return idiom(scatters.before_stretching)(idiom(_lengths, "SegmentIds")(lengths))


def _lengths(facts: Facts, index: ir.Value) -> ir.Value | None:
    index = idioms.elements(facts, index)
    if (ids := facts.made_by(index, "SegmentIds")) is not None:
        return operands(ids)[0] if attribute(ids, "encoding", "lengths") == "lengths" else None
    # repeat_interleave(arange(n), lengths) looks the ids up in a range, which changes nothing.
    rows = idioms.lookup(facts, index)
    is_vector = rows is not None and facts[rows.table].rows == facts[rows.table].size
    return _lengths(facts, rows.index) if rows and is_vector and idioms.counts_up(facts, rows.table) else None
