import numpy as np
import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.passes.analysis import sizes
from onnx_segops.passes.analysis.contents import CASTS
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import attribute, kind, operands
from onnx_segops.passes.analysis.shapes import TO_THE_END
from onnx_segops.passes.patterns import bags, idioms, loops
from onnx_segops.passes.patterns.bags import Bag, Bags
from onnx_segops.passes.patterns.expressions import op, v
from onnx_segops.passes.patterns.idioms import Lookup
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, only_if, require
from onnx_segops.passes.rewrite.rules._writing import embedding_bag, empty_input, has_one_weight_per_row
from onnx_segops.passes.rewrite.site import NearMiss, Site
from onnx_segops.schemas.types import FLOAT


def _reduces_slices(facts: Facts, node: ir.Node) -> ir.Node | None:
    """A Loop that builds a list is reported where the list is joined."""
    loop = node if kind(node) == "Loop" else facts.made_by(node.inputs[0], "Loop")
    inner = {kind(node) for node in attribute(loop, "body").all_nodes()} if loop else set()
    is_result = loop is not node or len(node.inputs) <= 2
    return node if is_result and "Slice" in inner and inner & bags.REDUCERS.keys() else None


_LOOP = op.Loop() | op.ConcatFromSequence(op.Loop())


class BagLoop(Rewrite):
    """A Loop that reduces one run of float rows per iteration is an EmbeddingBag or a SegmentReduce.

    Its bounds must be valid offsets, as far as they are constant.
    """

    name = "bag-loop"
    stage = Stage.RAGGED
    pattern = _LOOP.read(loops.iterations).read(bags.bags, v.found) | _LOOP.read(_reduces_slices)
    found: Bags

    def check(self) -> None:
        only_if(not any(value.uses() or value.is_graph_output() for value in self.node.outputs[1:]))
        require(
            hasattr(self, "found"),
            "the loop reduces slices, but is not known to reduce one run of rows per iteration",
        )
        facts, found = self.facts, self.found
        self.type = facts[found.usual.table or found.usual.rows].element_type
        require(self.type in FLOAT, "its rows are not of a float type")
        require(
            _may_be_offsets(facts, found),
            "its constant bounds are not valid offsets: they decrease, or lie outside the rows",
        )
        count = (facts[found.bounds].rows or 0) - 1
        require(
            found.count in (count, sizes.at_least_zero(count)),
            "the loop is not known to take one iteration per bag",
        )

    def replace(self) -> ir.Value:
        facts, op, found, bag = self.facts, self.op, self.found, self.found.usual
        segments, encoding = _segments(facts, found)
        overshoots = bags.overshoots(facts, found)
        if overshoots and bag.reduction != "mean":
            segments = _to_the_end(self, found)
        rows = _lookup(self, bag)
        padding = None if bag.padding is None else _padding(self, bag.padding, rows)
        source, count = bag.rows if rows is None else rows.table, facts[bag.rows].rows or 0
        empty = empty_input(self, bag.empty, bag.reduction, source)
        options = {"reduction": bag.reduction, "encoding": encoding}
        if rows is None:
            result = op.SegmentReduce(bag.rows, segments, empty, **options)
        elif bag.weights is not None and not facts.declared.are_named_alike(facts[bag.weights].rows, count):
            weights = op.Slice(bag.weights, [0], self.shape([count]))
            result = op.EmbeddingBag(
                rows.table, bag.rows, segments, weights, empty, wrap_negative=1, **options
            )
        else:
            result = embedding_bag(self, rows, count, segments, empty, padding_idx=padding, **options)
        if facts[source].element_type != self.type:
            result = op.Cast(result, to=self.type)
        return _recounted(self, found, result) if overshoots and bag.reduction == "mean" else result


