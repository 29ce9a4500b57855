"""``optimize`` and ``diagnose``."""

import logging
from collections.abc import Collection, Set
from dataclasses import dataclass
from pathlib import Path

import onnx

from onnx_segops.errors import InvalidInputError, InvalidModelError
from onnx_segops.graph.analysis import analyse
from onnx_segops.graph.authoring import OPSET
from onnx_segops.graph.conversion import to_ir, to_proto
from onnx_segops.graph.files import ModelSource, folder_of, parsed_model, read_model
from onnx_segops.graph.functions import (
    FunctionKey,
    calls_by_function,
    functions_using,
    local_functions,
)
from onnx_segops.graph.graphs import FINDING, copy_of, model_nodes, node_label
from onnx_segops.graph.inlining import inline_functions, inline_users
from onnx_segops.graph.opsets import raise_opset
from onnx_segops.graph.versions import UNSTATED, holds_fetch, needed_version
from onnx_segops.passes.analysis.declarations import Trust
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.findings import Finding
from onnx_segops.passes.analysis.origin import Origin, origin_of
from onnx_segops.passes.analysis.validation import validated
from onnx_segops.passes.fusion import driver as fusion
from onnx_segops.passes.lower import make_portable
from onnx_segops.passes.rewrite import tidying
from onnx_segops.passes.rewrite.driver import Rewriter
from onnx_segops.passes.rewrite.first_version import keep_to_first_version
from onnx_segops.passes.rewrite.repairing import Repairer, hazards_of, sightings
from onnx_segops.passes.rewrite.rule import Stage
from onnx_segops.passes.rewrite.rules import REWRITES
from onnx_segops.passes.rewrite.sparse_indices import finish_sparse_indices
from onnx_segops.passes.tables import merging, quantizing
from onnx_segops.schemas import DOMAIN, DOMAIN_VERSION

_log = logging.getLogger(__name__)


@dataclass
class Outcome:
    """``model`` is None if there was nothing to change."""

    model: onnx.ModelProto | None
    findings: list[Finding]


def optimize(
    model: ModelSource,
    *,
    repair: bool = False,
    quantize_tables: str | None = None,
    domain_version: int | None = None,
) -> onnx.ModelProto:
    """A copy of the model in which slow spellings of segment operations are replaced by our operators.

    It gives the same results on valid input. External data is not loaded, and stays where it is.

    With ``repair``, a faulty export gets the meaning that it had in its framework. Each repair is logged as a
    warning, and so is each ``wrong`` finding that remains.

    ``quantize_tables`` is "int8" or "int4": it ends with the function of that name, and logs its reports.
    With ``domain_version``, it writes only what that version of the domain has, for an older library.
    """
    if quantize_tables is not None:
        quantizing.require_version(domain_version)
    outcome = rewrite(model, repair, domain_version=domain_version)
    for finding in outcome.findings:
        if repair and finding.kind in ("repaired", "wrong"):
            _log.warning("%s", finding)
    if quantize_tables is not None:
        return quantizing.logged(outcome.model or read_model(model), folder_of(model), quantize_tables)
    if outcome.model is not None:
        return outcome.model
    return read_model(model) if (given := parsed_model(model)) is None else copy_of(given)


def diagnose(model: ModelSource, *, repair: bool = False, domain_version: int | None = None) -> list[Finding]:
    """What ``optimize`` would rewrite or repair, what it leaves and why, and signs of a faulty export."""
    with validated(model) as proto:
        job = _Job(proto, folder_of(model), origin_of(proto), repair, _version(proto, domain_version))
        found = _dismissal(job)
        return _Attempt(job, local_functions(proto)).findings if found is None else found


def rewrite(
    source: ModelSource, repair: bool = False, fuse: bool = True, domain_version: int | None = None
) -> Outcome:
    """Rewrites the model, inlining no more local functions than it takes to get every change.

    Without ``fuse`` it only repairs.
    """
    with validated(source) as proto:
        job = _Job(proto, folder_of(source), origin_of(proto), repair, _version(proto, domain_version), fuse)
        if (found := _dismissal(job)) is not None:
            return Outcome(None, found)
        everything = local_functions(proto)
        best = _Attempt(job, everything)
        findings = best.findings
        if not best.changes:
            return Outcome(None, findings)
        calls = calls_by_function(proto)
        likely = {key for key in everything if _may_match({name for _, name, _ in calls[key]})}
        choices = [frozenset(), functions_using(proto, likely.__contains__) | likely]
        # A call would hide that a subgraph holds a Fetch, and so must stay.
        for fewer in dict.fromkeys(choices) if not best.fetches_in_subgraphs else ():
            if fewer != everything and (other := _Attempt(job, fewer)).changes == best.changes:
                best = other
                break
        is_portable = any(function.domain == DOMAIN for function in proto.functions)
        return Outcome(make_portable(best.finish()) if is_portable else best.finish(), findings)


@dataclass(frozen=True)
class _Job:
    proto: onnx.ModelProto
    folder: Path | None
    origin: Origin
    repair: bool
    version: int
    fuse: bool = True


