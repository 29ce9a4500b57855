"""``optimize`` and ``diagnose``."""

import itertools
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import onnx

from onnx_segops.graph.analysis import analyse
from onnx_segops.graph.conversion import to_ir, to_proto
from onnx_segops.graph.files import ModelSource, folder_of, read_model
from onnx_segops.graph.functions import FunctionKey, functions_using, key_of
from onnx_segops.graph.graphs import copy_of, model_nodes
from onnx_segops.graph.inlining import inline_functions, inline_users
from onnx_segops.passes.analysis.findings import Finding
from onnx_segops.passes.analysis.validation import validated
from onnx_segops.passes.lower import make_portable
from onnx_segops.passes.patterns.hazards import hazards
from onnx_segops.passes.rewrite import tidying
from onnx_segops.passes.rewrite.driver import Rewriter
from onnx_segops.passes.rewrite.rules import FUSIONS
from onnx_segops.schemas import DOMAIN

# Every rewrite and every hazard involves one of these.
_SIGNS = {"CumSum", "GatherScatterReduce", "Loop", "Range", "Scatter", "ScatterElements", "ScatterND"}
_SIGNS |= {"ScatterReduce", "ScatterSoftmax", "Less", "Greater"}


@dataclass
class Outcome:
    """``model`` is None if there was nothing to rewrite."""

    model: onnx.ModelProto | None
    findings: list[Finding]
    fusions: int = 0


def optimize(model: ModelSource) -> onnx.ModelProto:
    """A copy of the model in which slow spellings of segment operations are replaced by our operators.

    It gives the same results on valid input. External data is not loaded, and stays where it is.
    """
    return rewrite(model).model or copy_of(read_model(model))


def diagnose(model: ModelSource) -> list[Finding]:
    """What ``optimize`` would rewrite, what it would leave and why, and signs of a faulty export."""
    return rewrite(model).findings


def rewrite(source: ModelSource) -> Outcome:
    """Rewrites the model, inlining no more local functions than it takes to get every fusion."""
    with validated(source) as proto:
        return _rewrite(proto, folder_of(source))


def _rewrite(proto: onnx.ModelProto, folder: Path | None) -> Outcome:
    analyse(inline_users(proto))
    if not any(node.op_type in _SIGNS for node in model_nodes(proto)):
        return Outcome(None, [])
    for node in model_nodes(proto):
        if any(given.HasField("sparse_tensor") or given.sparse_tensors for given in node.attribute):
            reason = "onnx-ir cannot read its sparse attribute, so the model was not looked at"
            return Outcome(None, [Finding("left", f"{node.op_type} producing '{node.output[0]}'", reason)])
    everything = {key_of(function) for function in proto.functions if function.domain != DOMAIN}
    best = _attempt(proto, folder, everything)
    if best.model is None:
        return best
    for fewer in dict.fromkeys([frozenset(), functions_using(proto, lambda key: key[1] in _SIGNS)]):
        if fewer != everything and (outcome := _attempt(proto, folder, fewer)).fusions == best.fusions:
            best.model = outcome.model
            break
    if best.model is not None and any(function.domain == DOMAIN for function in proto.functions):
        best.model = make_portable(best.model)
    return best


def _attempt(proto: onnx.ModelProto, folder: Path | None, inlined: Collection[FunctionKey]) -> Outcome:
    flattened = copy_of(proto)
    inline_functions(flattened, inlined)
    model = to_ir(flattened, folder)
    weights = tidying.used_initializers(model)
    tidying.inline_decided_branches(model)
    warnings = hazards(model)
    rewriter, before = Rewriter(model), -1
    while rewriter.count > before:
        before = rewriter.count
        for _, stage in itertools.groupby(FUSIONS, key=lambda fusion: fusion.stage):
            if rewriter.apply(stage):
                tidying.remove_unneeded(model)
                tidying.inline_decided_branches(model)
    if not rewriter.count:
        return Outcome(None, [*rewriter.findings(), *warnings])
    # A scatter that stays may be recognised only now that its index has a known shape.
    known = {finding.node for finding in warnings}
    findings = [*rewriter.findings(), *warnings, *(f for f in hazards(model) if f.node not in known)]
    tidying.skip_copies(model)
    tidying.remove_unneeded(model)
    tidying.remove_initializers(weights, model)
    tidying.reconcile_declared_shapes(model)
    return Outcome(to_proto(model, proto), findings, rewriter.count)
