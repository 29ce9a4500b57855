"""Unique, and a sum scattered by its inverse, into MergeSelectedRows."""

import onnx_ir as ir

from onnx_segops.passes.analysis.nodes import RESHAPES, attribute, kind, operands, readers, reads
from onnx_segops.passes.analysis.scopes import Scopes
from onnx_segops.passes.patterns import scatters
from onnx_segops.passes.rewrite.site import Fusion, Site
from onnx_segops.schemas.types import INDEX

_SPREADING = (*RESHAPES, "Expand")


def _rewrite(site: Site) -> ir.Value | None:
    facts = site.facts
    found = scatters.read(facts, site.node)
    unique = None if found is None else facts.made_by(found.index, "Unique")
    if found is None or unique is None or unique.outputs[2:3] != (found.index,):
        return None
    rows, distinct = operands(unique)[0], unique.outputs[0]
    if found.reduction != "sum" or not found.starts_from(facts, 0) or found.count != facts[distinct].rows:
        return None
    if not attribute(unique, "sorted", 1) or facts[rows].element_type not in INDEX or facts[rows].rank != 1:
        return None
    # If Unique has to stay, merging would only sort the rows a second time.
    if unique.graph is not site.node.graph or _may_wait_for(facts.scopes, found.data, unique):
        return None
    if not all(_feeds_only(value, site.node) for value in unique.outputs[1:]):
        return None
    merged_rows, merged_values = site.op.several(
        "MergeSelectedRows", 2, site.vector(rows, facts[found.data].rows), found.data
    )
    site.also.append((distinct, merged_rows))
    return merged_values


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


FUSION = Fusion(4, ("ScatterReduce",), _rewrite)
