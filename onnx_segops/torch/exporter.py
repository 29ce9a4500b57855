"""``export``."""

import io
import os
import warnings
from collections.abc import Callable
from typing import Any

import onnx
import onnx_ir as ir
import torch
from torch.onnx.verification import verify_onnx_program

from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.versions import import_domain
from onnx_segops.passes.optimize import optimize
from onnx_segops.runtime.session import InferenceSession
from onnx_segops.schemas import DOMAIN
from onnx_segops.torch import internals
from onnx_segops.torch.shapes import (
    assume_inputs_have_rows,
    declare_fixed_sizes,
    distinct_tensors,
    dynamic_counts,
    limited_inputs,
)
from onnx_segops.torch.translations import translation_table

# The largest difference from eager that ``verify`` lets pass; torch's own check uses the same.
_TOLERANCE = 5e-3
_LARGEST_COPIED = 1 << 24


class _Program(torch.onnx.ONNXProgram):
    """Runs on a session that has the domain's operators."""

    def initialize_inference_session(self, initializer: Callable[..., Any] = InferenceSession) -> None:
        super().initialize_inference_session(initializer)


def export(
    module: torch.nn.Module | torch.export.ExportedProgram,
    args: Any = (),
    f: str | os.PathLike[str] | io.BytesIO | None = None,
    **options: Any,
) -> torch.onnx.ONNXProgram:
    """``torch.onnx.export`` with this domain's operators, followed by ``onnx_segops.optimize``.

    The options and the result are torch's. Without ``dynamic_shapes`` or ``dynamic_axes``, batch, node and
    edge counts are dynamic; ``dynamic_shapes={}`` fixes every size.
    """
    if not options.pop("dynamo", True):
        warnings.warn(
            "dynamo=False is ignored: the TorchScript exporter loses segment operators", stacklevel=2
        )
    verify = options.pop("verify", False)
    options["custom_translation_table"] = translation_table() | (
        options.get("custom_translation_table") or {}
    )
    args, kwargs = (args,) if isinstance(args, torch.Tensor) else tuple(args), options.pop("kwargs", None)
    if not kwargs and args and isinstance(args[-1], dict):  # torch.onnx.export's convention.
        args, kwargs = args[:-1], args[-1]
    args, kwargs = distinct_tensors((args, kwargs or {}))

    with internals.deciding_branches(assume_inputs_have_rows):
        translated = _translate(module, args, kwargs, options)
    _check_complete(translated.model)
    if DOMAIN in translated.model.opset_imports:  # torch keeps the first version above 1 that it meets.
        import_domain(translated.model, translated.model.graph.all_nodes())
    model = _optimized(translated.model) if options.get("optimize", True) else translated.model
    program = _Program(model, translated.exported_program)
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


def _translate(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any], options: dict[str, Any]) -> Any:
    is_stated = options.get("dynamic_shapes") is not None or options.get("dynamic_axes") is not None
    if is_stated or not isinstance(module, torch.nn.Module) or not (args or kwargs):
        return torch.onnx.export(module, args, kwargs=kwargs, **options)
    # torch marks the dynamic axes on the tensors themselves, and leaves the marks there if it fails.
    own_args, own_kwargs = internals.tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs))
    dynamic = options | {"dynamic_shapes": dynamic_counts(module, own_args, own_kwargs)}
    try:
        program: Any = torch.onnx.export(module, own_args, kwargs=own_kwargs, **dynamic)
    except torch.onnx.OnnxExporterError:
        program = torch.onnx.export(module, args, kwargs=kwargs, **options)
    declare_fixed_sizes(program)
    if limited := limited_inputs(program):
        warnings.warn(
            f"the export holds only for some shapes of {', '.join(limited)}, since the model's code "
            "depends on them. State in dynamic_shapes which sizes vary, and torch says what limits them",
            stacklevel=3,
        )
    return program


def _check_complete(model: ir.Model) -> None:
    read = [value for node in model.graph.all_nodes() for value in node.inputs if value is not None]
    for value in (*read, *model.graph.outputs):
        if value.producer() is None and not (value.is_graph_input() or value.is_initializer()):
            raise InvalidModelError(
                f"'{value.name}' cannot be exported: of torch.embedding_bag's results only the first, the "
                "bags, has a defined meaning"
            )


def _optimized(model: ir.Model) -> ir.Model:
    """Large weights pass as external data, so that they are not copied and may exceed a protobuf's 2 GiB."""
    weights = {}
    for name, value in model.graph.initializers.items():
        tensor = value.const_value
        if tensor is not None and tensor.nbytes > _LARGEST_COPIED:
            weights[name], shape = tensor, ir.Shape(tensor.shape.numpy())
            value.const_value = ir.ExternalTensor(
                "held", 0, tensor.nbytes, tensor.dtype, shape=shape, name=name
            )
    result = ir.from_proto(optimize(ir.to_proto(model)))
    for name in weights.keys() & result.graph.initializers.keys():
        result.graph.initializers[name].const_value = weights[name]
    return result


def _verify(program: torch.onnx.ONNXProgram) -> None:
    for result in verify_onnx_program(program):
        if not result.max_abs_diff < _TOLERANCE:
            message = f"output '{result.name}' differs from eager by up to {result.max_abs_diff:g}"
            warnings.warn(message, stacklevel=3)
    program.release()
