"""The normalising passes that run around the rewrites."""

from collections import ChainMap
from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from onnx_segops.graph.assumptions import held_back
from onnx_segops.graph.builder import Builder
from onnx_segops.graph.versions import holds_fetch
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import ancestry, attribute, kind, operands, reads, subgraphs
from onnx_segops.passes.analysis.sizes import Sizes
from onnx_segops.passes.rewrite.editing import REPLACES, Names, release, remove, substitute
from onnx_segops.passes.rewrite.site import NearMiss, Site

_MEASURES = ("Shape", "Size")


def rename_shadows(model: ir.Model) -> None:
    """Renames each tensor that has the name of one outside its subgraph, so that new nodes can read both."""
    names = Names(model)

    def visit(graph: ir.Graph, outer: ChainMap[str, ir.Value]) -> None:
        own = [*graph.inputs, *graph.initializers.values(), *(v for node in graph for v in node.outputs)]
        for value in own:
            if value.name and value.name in outer:
                value.name = names(value.name)
        scope = outer.new_child({value.name: value for value in own if value.name})
        for inner in (inner for node in graph for inner in subgraphs(node)):
            visit(inner, scope)

    visit(model.graph, ChainMap())


def inline_decided_branches(model: ir.Model, facts: Facts) -> None:
    """Replaces each If whose condition is the same on every run by the branch that it takes.

    An If stays where it hides from onnx's inference something that only the kernels accept, such as a limit
    of shape [1] for Range: onnxruntime would no longer load the model. So does one with a Fetch inside.
    """
    while choices := [
        node for node in model.graph.all_nodes() if kind(node) == "If" and not holds_fetch(node)
    ]:
        facts.update()
        decided = [(node, taken[0]) for node in choices if (taken := facts[operands(node)[0]].ints)]
        for node in model.graph.all_nodes() if decided else ():
            facts[node.outputs[0]]
        hidden = set(ancestry((node for node in facts.refused if node.graph is not None), set()))
        decided = [(node, condition) for node, condition in decided if hidden.isdisjoint(node.outputs)]
        if not decided:
            return
        names = Names(model)
        for node, condition in reversed(decided):  # Inner ones first.
            _inline(node, attribute(node, "then_branch" if condition else "else_branch"), names)
        remove(node for node, _ in decided)


def _inline(choice: ir.Node, branch: ir.Graph, names: Names) -> None:
    graph, nodes, results = choice.graph, list(branch), list(branch.outputs)
    assert graph is not None
    constants = list(branch.initializers.values())
    branch.outputs.clear()
    branch.initializers.clear()
    branch.remove(nodes)
    # A sibling branch may use the same names.
    for value in (*constants, *(output for node in nodes for output in node.outputs if output.name)):
        value.name = names(value.name or "")
        value.shape = value.shape if value.const_value is not None else None
    for node in nodes:
        node.name = names(node.name or node.op_type)
    for value in constants:
        graph.register_initializer(value)
    copies = [ir.node("Identity", [result], name=names("Identity")) for result in results]
    graph.insert_before(choice, [*nodes, *copies])
    for output, copy in zip(choice.outputs, copies, strict=True):
        substitute(output, copy.outputs[0], names)


def remove_unneeded(model: ir.Model, facts: Facts) -> None:
    """Drops the nodes that no output needs, after taking shapes from tensors that are needed anyway."""
    while _measure_elsewhere(model, facts):
        pass
    needed = _needed(model.graph, through_measures=True)
    remove(node for node in model.graph.all_nodes() if node not in needed)


def _needed(graph: ir.Graph, through_measures: bool) -> set[ir.Node]:
    """A Fetch, a check and an operator of an unknown domain are needed even if nothing reads them."""
    needed: set[ir.Node] = set()
    stack = [*_roots(graph)]
    while stack:
        node = stack.pop()
        if node is not None and node not in needed:
            needed.add(node)
            if through_measures or kind(node) not in _MEASURES:
                stack += [value.producer() for value in operands(node)]
            stack += [root for inner in subgraphs(node) for root in _roots(inner)]
    return needed


