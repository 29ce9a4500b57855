"""``export``."""

import contextlib
import io
import os
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir
import torch
from torch.onnx.verification import verify_onnx_program

from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.versions import import_domain
from onnx_segops.passes.optimize import optimize
from onnx_segops.runtime.session import InferenceSession
from onnx_segops.schemas import DOMAIN
from onnx_segops.torch import caveats, internals, pooling, registry
from onnx_segops.torch.branches import Skips
from onnx_segops.torch.comparison import Comparison, Eager
from onnx_segops.torch.explaining import explained
from onnx_segops.torch.fetching import fetching_once
from onnx_segops.torch.guards import Sizes
from onnx_segops.torch.inputs import Axis, Inputs
from onnx_segops.torch.joining import join
from onnx_segops.torch.paths import trace_paths
from onnx_segops.torch.probing import differs_with_more_rounds, needed
from onnx_segops.torch.shapes import (
    counting_axes,
    dynamic_shapes,
    growing_axes,
    stated_axes,
    unread_inputs,
)
from onnx_segops.torch.size_checks import insert_checks
from onnx_segops.torch.skipping import SkipTrial
from onnx_segops.torch.translations import translation_table

# The largest difference from eager that ``verify`` lets pass; torch's own check uses the same.
_TOLERANCE = 5e-3
_LARGEST_COPIED = 1 << 24


class _Program(torch.onnx.ONNXProgram):
    """Runs on a session that has the domain's operators."""

    def initialize_inference_session(self, initializer: Callable[..., Any] = InferenceSession) -> None:
        super().initialize_inference_session(initializer)


class _Traced(NamedTuple):
    program: _Program
    unread: list[str]  # The inputs whose values it does not read.
    limits: dict[str, internals.Place]  # By input, the line that depends on one of its sizes.
    looped: set[str]  # The inputs of which an unrolled loop has fixed a size.


def export(
    module: torch.nn.Module | torch.export.ExportedProgram,
    args: Any = (),
    f: str | os.PathLike[str] | io.BytesIO | None = None,
    *,
    check_inputs: Iterable[Any] | None = None,
    domain_version: int | None = None,
    **options: Any,
) -> torch.onnx.ONNXProgram:
    """``torch.onnx.export`` with this domain's operators, followed by ``onnx_segops.optimize``.

    The options and the result are torch's. Without ``dynamic_shapes`` or ``dynamic_axes``, batch, node and
    edge counts are dynamic; ``dynamic_shapes={}`` fixes every size.

    Each entry of ``check_inputs`` is like ``args``. If the model refuses one of them or the example, or
    differs from eager on it, this raises InvalidModelError and writes no file.

    ``domain_version`` is that of ``optimize``. A model whose own operators need a later one is refused.
    """
    options["domain_version"] = domain_version
    if not options.pop("dynamo", True):
        warnings.warn(
            "dynamo=False is ignored: the TorchScript exporter loses segment operators", stacklevel=2
        )
    verify = options.pop("verify", False)
    options["custom_translation_table"] = translation_table() | (
        options.get("custom_translation_table") or {}
    )
    example = Inputs.of(args, options.pop("kwargs", None), module).distinct()
    if isinstance(module, torch.export.ExportedProgram) and module.example_inputs:
        example = Inputs.exactly(*module.example_inputs)
    further = [example.like(entry, f"check_inputs[{k}]") for k, entry in enumerate(check_inputs or ())]

    eager = Eager(module)
    try:
        program, unread, limits, looped = _export(module, eager, example, options)
    except torch.onnx.OnnxExporterError:
        _check_example(module, eager, example)
        raise
    said = list(caveats.of_unread(unread))
    if isinstance(module, torch.nn.Module):
        if not _is_stated(options):
            said = [*caveats.of_sizes(program, limits, looped), *caveats.of_numbers(module, example), *said]
        if check_inputs is None and not verify:
            said += caveats.of_results(program, eager, example)
    for message in said:
        warnings.warn(message, stacklevel=2)
    if check_inputs is not None:
        labelled = {"the example": example} | {f"check_inputs[{k}]": x for k, x in enumerate(further)}
        with Comparison(program, eager) as comparison:
            for label, inputs in labelled.items():
                comparison.require_agreement(inputs, label)
    if verify:
        _verify(program)
    if isinstance(f, io.BytesIO):
        onnx.save(program.model_proto, f)
    elif f is not None:
        program.save(
            f,
            include_initializers=options.get("export_params", True),
            keep_initializers_as_inputs=options.get("keep_initializers_as_inputs", False),
            external_data=options.get("external_data", True),
        )
    return program


def _is_stated(options: dict[str, Any]) -> bool:
    return options.get("dynamic_shapes") is not None or options.get("dynamic_axes") is not None


def _check_example(module: Any, eager: Eager, example: Inputs) -> None:
    """Eager's own error says more than that of a trace."""
    if isinstance(module, torch.nn.Module):
        try:
            eager(example)
        except Exception as error:
            raise explained(error, "The module fails on the example in eager mode too") from None


