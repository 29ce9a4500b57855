"""Applies fusions with onnxscript's rewriter, and keeps track of what was replaced and what was left."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx_ir as ir
from onnxscript.rewriter import RewriteRule, RewriteRuleSet

from onnx_segops.passes.builder import Builder
from onnx_segops.passes.editing import REPLACES, Names, release, substitute
from onnx_segops.passes.findings import Finding
from onnx_segops.passes.meaning.facts import Facts
from onnx_segops.passes.meaning.nodes import attribute, kind, label
from onnx_segops.passes.site import Fusion, NearMiss, Site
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
        present = {kind(node) for node in self._model.graph.all_nodes()}
        wanted = [(fusion, anchor) for fusion in fusions for anchor in fusion.anchors if anchor in present]
        if not wanted:
            return 0
        facts, sites = Facts(self._model), list[Site]()
        rules = RewriteRuleSet([self._rule(fusion, anchor, facts, sites) for fusion, anchor in wanted])
        replaced = rules.apply_to_model(self._model)
        others = [pair for site in sites for pair in site.also]
        for old, new in others:
            substitute(old, new, self._names)
        if others:
            self._model.graph.sort()
        return replaced

    def findings(self) -> list[Finding]:
        found = []
        for node in self._model.graph.all_nodes():
            if node.domain == DOMAIN and REPLACES in node.meta:
                reduction = attribute(node, "reduction")
                message = f"{DOMAIN}.{node.op_type}" + (f" ({reduction})" if reduction else "")
                found.append(Finding("rewrite", node.meta[REPLACES], message))
            found += [Finding("left", label(node), why) for why in self._reasons[node].values()]
        return found

    def _rule(self, fusion: Fusion, anchor: str, facts: Facts, sites: list[Site]) -> RewriteRule:
        def pattern(op: Any) -> Any:
            domain = next(node.domain for node in self._model.graph.all_nodes() if kind(node) == anchor)
            return getattr(op, anchor)(_domain=domain, _allow_other_inputs=True, _outputs=["result"])

        def replacement(tape: Any, result: ir.Value) -> ir.Value | None:
            node = result.producer()
            if node is None or not facts.covers(node):
                return None
            site = Site(node, facts, self._builder(tape, result.name or anchor))
            self._reasons[node].pop(fusion, None)
            try:
                value = fusion.rewrite(site)
            except NearMiss as miss:
                self._reasons[node][fusion], value = str(miss), None
            for discarded in tape.nodes if value is None else [node]:
                release(discarded)
            if value is not None:
                self._hand_over(node, tape.nodes)
                sites.append(site)
            return value

        return RewriteRule(pattern, replacement)

    def _builder(self, tape: Any, stem: str) -> Builder:
        def emit(
            domain: str, op_type: str, inputs: Sequence[Any], attributes: Mapping[str, Any], outputs: int
        ) -> Sequence[ir.Value]:
            name = self._names(f"{stem}/{op_type}")
            made = tape.op(
                op_type,
                *inputs,
                _domain=domain,
                _version=DOMAIN_VERSION if domain else None,
                _outputs=[self._names(f"{name}_output") for _ in range(outputs)],
                _name=name,
                **attributes,
            )
            return [made] if outputs == 1 else made

        return Builder(emit)

    def _hand_over(self, old: ir.Node, new: Sequence[ir.Node]) -> None:
        """The operator takes the name and the description of the node that it replaces."""
        heir = next(node for node in reversed(new) if node.domain == DOMAIN)
        heir.meta[REPLACES] = old.meta.get(REPLACES) or label(old)
        heir.name, heir.doc_string = old.name, old.doc_string
        heir.metadata_props.update(old.metadata_props)
        self.count += 1