def _roots(graph: ir.Graph) -> Iterable[ir.Node | None]:
    yield from (value.producer() for value in graph.outputs)
    yield from (node for node in graph if kind(node) in ("", "Fetch") or held_back(node) or holds_fetch(node))


def _measure_elsewhere(model: ir.Model, facts: Facts) -> bool:
    needed = _needed(model.graph, through_measures=False)
    idle = [
        node
        for node in model.graph.all_nodes()
        if kind(node) in _MEASURES and node in needed and operands(node)[0].producer() not in needed
    ]
    if not idle:
        return False
    facts.update()
    names = Names(model)
    plans = [(node, plan) for node in idle if (plan := _measurement(node, facts, names))]
    for node, plan in plans:
        node.graph.insert_before(node, plan)  # type: ignore[union-attr]
        substitute(node.outputs[0], plan[-1].outputs[0], names)
    return bool(plans)


def _measurement(node: ir.Node, facts: Facts, names: Names) -> list[ir.Node]:
    """Nodes that give what a Shape or Size node does, from tensors that come before its input."""
    source = operands(node)[0]
    measured, origin = facts[source].shape, source.producer()
    if measured is None or origin is None or not facts.scopes.covers(origin):
        return []
    site = Site(origin, facts, Builder(lambda op: names(f"{node.outputs[0].name}/{op}")))
    try:
        if node.op_type == "Shape":
            site.shape(measured[attribute(node, "start", 0) : attribute(node, "end")])
        else:
            site.op.Identity(site.size(facts[source].size or 0))
    except NearMiss:
        release(*site.op.nodes)
        return []
    return site.op.nodes


def skip_copies(model: ir.Model, facts: Facts) -> None:
    """Removes the casts and other steps that hand on a rewrite's result unchanged."""
    facts.update()
    names = Names(model)
    copies = []
    for node in model.graph.all_nodes():
        if kind(node) in ("Cast", "CastLike", "Identity"):
            copy, original = node.outputs[0], facts.same(node.outputs[0])
            source = original.producer()
            if source is not None and REPLACES in source.meta:
                copies.append((copy, original))
    for copy, original in copies:
        if not original.is_graph_output() and original.graph is copy.graph:
            substitute(copy, original, names)


def reconcile_declared_shapes(model: ir.Model, facts: Facts) -> None:
    """Deals with wrong shapes that an exporter declared, which inference can see through from now on.

    Those of inner tensors go. An output keeps its declaration, behind a Reshape that hides its rank.
    """
    facts.update()
    names = Names(model)
    declared = [
        value for node in model.graph.all_nodes() for value in node.outputs if value.shape is not None
    ]
    for value in [value for value in declared if _contradicts(value.shape, facts[value].shape)]:
        if not (value.is_graph_output() and value.graph is model.graph):
            value.shape = None
            continue
        op = Builder(lambda op_type: names(f"hide_rank/{op_type}"))
        hidden = op.Reshape(value, op.Compress(op.Shape(value), np.ones(facts[value].rank or 0, bool)))
        model.graph.extend(op.nodes)
        substitute(value, hidden, names)
        value.shape = None
        for node, position in list(hidden.uses()):
            node.replace_input_with(position, value)


def _contradicts(declared: ir.Shape | None, actual: Sizes | None) -> bool:
    if declared is None or actual is None:
        return False
    pairs = zip(declared, actual, strict=False)
    return len(declared) != len(actual) or any(
        isinstance(a, int) and isinstance(b, int) and 0 <= a != b for a, b in pairs
    )


def used_initializers(model: ir.Model) -> set[ir.Value]:
    used = {*model.graph.outputs, *(value for node in model.graph for value in reads(node))}
    return {value for value in used if value.is_initializer()}


def remove_initializers(candidates: set[ir.Value], model: ir.Model) -> None:
    """Drops those of the candidates that nothing reads any more, unless they are inputs."""
    for value in candidates - used_initializers(model):
        if value.graph is not None and value.is_initializer() and not value.is_graph_input():
            del value.graph.initializers[value.name]  # type: ignore[arg-type]
