"""Reads an index that is known to be sorted, since it comes from lengths."""

import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.patterns import idioms, scatters
from onnx_segops.passes.patterns.expressions import Pattern, idiom, op, v

_IDS = op.SegmentIds(v.lengths, encoding="lengths")


def segment_ids(lengths: Pattern) -> Pattern:
    return idiom(scatters.before_stretching)(idiom(_lengths, "SegmentIds")(lengths))


def _lengths(facts: Facts, index: ir.Value) -> ir.Value | None:
    index = idioms.elements(facts, index)
    # Whoever casts ids to int32 has fewer than 2^31 segments.
    if ids := (_IDS | op.Cast(_IDS, to=TensorProto.INT32)).match(facts, index):
        return ids.lengths
    # repeat_interleave(arange(n), lengths) looks the ids up in a range, which changes nothing.
    rows = idioms.lookup(facts, index)
    is_vector = rows is not None and facts[rows.table].rows == facts[rows.table].size
    return _lengths(facts, rows.index) if rows and is_vector and idioms.counts_up(facts, rows.table) else None
