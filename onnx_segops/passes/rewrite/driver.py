"""Applies rewrites, and keeps track of what was replaced and what was left.

onnxscript's rewriter is not used: it copies every name in scope for each subgraph, in quadratic time.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

import onnx_ir as ir

from onnx_segops.graph.builder import Builder
from onnx_segops.graph.versions import holds_fetch, import_domain
from onnx_segops.passes.analysis.declarations import Trust
from onnx_segops.passes.analysis.facts import Facts, TooFar
from onnx_segops.passes.analysis.findings import Finding
from onnx_segops.passes.analysis.nodes import REPLACED, attribute, is_gone, kind, label, subgraphs
from onnx_segops.passes.rewrite.checks import ShapeChecks
from onnx_segops.passes.rewrite.editing import REPLACES, Names, release, remove, substitute
from onnx_segops.passes.rewrite.rule import Mismatch, Rewrite, only_if, require
from onnx_segops.passes.rewrite.site import NearMiss
from onnx_segops.schemas import DOMAIN

_IS_CHECKED = "segops.checked"


class Rewriter:
    """``count`` is the number of rewrites so far, those whose result was rewritten again included.

    Every match has what is ``given`` among its attributes.
    """

    def __init__(self, model: ir.Model, facts: Facts, **given: object) -> None:
        self.count, self._given = 0, given
        self._model, self._facts, self._names = model, facts, Names(model)
        self._checks: dict[Trust, ShapeChecks] = {
            trust: ShapeChecks(model, self._names, trust) for trust in Trust if trust is not Trust.NOTHING
        }
        self._reasons: dict[ir.Node, dict[str, str]] = defaultdict(dict)
        # Results of other nodes than the matched one. Their readers may come earlier, so they take a sort.
        self._deferred: dict[ir.Value, ir.Value] = {}

    def sweep(self, rules: Iterable[type[Rewrite]]) -> bool:
        """Goes over the graph and its subgraphs. Returns whether anything was replaced.

        What can be proven comes first. What then takes the model's declarations is checked when it runs.
        """
        rules = list(rules)
        changed = self._sweep(rules, self._facts)
        for trust, checks in self._checks.items():
            if trust in self._facts.declared.tempting and self._sweep(rules, checks.facts):
                checks.insert()
                changed = True
        return changed

    def _sweep(self, rules: list[type[Rewrite]], facts: Facts) -> bool:
        operators = set(map(kind, self._model.graph.all_nodes()))
        if not (rules := [rule for rule in rules if rule.pattern.may_match(operators)]):
            return False
        facts.update()
        nodes = _remaining(self._model.graph)
        replaced = [node for node in nodes if any(self._try(rule, node, facts) for rule in rules)]
        remove(replaced)
        for old, new in self._deferred.items():
            substitute(old, new, self._names)
        if self._deferred:
            self._deferred.clear()
            self._model.graph.sort()
        return bool(replaced)

    def findings(self) -> Iterator[Finding]:
        for node in self._model.graph.all_nodes():
            if node.domain == DOMAIN and REPLACES in node.meta:
                (original, rules), reduction = node.meta[REPLACES], attribute(node, "reduction")
                message = f"{DOMAIN}.{node.op_type}" + (f" ({reduction})" if reduction else "")
                if _IS_CHECKED in node.meta:
                    message += ", with a check of declared shapes when it runs"
                yield Finding("rewrite", original, message, ", ".join(rules))
            for rule, why in self._reasons.get(node, {}).items():
                yield Finding("left", label(node), why, rule)

    def _try(self, rule: type[Rewrite], node: ir.Node, facts: Facts) -> bool:
        if kind(node) not in rule.pattern.roots:
            return False
        self._reasons[node].pop(rule.name, None)
        if (found := self._search(rule, node, facts)) is not None:
            self._replace(*found)
        return found is not None

    def _search(
        self, rule: type[Rewrite], node: ir.Node, facts: Facts
    ) -> tuple[Rewrite, dict[ir.Value, ir.Value]] | None:
        """The first match that meets the conditions, and its results. Notes the first near miss."""
        first = node.outputs[0]
        used = {value for value in node.outputs if value.uses() or value.is_graph_output()}
        with contextlib.suppress(TooFar), facts.within_reach():
            for _, bound in rule.pattern.find(facts, node, self._given):
                match = rule(node, facts, Builder(lambda op: self._names(f"{first.name}/{op}")))
                match.bind(bound)
                try:
                    match.check()
                    require(not holds_fetch(node), "a Fetch reads a tensor inside it")
                    written = match.replace()
                    results = {first: written} if isinstance(written, ir.Value) else dict(written)
                    only_if(used <= results.keys())
                    return match, results
                except NearMiss as miss:
                    self._reasons[node].setdefault(rule.name, str(miss))
                except (Mismatch, TooFar):
                    pass
                release(*match.op.nodes)
        return None

    def _replace(self, match: Rewrite, results: dict[ir.Value, ir.Value]) -> None:
        """Our operator, or else the last node, takes the name and the description of the replaced node."""
        old, new = match.node, match.op.nodes
        graph, heir = old.graph, next((node for node in reversed(new) if node.domain == DOMAIN), new[-1])
        assert graph is not None
        original, earlier = old.meta.get(REPLACES) or (label(old), ())
        if heir.domain == DOMAIN:
            heir.meta[REPLACES] = original, (*earlier, match.name)
        if (checks := self._checks.get(match.facts.declared.trust)) is not None:
            checks.note([old, *new])
        if checks is not None or _IS_CHECKED in old.meta:
            heir.meta[_IS_CHECKED] = True
        graph.insert_before(old, new)
        for value in old.outputs:
            if value in results:
                substitute(value, results.pop(value), self._names)
        self._deferred |= results
        release(old)
        old.meta[REPLACED] = True
        heir.name, heir.doc_string = old.name, old.doc_string
        heir.metadata_props.update(old.metadata_props)
        import_domain(self._model, new)
        match.facts.add(new, old)
        self.count += 1


def _remaining(graph: ir.Graph) -> Iterator[ir.Node]:
    """The graph's present nodes, each followed by those of its subgraphs unless the caller replaced it."""
    for node in list(graph):
        yield node
        if not is_gone(node):
            for inner in subgraphs(node):
                yield from _remaining(inner)
