"""Python's numbers and truth values, taken from tensors."""

import contextlib
from collections.abc import Callable
from typing import Any
from unittest import mock

import onnx_ir as ir
import torch
from onnxscript.function_libs.torch_lib.ops import core

from onnx_segops.torch import internals
from onnx_segops.torch.registry import during_export, replaces, translates
from onnx_segops.torch.translations.nodes import Value, constant, op

aten = torch.ops.aten


def _converted(convert: Callable[[Any], Any]) -> Callable[..., Any]:
    def replacement(_: Any, x: torch.Tensor) -> Any:
        item = (x.bool() if convert is bool else x.long() if convert is int else x).item()
        with internals.asked_by_the_model():
            return convert(item)

    return replacement


replaces(torch.Tensor.__bool__, torch.Tensor.is_nonzero, torch.is_nonzero)(_converted(bool))
replaces(torch.Tensor.__int__)(_converted(int))
replaces(torch.Tensor.__float__)(_converted(float))
replaces(internals.REBIND)(internals.rebind_leniently)


@replaces(torch.Tensor.__index__)
def _index(original: Any, x: torch.Tensor) -> Any:
    return original(x) if x.is_floating_point() else _converted(int)(None, x)


@replaces(torch.equal, torch.Tensor.equal)
def _equal(_: Any, input: torch.Tensor, other: torch.Tensor) -> bool:
    with internals.asked_by_the_model():
        if input.ndim != other.ndim or input.shape != other.shape:
            return False
    return _converted(bool)(None, (input == other).all())  # type: ignore[no-any-return]


@replaces(torch.allclose, torch.Tensor.allclose)
def _allclose(_: Any, *args: Any, **kwargs: Any) -> bool:
    return _converted(bool)(None, torch.isclose(*args, **kwargs).all())  # type: ignore[no-any-return]


@during_export
def _more_methods() -> contextlib.AbstractContextManager[Any]:
    """``np.sqrt(n)`` and ``divmod(n, 2)`` look for these."""
    methods: dict[str, Any] = {
        "sqrt": lambda n: torch.sym_float(n) ** 0.5,
        "__divmod__": lambda a, b: (a // b, a % b),
    }
    return mock.patch.multiple(torch.SymInt, create=True, **methods)


@during_export
def _symbolic_causality() -> contextlib.AbstractContextManager[Any]:
    """``is_causal = length > 1 and ...`` can be a SymBool, which torch's parser of arguments refuses."""
    attend = torch.nn.functional.scaled_dot_product_attention

    def attention(*args: Any, **kwargs: Any) -> Any:
        if isinstance(kwargs.get("is_causal"), torch.SymBool):
            kwargs["is_causal"] = internals.truth(kwargs["is_causal"])
        return attend(*args, **kwargs)

    return mock.patch.object(torch.nn.functional, "scaled_dot_product_attention", attention)


@translates(torch.sym_sqrt)
def _sqrt(x: Value) -> Value:
    return op.Sqrt(constant(x, ir.DataType.FLOAT))


@translates(aten.remainder.Scalar)
def _remainder(x: Value, other: Any) -> Value:
    """torch's translation takes no symbolic size."""
    return core.aten_remainder(x, constant(other, x.dtype))


@translates(aten.max.default)
def _max(x: Value) -> Value:
    """torch has no maximum of nothing. As -1, it makes ``int(i.max()) + 1 if i.numel() else 0`` one case."""
    if not (x.dtype.is_integer() and x.dtype.is_signed()) or x.shape.is_static():
        return op.ReduceMax(x, keepdims=0)
    return op.Where(op.Equal(op.Size(x), 0), constant(-1, x.dtype), op.ReduceMax(x, keepdims=0))
