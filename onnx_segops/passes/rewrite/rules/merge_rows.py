import onnx_ir as ir

from onnx_segops.passes.analysis.nodes import RESHAPES, attribute, kind, readers, reads
from onnx_segops.passes.analysis.scopes import Scopes
from onnx_segops.passes.patterns.expressions import op, v
from onnx_segops.passes.patterns.scatters import Scatter, scatter_reduce
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, only_if
from onnx_segops.schemas.types import INDEX

_SPREADING = (*RESHAPES, "Expand")


class MergeRows(Rewrite):
    """A sorted Unique of a vector, and a sum scattered into zeros by its inverse, are a MergeSelectedRows.

    Unique must be able to go: if it stayed, merging would only sort the rows a second time.
    """

    name = "merge-rows"
    stage = Stage.KNOWN_INDICES
    pattern = scatter_reduce(v.total, index=op.Unique(v.rows).named("unique"), reduction="sum")
    total: Scatter
    rows: ir.Value
    unique: ir.Node

    def check(self) -> None:
        facts, total, unique, rows = self.facts, self.total, self.unique, self.facts[self.rows]
        only_if(attribute(unique, "sorted", 1) and rows.element_type in INDEX and rows.rank == 1)
        only_if(unique.outputs[2:3] == (total.index,) and total.count == facts[unique.outputs[0]].rows)
        only_if(total.starts_from(facts, 0))
        only_if(unique.graph is self.node.graph and not _may_wait_for(facts.scopes, total.data, unique))
        only_if(all(_feeds_only(value, self.node) for value in unique.outputs[1:]))

    def replace(self) -> dict[ir.Value, ir.Value]:
        rows = self.vector(self.rows, self.facts[self.total.data].rows)
        distinct, sums = self.op.several("MergeSelectedRows", 2, rows, self.total.data)
        return {self.unique.outputs[0]: distinct, self.node.outputs[0]: sums}


def _feeds_only(value: ir.Value, consumer: ir.Node) -> bool:
    return not value.is_graph_output() and all(
        node is consumer or (kind(node) in _SPREADING and not node.outputs[0].is_graph_output())
        for node in readers(value, _SPREADING)
    )


def _may_wait_for(scopes: Scopes, value: ir.Value, unique: ir.Node) -> bool:
    """Whether the value depends on this Unique or a later one, so that merging could make a cycle.

    Two merges that each read the other's rows would make one. Every cycle has a step to a later Unique.
    """
    seen, stack = set[ir.Node](), [value]
    while stack:
        node = stack.pop().producer()
        if node is not None and node not in seen and scopes.position(node) >= scopes.position(unique):
            if kind(node) == "Unique":
                return True
            seen.add(node)
            stack += reads(node)
    return False
