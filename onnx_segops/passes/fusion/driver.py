"""Replaces each graph's region, and says what was fused and what stood in the way."""

from collections.abc import Hashable

import onnx_ir as ir

from onnx_segops.graph.builder import Builder
from onnx_segops.graph.versions import import_domain
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.findings import Finding
from onnx_segops.passes.analysis.nodes import kind, label, reads
from onnx_segops.passes.fusion import edge_axis, masks, scatters
from onnx_segops.passes.fusion.region import MEASURES, Region
from onnx_segops.passes.fusion.scheduling import Unit, schedule
from onnx_segops.passes.fusion.translation import Translation
from onnx_segops.passes.fusion.writing import Writer
from onnx_segops.passes.rewrite import tidying
from onnx_segops.passes.rewrite.driver import Rewriter
from onnx_segops.passes.rewrite.editing import REPLACES, Names, release, substitute
from onnx_segops.passes.rewrite.rule import Stage
from onnx_segops.passes.rewrite.rules import REWRITES
from onnx_segops.schemas import DOMAIN

RULE = "message-passing"
SINCE_VERSION = 2
TRIGGERS = frozenset(scatters.KINDS)


def fuse(model: ir.Model, facts: Facts) -> list[Finding]:
    findings = [*_move_edges_to_front(model, facts), *_fuse_rows(model, facts)]
    if any(finding.kind == "rewrite" for finding in findings):
        masks.compress(model, facts)
    return findings


def _move_edges_to_front(model: ir.Model, facts: Facts) -> list[Finding]:
    """The scatters that are then along rows become ours."""
    if not (moved := edge_axis.move_to_front(model, facts)):
        return []
    tidying.remove_unneeded(model, facts)
    rewriter = Rewriter(model, facts)
    for stage in Stage:
        if rewriter.sweep(rule for rule in REWRITES if rule.stage is stage):
            tidying.remove_unneeded(model, facts)
    findings = [Finding("rewrite", name, "the same, with the edges on axis 0", "edge-axis") for name in moved]
    return findings + [found for found in rewriter.findings() if found.kind == "left" and found.node in moved]


def _fuse_rows(model: ir.Model, facts: Facts) -> list[Finding]:
    """Goes round again while it replaces scatters, since rows that led to two may now lead to the other."""
    findings: dict[ir.Node, Finding] = {}
    while True:
        found = _round(model, facts)
        findings |= found
        if all(finding.kind == "left" for finding in found.values()):
            return [
                found for node, found in findings.items() if found.kind == "rewrite" or node.graph is not None
            ]


def _round(model: ir.Model, facts: Facts) -> dict[ir.Node, Finding]:
    graphs = [graph for graph in model.graphs() if not TRIGGERS.isdisjoint(map(kind, graph))]
    if not graphs or model.opset_imports.get("", 0) < 11:
        return {}
    facts.update()
    names, findings = Names(model), dict[ir.Node, Finding]()
    # All are read before any is edited, which would outdate the facts.
    edits = [(graph, _compile(graph, facts, names, model.opset_imports[""], findings)) for graph in graphs]
    for graph, (nodes, _) in edits:
        graph.extend(nodes)
        import_domain(model, nodes)
    for _, (_, replacements) in edits:
        for old, new in replacements.items():
            substitute(old, new, names)
    if any(nodes for _, (nodes, _) in edits):
        model.graph.sort()
        tidying.remove_unneeded(model, facts)
    # A scatter stays if it alone tells a shape that is read.
    return {node: found for node, found in findings.items() if found.kind == "left" or node.graph is None}


def _compile(
    graph: ir.Graph, facts: Facts, names: Names, opset: int, findings: dict[ir.Node, Finding]
) -> tuple[list[ir.Node], dict[ir.Value, ir.Value]]:
    excluded: set[Hashable] = set()
    while True:
        region, op = Region(graph, facts, opset, excluded), Builder(lambda op_type: names(f"fused/{op_type}"))
        translation = Translation(region, op)
        units = schedule(translation.terms.all, translation.results.values())
        lossy = {unit.edges for unit in units if _writes_dropped_edges(unit)}
        if not lossy:
            break
        release(*op.nodes)
        excluded.update(key for key, edges in region.edges.items() if edges in lossy)
        why = "it drops edges, and a value of every edge is needed outside it"
        findings |= {
            n: Finding("left", label(n), why, RULE) for n in region.scatters if region.heading[n] in lossy
        }
    replacements = Writer(op, facts, names, translation.results).write(units)
    for node in graph:
        if node in region.scatters and node not in translation.kept:
            scatter = region.scatters[node].node
            original, rules = scatter.meta.get(REPLACES) or (label(scatter), ())
            findings[node] = Finding(
                "rewrite", original, f"{DOMAIN}.MessagePassing", ", ".join([*rules, RULE])
            )
        elif node in region.obstacles and node in translation.kept and _is_in_the_way(region, node):
            findings[node] = Finding("left", label(node), region.obstacles[node], RULE)
    return op.nodes, replacements


def _writes_dropped_edges(unit: Unit) -> bool:
    return unit.edges is not None and unit.edges.drops and any(is_per_edge for _, is_per_edge in unit.outputs)


def _is_in_the_way(region: Region, node: ir.Node) -> bool:
    """Whether the node is a scatter, or lies between a gather and one."""
    if kind(node) in TRIGGERS or node in region.gathers:
        return True
    makers = (region.facts.same(value).producer() for value in reads(node))
    is_after = any(maker in region.downstream for maker in makers)
    return node in region.heading and kind(node) not in MEASURES and is_after
