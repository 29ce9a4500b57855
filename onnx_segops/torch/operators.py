"""Defines ``torch.ops.segops.*`` from the operators' signatures.

In the ``default`` overload the host inputs (``num_segments``, ``scale``, ``size``) are Python numbers, so
that a trace knows the result's shape. The ``tensor`` overload takes them as tensors.

An operator's results never change, so an output that a later version adds makes another: ``op_with_output``.
"""

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

import torch
from onnx import TensorProto

from onnx_segops.schemas import SIGNATURES, Signature
from onnx_segops.schemas.signature import Attribute, Input
from onnx_segops.torch import eager, fake, gradients
from onnx_segops.torch.tensors import flattened
from onnx_segops.torch.transforms import support_transforms

_ATTRIBUTE_TYPES = {
    "int": "int",
    "flag": "int",
    "ints": "int[]",
    "float": "float",
    "floats": "float[]",
    "string": "str",
    "program": "str",
}


def _parameter(spec: Input, overload: str) -> str:
    kind = "Tensor[]" if spec.variadic else "Tensor"
    if spec.host and overload == "default":
        kind = "float" if spec.type.types == (TensorProto.FLOAT,) else "SymInt"
        kind += "[]" if spec.rank[1] else ""
    return f"{kind}? {spec.name}=None" if spec.optional else f"{kind} {spec.name}"


def _keyword(attribute: Attribute) -> str:
    kind, name, default = _ATTRIBUTE_TYPES[attribute.kind], attribute.name, attribute.default
    if attribute.required:
        return f"{kind} {name}"
    return f"{kind}? {name}=None" if default is None else f"{kind} {name}={json.dumps(default)}"


def _schema(signature: Signature, overload: str) -> str:
    parameters = [_parameter(spec, overload) for spec in signature.inputs]
    if signature.inputs[-1].variadic:  # It has no default, so the inputs before it can have none.
        parameters = [parameter.removesuffix("=None") for parameter in parameters]
    keywords = ["*", *map(_keyword, signature.attributes)] if signature.attributes else []
    # The exporter cannot take a list within a tuple, so a variadic output's list has the others too.
    results = "Tensor[]" if signature.outputs[-1].variadic else ", ".join(["Tensor"] * len(signature.outputs))
    return f"({', '.join([*parameters, *keywords])}) -> ({results})"


def _source_counts(source: Any, counts: Any) -> Any:
    """torch takes them as a list, and a ``source`` of rank 1 needs a number."""
    is_single = source is not None and len(source.shape) == 1 and isinstance(counts, list | tuple)
    return counts[0] if is_single and len(counts) == 1 else counts


def returning(signature: Signature, compute: Callable[..., Any]) -> Callable[..., Any]:
    """``compute(signature, inputs, attrs)`` with the arguments and the results of a torch operator."""

    def call(*inputs: Any, **attrs: Any) -> Any:
        given = [*inputs, *(attrs.pop(spec.name, None) for spec in signature.inputs[len(inputs) :])]
        if signature.name == "GroupEdges":
            given[3] = _source_counts(*given[2:])
        results = compute(signature, flattened(signature.inputs, given), attrs)
        if signature.outputs[-1].variadic:
            return list(results)
        return results[0] if len(results) == 1 else tuple(results)

    return call


def _define(signature: Signature, overload: str) -> Any:
    added = f"_with_{signature.outputs[-1].name}" if signature.output_flags else ""
    function_name = signature.function_name + added
    name = f"segops::{function_name}" + ("" if overload == "default" else f".{overload}")
    schema = _schema(signature, overload)
    definition = torch.library.custom_op(
        name, returning(signature, eager.run), mutates_args=(), schema=schema
    )
    definition.register_fake(returning(signature, fake.run))
    defined = getattr(getattr(torch.ops.segops, function_name), overload)
    if signature.name in gradients.RULES:
        definition.register_autograd(
            functools.partial(gradients.backward, signature),
            setup_context=functools.partial(gradients.save, signature),
        )
    support_transforms(signature, defined, definition)
    return defined


def _overloads(signature: Signature) -> dict[str, Any]:
    names = ["default", "tensor"] if any(spec.host for spec in signature.inputs) else ["default"]
    return {overload: _define(signature, overload) for overload in names}


OPERATORS: Mapping[Signature, Mapping[str, Any]] = {
    variant: _overloads(variant)
    for signature in SIGNATURES.values()
    for variant in (signature.returning({flag: True}) for flag in ("", *signature.output_flags))
}

# A Fetch is there to be read from outside, whether or not the model uses its result.
torch.fx.node.has_side_effect(OPERATORS[SIGNATURES["Fetch"]]["default"])
