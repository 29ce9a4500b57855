"""repeat_interleave as torch's legacy exporter writes it, a Loop over the rows, into SegmentIds."""

import onnx_ir as ir

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import operands
from onnx_segops.passes.patterns import idioms, loops
from onnx_segops.passes.patterns.loops import Iterations
from onnx_segops.passes.rewrite.site import Fusion, NearMiss, Site


def _rewrite(site: Site) -> ir.Value | None:
    facts = site.facts
    iterations = loops.iterations(facts, site.node)
    repeated = facts.made_by(facts.flat(iterations.item), "Expand") if iterations else None
    if iterations is None or repeated is None or iterations.stacked:
        return None
    row, target = operands(repeated)
    source, shape = _row_of(facts, iterations, facts.flat(row)), facts[row].shape
    joined = facts.made_by(_without_minus_one(facts, target), "Concat")
    if source is None or joined is None or shape is None:
        return None
    wanted, rest = facts[joined.outputs[0]].content, (facts[source].shape or ())[1:]
    for part in operands(joined):
        lengths = _row_of(facts, iterations, idioms.elements(facts, part))
        if lengths is None or facts[lengths].rank != 1:
            continue
        fits = shape == (1, 1, *rest) and wanted in [
            (1, facts[part].scalar, *dims) for dims in (rest, [1] * len(rest))
        ]
        item = facts[iterations.item].shape
        if (
            not fits
            or not item
            or item[1:] != rest
            or iterations.count not in (facts[lengths].rows, facts[source].rows)
        ):
            raise NearMiss("it repeats rows, but not in a way that is known to equal repeat_interleave")
        if iterations.count != facts[lengths].rows:
            lengths = site.op.Slice(lengths, [0], site.shape([iterations.count]))
        ids = site.op.SegmentIds(lengths)
        is_ids = (
            not rest and idioms.counts_up(facts, source) and facts[source].element_type == ir.DataType.INT64
        )
        return ids if is_ids else site.op.Gather(source, ids)
    return None


def _row_of(facts: Facts, iterations: Iterations, value: ir.Value) -> ir.Value | None:
    """The tensor of which the value is this iteration's row."""
    picked = facts.made_by(value, "SequenceAt")
    split = facts.made_by(operands(picked)[0], "SplitToSequence") if picked else None
    if picked is None or split is None or not facts.splits_rows(split):
        return None
    whole = facts.same(operands(split)[0])
    return (
        whole
        if facts[operands(picked)[1]].scalar == iterations.counter and iterations.is_invariant(whole)
        else None
    )


def _without_minus_one(facts: Facts, shape: ir.Value) -> ir.Value:
    """torch's ``expand`` turns -1 into 1 first. No valid length is -1."""
    choice = facts.made_by(shape, "Where")
    test = facts.made_by(operands(choice)[0], "Equal") if choice else None
    if choice is None or test is None:
        return shape
    given = facts.same(operands(choice)[2])
    return given if facts.same(operands(test)[0]) is given and facts[operands(test)[1]].fill == -1 else shape


FUSION = Fusion(1, ("ConcatFromSequence",), _rewrite)
