"""``optimize`` and ``diagnose``."""

from collections.abc import Collection, Set
from dataclasses import dataclass
from pathlib import Path

import onnx

from onnx_segops.graph.analysis import analyse
from onnx_segops.graph.conversion import to_ir, to_proto
from onnx_segops.graph.files import ModelSource, folder_of, read_model
from onnx_segops.graph.functions import FunctionKey, calls_by_function, functions_using, key_of
from onnx_segops.graph.graphs import FINDING, copy_of, model_nodes, node_label
from onnx_segops.graph.inlining import inline_functions, inline_users
from onnx_segops.passes.analysis.declarations import Trust
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.findings import Finding
from onnx_segops.passes.analysis.validation import validated
from onnx_segops.passes.lower import make_portable
from onnx_segops.passes.patterns.hazards import TRIGGERS, hazards
from onnx_segops.passes.rewrite import tidying
from onnx_segops.passes.rewrite.driver import Rewriter
from onnx_segops.passes.rewrite.rule import Stage
from onnx_segops.passes.rewrite.rules import REWRITES
from onnx_segops.schemas import DOMAIN


@dataclass
class Outcome:
    """``model`` is None if there was nothing to rewrite."""

    model: onnx.ModelProto | None
    findings: list[Finding]
    rewrites: int = 0


def optimize(model: ModelSource) -> onnx.ModelProto:
    """A copy of the model in which slow spellings of segment operations are replaced by our operators.

    It gives the same results on valid input. External data is not loaded, and stays where it is.
    """
    return rewrite(model).model or copy_of(read_model(model))


def diagnose(model: ModelSource) -> list[Finding]:
    """What ``optimize`` would rewrite, what it would leave and why, and signs of a faulty export."""
    return rewrite(model).findings


def rewrite(source: ModelSource) -> Outcome:
    """Rewrites the model, inlining no more local functions than it takes to get every rewrite."""
    with validated(source) as proto:
        return _rewrite(proto, folder_of(source))


def _rewrite(proto: onnx.ModelProto, folder: Path | None) -> Outcome:
    analyse(inline_users(proto))
    operators = {node.op_type for node in model_nodes(proto)}
    if TRIGGERS.isdisjoint(operators) and not _may_match(operators):
        return Outcome(None, [])
    for node in model_nodes(proto):
        if any(given.HasField("sparse_tensor") or given.sparse_tensors for given in node.attribute):
            reason = "onnx-ir cannot read its sparse attribute, so the model was not looked at"
            return Outcome(None, [Finding("left", node_label(node, FINDING, by_output=True), reason)])
    everything = {key_of(function) for function in proto.functions if function.domain != DOMAIN}
    best = _attempt(proto, folder, everything)
    if best.model is None:
        return best
    calls = calls_by_function(proto)
    likely = {key for key in everything if _may_match({name for _, name, _ in calls[key]})}
    for fewer in dict.fromkeys([frozenset(), functions_using(proto, likely.__contains__) | likely]):
        if fewer != everything and (outcome := _attempt(proto, folder, fewer)).rewrites == best.rewrites:
            best.model = outcome.model
            break
    if best.model is not None and any(function.domain == DOMAIN for function in proto.functions):
        best.model = make_portable(best.model)
    return best


def _may_match(operators: Set[str]) -> bool:
    return any(rule.pattern.may_match(operators) for rule in REWRITES)


def _attempt(proto: onnx.ModelProto, folder: Path | None, inlined: Collection[FunctionKey]) -> Outcome:
    flattened = copy_of(proto)
    inline_functions(flattened, inlined)
    model = to_ir(flattened, folder)
    tidying.rename_shadows(model)
    facts, weights = Facts(model), tidying.used_initializers(model)
    tidying.inline_decided_branches(model, facts)
    declared = Facts(model, Trust.NAMES)
    warnings = hazards(model, declared)
    rewriter, before = Rewriter(model, facts), -1
    while rewriter.count > before:
        before = rewriter.count
        for stage in Stage:
            if rewriter.sweep(rule for rule in REWRITES if rule.stage is stage):
                tidying.remove_unneeded(model, facts)
                tidying.inline_decided_branches(model, facts)
    if not rewriter.count:
        return Outcome(None, [*rewriter.findings(), *warnings])
    # A scatter that stays may be recognised only now that its index has a known shape.
    known = {finding.node for finding in warnings}
    findings = [
        *rewriter.findings(),
        *warnings,
        *(f for f in hazards(model, declared) if f.node not in known),
    ]
    tidying.skip_copies(model, facts)
    tidying.remove_unneeded(model, facts)
    tidying.remove_initializers(weights, model)
    tidying.reconcile_declared_shapes(model, facts)
    return Outcome(to_proto(model, proto), findings, rewriter.count)