def _version(proto: onnx.ModelProto, wanted: int | None) -> int:
    if wanted is None:
        return DOMAIN_VERSION
    if wanted not in range(1, DOMAIN_VERSION + 1):
        raise InvalidInputError(f"domain_version is {wanted!r}, expected 1 to {DOMAIN_VERSION}")
    imported = (opset.version for opset in proto.opset_import if opset.domain == DOMAIN)
    has = max([needed_version(model_nodes(proto)), *(version for version in imported if version != UNSTATED)])
    if has > wanted:
        raise InvalidModelError(
            f"the model already has {DOMAIN} version {has}, so it cannot keep to {wanted}; use the export"
        )
    return wanted


def _dismissal(job: _Job) -> list[Finding] | None:
    """The findings, if the model is not worth a search or cannot be searched."""
    analyse(inline_users(job.proto))
    operators = {node.op_type for node in model_nodes(job.proto)}
    if not (
        _may_match(operators) or any(rule.pattern.may_match(operators) for rule in hazards_of(job.origin))
    ):
        return []
    for node in model_nodes(job.proto):
        if any(given.HasField("sparse_tensor") or given.sparse_tensors for given in node.attribute):
            reason = "onnx-ir cannot read its sparse attribute, so the model was not looked at"
            return [Finding("left", node_label(node, FINDING, by_output=True), reason)]
    return None


def _may_match(operators: Set[str]) -> bool:
    if (merging.TRIGGERS | fusion.TRIGGERS) & operators:
        return True
    return any(rule.pattern.may_match(operators) for rule in REWRITES)


class _Attempt:
    """The model after repairs and rewrites, with some of its functions inlined. ``changes`` counts both."""

    def __init__(self, job: _Job, inlined: Collection[FunctionKey]) -> None:
        self._job, self._resized = job, set[str | None]()
        proto = copy_of(job.proto) if inlined else job.proto
        inline_functions(proto, inlined)
        self._read(proto)
        self.findings: list[Finding] = []
        self.changes, obstacle = 0, None
        seen = sightings(self._model, self._declared, job.origin)
        if job.repair and any(sighting.is_repairable for sighting in seen):
            obstacle = self._repair(proto)
            # A repair may write a node whose risk ends with its rewrite.
            rules = {sighting.hazard.name for sighting in seen}
            seen = [s for s in sightings(self._model, self._declared, job.origin) if s.hazard.name in rules]
        if job.fuse:
            self._fuse()
        if self.changes:
            # A scatter that stays may be recognised only now that its index has a known shape.
            known = {sighting.node for sighting in seen}
            later = sightings(self._model, self._declared, job.origin)
            seen += [sighting for sighting in later if sighting.node not in known]
        self.findings += [sighting.finding(obstacle) for sighting in seen]

    @property
    def fetches_in_subgraphs(self) -> bool:
        return any(map(holds_fetch, self._model.graph))

    def finish(self) -> onnx.ModelProto:
        model, facts = self._model, self._facts
        if self._job.fuse:
            finish_sparse_indices(model, facts)
        if self._job.version == 1:
            keep_to_first_version(model, facts)
        tidying.skip_copies(model, facts)
        tidying.remove_unneeded(model, facts)
        tidying.remove_initializers(self._weights, model)
        tidying.reconcile_declared_shapes(model, facts)
        proto = to_proto(model, self._job.proto)
        for declared, value in zip(proto.graph.output, model.graph.outputs, strict=True):
            if value.name in self._resized:
                dims = declared.type.tensor_type.shape.dim
                for dim, size in zip(dims, facts[value].shape or [None] * len(dims), strict=False):
                    dim.Clear()
                    if isinstance(size, int):
                        dim.dim_value = size
        return proto

    def _read(self, proto: onnx.ModelProto) -> None:
        model = self._model = to_ir(proto, self._job.folder)
        tidying.rename_shadows(model)
        self._facts, self._weights = Facts(model), tidying.used_initializers(model)
        tidying.inline_decided_branches(model, self._facts)
        self._declared = Facts(model, Trust.NAMES)

    def _repair(self, proto: onnx.ModelProto) -> str:
        """Returns why a repair that applies may not have been made."""
        if self._job.origin.opset < OPSET:
            proto = copy_of(proto) if proto is self._job.proto else proto
            try:
                raise_opset(proto)
            except InvalidModelError as error:
                return str(error)
            self._read(proto)
        repairer = Repairer(self._model, self._job.origin)
        repairer.run()
        self.findings += repairer.changes
        self.changes += repairer.count
        self._resized = {value.name for value in repairer.resized}
        self._facts, self._declared = Facts(self._model), Facts(self._model, Trust.NAMES)
        return "the shapes that it takes are not known"

    def _fuse(self) -> None:
        rewriter, before = Rewriter(self._model, self._facts), -1
        rules = [rule for rule in REWRITES if rule.since_version <= self._job.version]
        while rewriter.count > before:
            before = rewriter.count
            for stage in Stage:
                if rewriter.sweep(rule for rule in rules if rule.stage is stage):
                    tidying.remove_unneeded(self._model, self._facts)
                    tidying.inline_decided_branches(self._model, self._facts)
        if self._job.version >= merging.SINCE_VERSION:
            self.changes += merging.merge_bags(self._model, self._facts)
        fused = fusion.fuse(self._model, self._facts) if self._job.version >= fusion.SINCE_VERSION else []
        self.findings += [*rewriter.findings(), *fused]
        self.changes += rewriter.count + sum(finding.kind == "rewrite" for finding in fused)
