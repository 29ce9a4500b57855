"""repeat_interleave as torch's dynamo exporter writes it, into SegmentIds.

It compares every position with the end of every segment, and subtracts the number of later ends from N.
"""

import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.passes.analysis.contents import CASTS
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import operands
from onnx_segops.passes.patterns import idioms
from onnx_segops.passes.rewrite.site import Fusion, NearMiss, Site


def _rewrite(site: Site) -> ir.Value | None:
    facts = site.facts
    count, later = operands(site.node)
    summed = facts.made_by(facts.flat(later), "ReduceSum")
    cast = facts.made_by(operands(summed)[0], *CASTS) if summed else None
    test = facts.made_by(operands(cast)[0], "Less", "Greater") if cast else None
    if summed is None or test is None or facts[test.outputs[0]].rank != 2:
        return None
    axes, minuend = facts.ints(summed, 1, "axes"), facts[count].scalar
    if not axes or len(axes) != 1 or minuend is None or facts[later].element_type != TensorProto.INT64:
        return None
    positions, ends = operands(test)[:: 1 if test.op_type == "Less" else -1]
    steps = idioms.along(facts, positions, 1 - axes[0] % 2, 2)
    limit = idioms.range_limit(facts, steps)
    lengths = idioms.running_sum(facts, idioms.along(facts, ends, axes[0] % 2, 2))
    if steps is None or limit is None or lengths is None:
        return None
    if not _is_total(facts, limit, lengths):
        raise NearMiss("the number of positions is not known to be the sum of the lengths")
    shape, segments = facts[site.node.outputs[0]].shape, facts[lengths].size
    if shape is None or segments is None or sum(size != 1 for size in shape) != 1:
        return None
    if facts[test.outputs[0]].shape != (segments, facts[steps].size)[:: -1 if axes[0] % 2 else 1]:
        return None
    ids = site.op.SegmentIds(site.vector(lengths))
    if minuend != segments:
        ids = site.op.Add(ids, site.size(minuend - segments))
    return site.op.Reshape(ids, [1 if size == 1 else -1 for size in shape])


def _is_total(facts: Facts, value: ir.Value, lengths: ir.Value) -> bool:
    last = facts.made_by(idioms.elements(facts, value), "Gather")
    if last is not None and facts[operands(last)[1]].scalar == -1 and facts[operands(last)[0]].rank == 1:
        return idioms.running_sum(facts, operands(last)[0]) is lengths
    return idioms.reduced_whole(facts, value, "ReduceSum") is lengths


FUSION = Fusion(1, ("Sub",), _rewrite)
