"""Reports the known faults of exports, and repairs them on request."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import onnx_ir as ir

from onnx_segops.graph.builder import Builder
from onnx_segops.passes.analysis.facts import Facts, TooFar
from onnx_segops.passes.analysis.findings import Finding
from onnx_segops.passes.analysis.nodes import descendants, kind, label
from onnx_segops.passes.analysis.origin import Origin
from onnx_segops.passes.rewrite import tidying
from onnx_segops.passes.rewrite.driver import Rewriter
from onnx_segops.passes.rewrite.editing import release
from onnx_segops.passes.rewrite.hazard import Hazard
from onnx_segops.passes.rewrite.hazards import HAZARDS
from onnx_segops.passes.rewrite.rule import Mismatch, Rewrite
from onnx_segops.passes.rewrite.site import NearMiss


class Sighting(NamedTuple):
    """``obstacle`` says why the hazard's repair does not apply."""

    hazard: Hazard
    node: str
    effect: str
    obstacle: str | None

    @property
    def is_repairable(self) -> bool:
        return self.hazard.has_repair() and self.obstacle is None

    def finding(self, obstacle: str | None = None) -> Finding:
        """``obstacle`` is what has stopped a repair that applies."""
        sentences = [self.effect, self.hazard.advice]
        if self.hazard.has_repair():
            why = self.obstacle or obstacle
            command = "optimize" if self.hazard.ends_with_rewrite else "optimize --repair"
            sentences.append(f"It cannot be repaired: {why}" if why else f"{command} corrects it")
        return Finding(self.hazard.kind, self.node, ". ".join(filter(None, sentences)), self.hazard.name)


def hazards_of(origin: Origin) -> list[type[Hazard]]:
    return [hazard for hazard in HAZARDS if origin.converter in hazard.converters]


def sightings(model: ir.Model, facts: Facts, origin: Origin) -> list[Sighting]:
    """Changes nothing, so ``facts`` may believe what the model declares."""
    facts.update()
    hazards, found = hazards_of(origin), list[Sighting]()
    for node in model.graph.all_nodes():
        for hazard in hazards:
            if kind(node) in hazard.pattern.roots:
                with contextlib.suppress(TooFar), facts.within_reach():
                    found += _sighting(hazard, node, facts, origin)
    counts = Counter(seen.hazard.culprit for seen in found)
    return [seen for seen in found if not seen.hazard.is_fallback or counts[seen.hazard.culprit] == 1]


def _sighting(hazard: type[Hazard], node: ir.Node, facts: Facts, origin: Origin) -> Iterator[Sighting]:
    for _, bound in hazard.pattern.find(facts, node, {"origin": origin}):
        match, obstacle = hazard(node, facts, Builder(str)), None
        match.bind(bound)
        try:
            match.check()
        except Mismatch:
            continue
        try:
            if hazard.has_repair():
                match.replace()
        except NearMiss as miss:
            obstacle = str(miss)
        finally:
            release(*match.op.nodes)
        yield Sighting(match, label(match.culprit), match.effect(), obstacle)
        return


class Repairer(Rewriter):
    """``changes`` lists the repairs, and ``resized`` the tensors whose shapes may have changed with them."""

    def __init__(self, model: ir.Model, origin: Origin) -> None:
        super().__init__(model, Facts(model), origin=origin)
        self.changes: list[Finding] = []
        self.resized: set[ir.Value] = set()
        self._hazards = sorted(filter(lambda h: h.has_repair(), hazards_of(origin)), key=lambda h: h.resizes)

    def run(self) -> None:
        """One hazard at a time: a repair changes values, so the facts are worked out again after each."""
        for hazard in self._hazards:
            if self.sweep([hazard]):
                tidying.remove_unneeded(self._model, self._facts)

    def _replace(self, match: Rewrite, results: dict[ir.Value, ir.Value]) -> None:
        assert isinstance(match, Hazard)
        message = f"{match.effect()}. {match.change}"
        self.changes.append(Finding("repaired", label(match.culprit), message, match.name))
        written = list(results.values())
        super()._replace(match, results)
        for value in descendants(written, self.resized, match.facts.scopes.owner) if match.resizes else ():
            is_output = value.is_graph_output() and value.shape is not None
            value.shape = ir.Shape([None] * len(value.shape or ())) if is_output else None
