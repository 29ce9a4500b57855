"""A scatter by the result of SegmentIds, into SegmentReduce, EmbeddingBag or SegmentSoftmax."""

import onnx_ir as ir

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import attribute, operands
from onnx_segops.passes.patterns import idioms, scatters
from onnx_segops.passes.rewrite.rules._writing import embedding_bag, has_one_weight_per_row
from onnx_segops.passes.rewrite.site import Fusion, Site
from onnx_segops.schemas.types import FLOAT


def _rewrite(site: Site) -> ir.Value | None:
    facts, node = site.facts, site.node
    data, index = operands(node)[:2]
    lengths = _lengths(facts, scatters.before_stretching(facts, index))
    if lengths is None:
        return None
    if node.op_type == "ScatterSoftmax":
        return site.op.SegmentSoftmax(data, lengths)
    found, rows = scatters.read(facts, node), idioms.weighted_lookup(facts, data)
    if found is None or found.initial is not None or found.count != facts[lengths].rows:
        return None
    empty, count = scatters.inputs_by_name(node)["empty_value"], facts[data].rows
    if rows is None or count is None:
        return site.op.SegmentReduce(data, lengths, empty, reduction=found.reduction)
    if facts[data].element_type in FLOAT and has_one_weight_per_row(site, rows):
        return embedding_bag(site, rows, count, lengths, empty, reduction=found.reduction)
    return None  # GatherScatterReduce takes the rest.


def _lengths(facts: Facts, index: ir.Value) -> ir.Value | None:
    index = idioms.elements(facts, index)
    if (ids := facts.made_by(index, "SegmentIds")) is not None:
        return operands(ids)[0] if attribute(ids, "encoding", "lengths") == "lengths" else None
    # repeat_interleave(arange(n), lengths) looks the ids up in a range, which changes nothing.
    rows = idioms.lookup(facts, index)
    if (
        rows is None
        or facts[rows.table].rows != facts[rows.table].size
        or not idioms.counts_up(facts, rows.table)
    ):
        return None
    return _lengths(facts, rows.index)


FUSION = Fusion(4, ("ScatterReduce", "ScatterSoftmax"), _rewrite)