def _segments(facts: Facts, found: Bags) -> tuple[ir.Value, str]:
    joined = facts.made_by(found.bounds, "Concat")
    if joined is not None and len(joined.inputs) == 2:
        starts, end = operands(joined)
        if facts[end].scalar in bags.row_counts(facts, found.usual.rows):
            plain = idioms.elements(facts, starts)
            return plain if facts[plain].rank == 1 else starts, "starts"
    return found.bounds, "offsets"


def _may_be_offsets(facts: Facts, found: Bags) -> bool:
    """Slice clips its bounds and counts negative ones from the end, and a model may rely on that."""
    joined = facts.made_by(found.bounds, "Concat")
    parts = [facts[part] for part in (operands(joined) if joined else [found.bounds])]
    arrays = [part.array if part.ints is None else np.array(part.ints, np.int64) for part in parts]
    rows = facts[found.usual.rows].rows
    # Where the rows are not known, anything from the largest int32 on stands for "to the end".
    last = rows if isinstance(rows, int) else 2**31 - 2
    known = np.concatenate([[0], *(array for array in arrays if array is not None), [last]])
    return bool((known[1:] >= known[:-1]).all())


def _lookup(site: Site, bag: Bag) -> Lookup | None:
    facts = site.facts
    if bag.table is not None:
        return Lookup(bag.table, bag.rows, () if bag.weights is None else (bag.weights,))
    # The exporter takes other types through float32. That can go if the result is cast straight back.
    result, rows = site.node.outputs[0], bags.without_cast(facts, bag.rows)
    targets = {_cast_target(site, node) for node in result.consumers()}
    if (
        result.is_graph_output()
        or targets != {facts[rows].element_type}
        or facts[rows].element_type not in FLOAT
    ):
        rows = bag.rows
    found = idioms.weighted_lookup(facts, rows)
    return found if found is not None and has_one_weight_per_row(site, found) else None


def _cast_target(site: Site, node: ir.Node) -> int | None:
    if kind(node) not in CASTS:
        return None
    like = operands(node)[-1]
    if node.op_type == "Cast":
        return attribute(node, "to")
    return site.facts[like].element_type if site.facts.scopes.can_read(site.node, like) else None


def _padding(site: Site, padding: tuple[ir.Value, int, sizes.Size], rows: Lookup | None) -> int:
    ids, number, wrap = padding
    if rows is None or idioms.elements(site.facts, ids) is not rows.index:
        raise NearMiss("the ids that it compares with the padding are not known to be those that it looks up")
    height = site.facts[rows.table].rows
    if wrap != height or number < 0 or (isinstance(height, int) and number >= height):
        raise NearMiss(
            "it does not treat a negative id as the padding row that it stands for, as EmbeddingBag does"
        )
    return number


def _to_the_end(site: Site, found: Bags) -> ir.Value:
    """The offsets, with the last bag extended to the last row unless it is empty."""
    op, bounds = site.op, site.op.Cast(found.bounds, to=TensorProto.INT64)
    start, end = op.Gather(bounds, [-2]), op.Gather(bounds, [-1])
    rows = site.size(site.facts[found.usual.rows].rows or 0)
    return op.Concat(op.Slice(bounds, [0], [-1]), op.Where(op.Equal(start, end), end, rows), axis=0)


def _recounted(site: Site, found: Bags, means: ir.Value) -> ir.Value:
    """The means, with the last divided by the count of all rows from its start on."""
    op, rows = site.op, site.facts[found.usual.rows]
    starts = op.Cast(op.Slice(found.bounds, [0], [-1]), to=TensorProto.INT64)
    counts = [
        op.Max(
            op.Cast(op.Sub(op.Slice(bounds, [1], [TO_THE_END]), starts), to=rows.element_type),
            site.scalar(1, found.usual.rows),
        )
        for bounds in (op.Cast(found.bounds, to=TensorProto.INT64), _to_the_end(site, found))
    ]
    return op.Mul(means, op.Reshape(op.Div(*counts), [-1] + [1] * (len(rows.shape or ()) - 1)))
