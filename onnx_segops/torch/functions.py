"""Makes the public function of an operator: the twin of its numpy function, on tensors."""

import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from onnx_segops import kernels
from onnx_segops.kernels.dispatch import as_array
from onnx_segops.schemas import SIGNATURES, Signature
from onnx_segops.schemas.signature import Input
from onnx_segops.schemas.types import DTYPES, FLOAT
from onnx_segops.torch import fake
from onnx_segops.torch.operators import OPERATORS
from onnx_segops.torch.tensors import element_type, grouped, to_tensor


def _function(signature: Signature) -> Callable[..., Any]:
    flags = list(signature.output_flags)
    operators = {flag: OPERATORS[signature.returning({flag: True})] for flag in ("", *flags)}
    twin = getattr(kernels, signature.function_name)
    parameters = inspect.Signature(
        [p.replace(annotation=p.empty) for p in inspect.signature(twin).parameters.values()]
    )

    def call(*args: Any, **kwargs: Any) -> Any:
        bound = parameters.bind(*args, **kwargs)
        bound.apply_defaults()
        attrs = {name: value for name, value in bound.kwargs.items() if name not in flags}
        overloads = operators[["", *(flag for flag in flags if bound.kwargs[flag])][-1]]
        specs, is_eager = signature.inputs_for(len(bound.args)), not torch.compiler.is_compiling()
        given = _hosts_alike(specs, bound.args)
        if is_eager:
            with fake.labelled(signature):
                attrs, inputs = signature.parse_attributes(attrs), _checked(specs, given)
        else:
            inputs = _traced(specs, given)
        if is_eager and signature.name == "SplitByRef":  # Views, which a torch operator may not return.
            return inputs[0].split([shape[0] for shape, _ in fake.infer(signature, inputs, attrs)])
        hosts = [value for spec, value in zip(specs, inputs, strict=True) if spec.host]
        overload = "tensor" if any(isinstance(value, torch.Tensor) for value in hosts) else "default"
        results = overloads[overload](*grouped(signature.inputs, inputs), **attrs)
        return tuple(results) if isinstance(results, list) else results

    # torch.compile keeps a limited number of graphs per code object, so the operators must not share one.
    call.__code__ = call.__code__.replace(co_name=twin.__name__, co_qualname=twin.__name__)
    call.__name__ = call.__qualname__ = twin.__name__
    call.__module__, call.__doc__ = __package__ or "", twin.__doc__
    call.__signature__ = parameters  # type: ignore[attr-defined]
    return call


def _hosts_alike(specs: Sequence[Input], inputs: Sequence[Any]) -> list[Any]:
    """An overload takes all host inputs as tensors, or none."""
    pairs = list(zip(specs, inputs, strict=True))
    has_tensor = any(spec.host and isinstance(value, torch.Tensor) for spec, value in pairs)
    return [torch.tensor(v) if has_tensor and spec.host and _is_plain(spec, v) else v for spec, v in pairs]


def _leaders(specs: Sequence[Input], inputs: Sequence[Any]) -> Mapping[str, torch.Tensor]:
    """By type variable, the first tensor, which gives Python numbers their type."""
    pairs = list(zip(specs, inputs, strict=True))[::-1]
    return {spec.type.name: value for spec, value in pairs if isinstance(value, torch.Tensor)}


def _checked(specs: Sequence[Input], inputs: Sequence[Any]) -> list[Any]:
    """The operator's arguments. Python numbers and lists convert as they do for the numpy functions."""
    leaders = _leaders(specs, inputs)
    device = leaders["T"].device if "T" in leaders else torch.device("cpu")

    def convert(spec: Input, value: Any) -> Any:
        if value is None or isinstance(value, torch.Tensor) or (spec.host and _is_plain(spec, value)):
            return _host_value(spec, value)
        leader = leaders.get(spec.type.name)
        dtype = None if leader is None else DTYPES[element_type(spec, leader)]
        return to_tensor(np.array(as_array(spec, value, dtype), order="C"), device)

    return [convert(spec, value) for spec, value in zip(specs, inputs, strict=True)]


def _traced(specs: Sequence[Input], inputs: Sequence[Any]) -> list[Any]:
    """Likewise, in steps that torch can trace."""
    leaders = _leaders(specs, inputs)

    def convert(spec: Input, value: Any) -> Any:
        if value is None or isinstance(value, torch.Tensor) or spec.host:
            return _host_value(spec, value)
        leader = leaders.get(spec.type.name)
        if leader is not None and (leader.is_floating_point() or not isinstance(value, float)):
            return torch.tensor(value, dtype=leader.dtype, device=leader.device)
        is_whole = isinstance(value, float) and value.is_integer()
        dtype = leader.dtype if leader is not None and is_whole else None
        return torch.tensor(value, dtype=dtype, device=leaders["T"].device if "T" in leaders else None)

    return [convert(spec, value) for spec, value in zip(specs, inputs, strict=True)]


def _is_plain(spec: Input, value: Any) -> bool:
    """Whether the default overload takes this host input. The other one says what is wrong with the rest."""
    is_list = isinstance(value, list | tuple)
    kind = numbers.Real if spec.type.types[0] in FLOAT else numbers.Integral
    fits = spec.rank[0] <= is_list <= (spec.rank[1] or 0)
    return fits and all(isinstance(item, kind | torch.SymInt) for item in (value if is_list else [value]))


def _host_value(spec: Input, value: Any) -> Any:
    is_number = value is not None and not isinstance(value, torch.Tensor | list | tuple)
    return [value] if is_number and spec.rank[1] else value


FUNCTIONS = {signature.function_name: _function(signature) for signature in SIGNATURES.values()}