def _export(module: Any, eager: Eager, example: Inputs, options: dict[str, Any]) -> _Traced:
    """Traces at size 2 where the example has 0 or 1, since torch takes those sizes as special cases."""
    if isinstance(module, torch.export.ExportedProgram):
        return _trace(pooling.retraced(module), eager, example, options, {})
    if not isinstance(module, torch.nn.Module) or not example.leaves:
        return _trace(module, eager, example, options, {})
    stated = stated_axes(module, example, options) if _is_stated(options) else {}
    axes = set(stated) if _is_stated(options) else counting_axes(example)
    small = {axis for axis in axes if example.size(axis) < 2}

    def trace(grown: set[Axis], dynamic: set[Axis]) -> _Traced:
        inputs = example.resized(dict.fromkeys(grown, 2))
        shapes = {} if _is_stated(options) else {"dynamic_shapes": dynamic_shapes(module, inputs, dynamic)}
        return _trace(module, eager, inputs, options | shapes, stated)

    first = {axis for axis in small if axis[1] == 0}
    if growing := growing_axes(eager, example, small):
        # The example itself may be the special case, or lie on another side of a branch than its larger copy.
        plans = [(growing, growing), (set(), growing)]
        plans += [(growing & first, first)] if growing & first and growing - first else []
        for grown, free in plans:
            with contextlib.suppress(torch.onnx.OnnxExporterError):
                traced = trace(grown, axes - small | free)
                with Comparison(traced.program, eager) as comparison:
                    if comparison.reproduces(example):
                        return traced
    try:
        return trace(set(), axes - small | first)
    except torch.onnx.OnnxExporterError as error:
        if _is_stated(options):
            raise
        reason = error
    try:
        fixed = _trace(module, eager, example, options, {})
    except torch.onnx.OnnxExporterError:
        raise reason from None
    warnings.warn(f"the export has the example's sizes, since with dynamic ones torch {reason}", stacklevel=3)
    return fixed


def _trace(
    module: Any,
    eager: Eager,
    example: Inputs,
    options: dict[str, Any],
    stated: dict[Axis, Any],
    keeps_loops: bool = True,
    may_ignore_skips: bool = True,
) -> _Traced:
    args, kwargs = example.call()
    if args and isinstance(args[-1], dict) and not kwargs:  # torch would take it for the keywords.
        args = (*args, {})

    for_torch = {name: value for name, value in options.items() if name != "domain_version"}

    def call_torch(quietly: bool) -> Any:
        quiet: dict[str, Any] = {"verbose": False} if quietly else {}
        with registry.prepared(module):
            return torch.onnx.export(module, args, kwargs=kwargs, **for_torch | quiet)

    skips = Skips(may_ignore_skips)
    traces = trace_paths(call_torch, keeps_loops, skips, internals.definition_of(module))
    translated, trial = traces[0].program, None
    if skips.are_ignored:
        trial = SkipTrial(traces[0], _Program(translated.model, translated.exported_program), eager, example)
        for trace in traces:
            trace.drop_skips()
    with fetching_once([trace.program.model for trace in traces]):
        join(traces)
    _check_complete(translated.model)
    if DOMAIN in translated.model.opset_imports:  # torch keeps the first version above 1 that it meets.
        import_domain(translated.model, translated.model.graph.all_nodes())
    model = translated.model
    _check_version(model, options["domain_version"])
    if options.get("optimize", True):
        model = _optimized(model, options["domain_version"])
    program, unread = _Program(model, translated.exported_program), unread_inputs(model)
    sizes = Sizes(program)
    guards = sizes.guards(traces[0].decisions, stated, came_traced=not isinstance(module, torch.nn.Module))
    for other in traces[1:]:
        guards = sizes.distinct([*guards, *Sizes(other.program).guards(other.decisions, stated, False)])
    if example.leaves:
        with Comparison(program, eager) as comparison:
            if trial and not trial.passes(comparison):
                return _trace(module, eager, example, options, stated, keeps_loops, False)
            if traces[0].has_loops and not comparison.reproduces(example):  # Python has counted the rounds.
                return _trace(module, eager, example, options, stated, False, may_ignore_skips)
            guards = needed(guards, sizes, example, comparison)
    insert_checks(model, guards, sizes)
    if traces[0].has_loops:
        with Comparison(program, eager) as comparison:
            if differs_with_more_rounds(sizes, example, comparison):
                return _trace(module, eager, example, options, stated, False, may_ignore_skips)
    return _Traced(program, unread, sizes.limits(traces[0].decisions), sizes.looped(traces[0].decisions))


def _check_complete(model: ir.Model) -> None:
    read = [value for node in model.graph.all_nodes() for value in node.inputs if value is not None]
    for value in (*read, *model.graph.outputs):
        if value.producer() is None and not (value.is_graph_input() or value.is_initializer()):
            raise InvalidModelError(
                f"'{value.name}' cannot be exported: of torch.embedding_bag's results only the first, the "
                "bags, has a defined meaning"
            )


def _check_version(model: ir.Model, wanted: int | None) -> None:
    if wanted is not None and (needed := model.opset_imports.get(DOMAIN, wanted)) > wanted:
        raise InvalidModelError(f"the model needs {DOMAIN} version {needed}, so it cannot keep to {wanted}")


def _optimized(model: ir.Model, domain_version: int | None) -> ir.Model:
    """Large weights pass as external data, so that they are not copied and may exceed a protobuf's 2 GiB."""
    weights = {}
    for name, value in model.graph.initializers.items():
        tensor = value.const_value
        if tensor is not None and tensor.nbytes > _LARGEST_COPIED:
            weights[name], shape = tensor, ir.Shape(tensor.shape.numpy())
            value.const_value = ir.ExternalTensor(
                "held", 0, tensor.nbytes, tensor.dtype, shape=shape, name=name
            )
    result = ir.from_proto(optimize(ir.to_proto(model), domain_version=domain_version))
    for name in weights.keys() & result.graph.initializers.keys():
        result.graph.initializers[name].const_value = weights[name]
    return result


def _verify(program: torch.onnx.ONNXProgram) -> None:
    for result in verify_onnx_program(program):
        if not result.max_abs_diff < _TOLERANCE:
            message = f"output '{result.name}' differs from eager by up to {result.max_abs_diff:g}"
            warnings.warn(message, stacklevel=3)
    program.release()
