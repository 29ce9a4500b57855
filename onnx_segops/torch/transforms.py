"""The operators' gradients under ``torch.func.grad`` and its kin, which refuse those of ``torch.library``."""

from types import SimpleNamespace
from typing import Any

import torch

from onnx_segops.schemas import Signature
from onnx_segops.torch import gradients, internals
from onnx_segops.torch.tensors import flattened, grouped

_LIBRARY = torch.library.Library("segops", "IMPL")


def support_transforms(signature: Signature, overload: Any, definition: Any) -> None:
    """Adds an autograd kernel that acts on one level of the transforms, as torch's own do."""
    ordinary, specs = internals.autograd_kernel(overload, definition), signature.inputs

    def forward(ctx: Any, keys: Any, attrs: dict[str, Any], *flat: Any) -> Any:
        inputs = grouped(specs, flat)
        results = internals.call_next_level(overload, keys, *inputs, **attrs)
        gradients.save(signature, ctx, inputs, results, signature.parse_attributes(attrs))
        return tuple(results) if isinstance(results, list) else results

    def backward(ctx: Any, *grads: Any) -> Any:
        needs = grouped(specs, ctx.needs_input_grad[2:])
        call = SimpleNamespace(**vars(ctx), saved_tensors=ctx.saved_tensors, needs_input_grad=needs)
        grads = (list(grads),) if signature.outputs[-1].variadic else grads
        return None, None, *flattened(specs, gradients.backward(signature, call, *grads))

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(signature.name, (internals.SingleLevelFunction,), methods)

    def kernel(keys: Any, *inputs: Any, **attrs: Any) -> Any:
        if not (internals.transforms_are_active() and torch.is_grad_enabled()):
            return ordinary(keys, *inputs, **attrs)
        if signature.name not in gradients.RULES:
            if any(output.type.is_data for output in signature.outputs):
                return ordinary(keys, *inputs, **attrs)
            return internals.call_next_level(overload, keys, *inputs, **attrs)  # Its results are indices.
        flat = flattened(specs, [*inputs, *[None] * (len(specs) - len(inputs))])
        with internals.single_level_functions():
            results = function.apply(keys, attrs, *flat)
        return list(results) if signature.outputs[-1].variadic else results

    for key in ("AutogradCPU", "AutogradCUDA"):
        _LIBRARY.impl(overload, kernel, key, with_keyset=True)
