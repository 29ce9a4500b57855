"""Applies fusions, and keeps track of what was replaced and what was left.

onnxscript's rewriter is not used: it copies every name in scope for each subgraph, in quadratic time.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import onnx_ir as ir

from onnx_segops.graph.builder import Builder
from onnx_segops.passes.analysis.facts import Facts, TooFar
from onnx_segops.passes.analysis.findings import Finding
from onnx_segops.passes.analysis.nodes import REPLACED, attribute, is_gone, kind, label, subgraphs
from onnx_segops.passes.rewrite.editing import REPLACES, Names, release, remove, substitute
from onnx_segops.passes.rewrite.site import Fusion, NearMiss, Site
from onnx_segops.schemas import DOMAIN, DOMAIN_VERSION


class Rewriter:
    """``count`` is the number of fusions so far, those whose result was fused further included."""

    def __init__(self, model: ir.Model) -> None:
        self.count = 0
        self._model = model
        self._names = Names(model)
        self._reasons: dict[ir.Node, dict[Fusion, str]] = defaultdict(dict)

    def apply(self, fusions: Iterable[Fusion]) -> int:
        """One sweep over the graph and its subgraphs. Returns the number of nodes replaced."""
        by_anchor = defaultdict(list)
        for fusion in fusions:
            for anchor in fusion.anchors:
                by_anchor[anchor].append(fusion)
        if not any(kind(node) in by_anchor for node in self._model.graph.all_nodes()):
            return 0
        facts, sites = Facts(self._model), list[Site]()
        for node in _remaining(self._model.graph):
            tried = (self._try(fusion, node, facts) for fusion in by_anchor.get(kind(node), ()))
            if (site := next(filter(None, tried), None)) is not None:
                sites.append(site)
        remove(site.node for site in sites)
        others = [pair for site in sites for pair in site.also]
        for old, new in others:
            substitute(old, new, self._names)
        if others:
            self._model.graph.sort()
        return len(sites)

    def findings(self) -> list[Finding]:
        found = []
        for node in self._model.graph.all_nodes():
            if node.domain == DOMAIN and REPLACES in node.meta:
                reduction = attribute(node, "reduction")
                message = f"{DOMAIN}.{node.op_type}" + (f" ({reduction})" if reduction else "")
                found.append(Finding("rewrite", node.meta[REPLACES], message))
            found += [Finding("left", label(node), why) for why in self._reasons.get(node, {}).values()]
        return found

    def _try(self, fusion: Fusion, node: ir.Node, facts: Facts) -> Site | None:
        """Replaces the node if the fusion applies."""
        result, *others = node.outputs
        if any(value.uses() or value.is_graph_output() for value in others):
            return None
        made: list[ir.Node] = []
        site = Site(node, facts, Builder.appending_to(made, lambda op: self._names(f"{result.name}/{op}")))
        self._reasons[node].pop(fusion, None)
        try:
            with facts.within_reach():
                value = fusion.rewrite(site)
        except NearMiss as miss:
            self._reasons[node][fusion], value = str(miss), None
        except TooFar:
            value = None
        if value is None:
            for discarded in made:
                release(discarded)
            return None
        self._replace(node, made, value)
        facts.add(made, node)
        return site

    def _replace(self, old: ir.Node, new: Sequence[ir.Node], value: ir.Value) -> None:
        """The operator takes the name and the description of the node that it replaces."""
        graph, heir = old.graph, next(node for node in reversed(new) if node.domain == DOMAIN)
        assert graph is not None
        heir.meta[REPLACES] = old.meta.get(REPLACES) or label(old)
        graph.insert_before(old, new)
        substitute(old.outputs[0], value, self._names)
        release(old)
        old.meta[REPLACED] = True
        heir.name, heir.doc_string = old.name, old.doc_string
        heir.metadata_props.update(old.metadata_props)
        self._model.opset_imports.setdefault(DOMAIN, DOMAIN_VERSION)
        self.count += 1


def _remaining(graph: ir.Graph) -> Iterator[ir.Node]:
    """The graph's present nodes, each followed by those of its subgraphs unless the caller replaced it."""
    for node in list(graph):
        yield node
        if not is_gone(node):
            for inner in subgraphs(node):
                yield from _remaining(inner)
