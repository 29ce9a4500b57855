"""Models that take derivatives in ``forward``, as interatomic potentials do for their forces.

torch records the operators that a model calls. Autograd works on the ones that those call in turn, so its
backward pass reads tensors that the trace has never seen. Such a model is traced again, below autograd, where
the backward pass is just more operators.
"""

import contextlib
import contextvars
import functools
import inspect
import weakref
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NoReturn
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from onnx_segops.torch import internals
from onnx_segops.torch.branches import Retrace
from onnx_segops.torch.functions import FUNCTIONS
from onnx_segops.torch.gradients import RULES
from onnx_segops.torch.registry import during_export

# The modules that have been seen to take a derivative.
_differentiating: weakref.WeakSet[torch.nn.Module] = weakref.WeakSet()
# Whether the running trace is of such a module.
TAKING_DERIVATIVES = contextvars.ContextVar("taking derivatives", default=False)


def _cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: Any = None) -> Tensor:
    return torch.linalg.vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p, -1)


def _embedding_bag(*args: Any, **kwargs: Any) -> Tensor:
    call = inspect.signature(F.embedding_bag).bind(*args, **kwargs)
    call.apply_defaults()
    given = SimpleNamespace(**call.arguments)
    if given.max_norm is not None or given.scale_grad_by_freq:
        return F.embedding_bag(*args, **kwargs)
    return FUNCTIONS["embedding_bag"](
        given.weight,
        given.input,
        given.offsets,
        given.per_sample_weights,
        reduction=given.mode,
        encoding="offsets" if given.include_last_offset and given.offsets is not None else "starts",
        padding_idx=given.padding_idx,
    )


def _segment_reduce_backward(
    grad: Tensor,
    output: Tensor,
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    initial: Any = None,
) -> Tensor:
    if axis != 0:
        raise NotImplementedError("the gradient of segment_reduce is exported only along axis 0")
    start = None if initial is None else torch.full_like(output, initial)
    call = SimpleNamespace(
        data=data,
        segments=offsets if lengths is None else lengths,
        encoding="offsets" if lengths is None else "lengths",
        reduction=reduce,
        # In a sum or a mean it has no bearing on the gradient, and torch does not count it.
        initial=None if reduce in ("sum", "mean") else start,
        include_initial=True,
        shapes={"data": data.shape},
        result_shape=output.shape,
        needs={"data": True},
    )
    return RULES["SegmentReduce"](call, grad)["data"]  # type: ignore[return-value]


def _slice_backward(grad: Tensor, sizes: list[Any], dim: int, start: Any, end: Any, step: Any) -> Tensor:
    """A Pad, where torch would scatter into zeros."""
    if not all(isinstance(number, int) for number in (sizes[dim], start, end, step)) or step != 1:
        return torch.slice_scatter(grad.new_zeros(sizes), grad, dim, start, end, step)
    before = slice(start, end).indices(sizes[dim])[0]
    if (after := sizes[dim] - before - grad.shape[dim]) == before == 0:
        return grad.clone()
    return F.pad(grad, [0, 0] * (grad.ndim - 1 - dim % grad.ndim) + [before, after])


def _select_backward(grad: Tensor, sizes: list[Any], dim: int, index: Any) -> Tensor:
    if not (isinstance(sizes[dim], int) and isinstance(index, int)):
        return torch.select_scatter(grad.new_zeros(sizes), grad, dim, index)
    return _slice_backward(grad.unsqueeze(dim), sizes, dim, index % sizes[dim], index % sizes[dim] + 1, 1)


# The backward operators of these have no translation.
_REPLACEMENTS: dict[Any, Callable[..., Any]] = {torch.cdist: _cdist, F.embedding_bag: _embedding_bag}
_DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    internals.SEGMENT_REDUCE_BACKWARD: _segment_reduce_backward,
    torch.ops.aten.slice_backward.default: _slice_backward,
    torch.ops.aten.select_backward.default: _select_backward,
}


class _Replacing(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _REPLACEMENTS.get(func, func)(*args, **kwargs or {})


def _with_plain_backward(model: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(model)
    def call(*inputs: Any) -> Any:
        token = TAKING_DERIVATIVES.set(True)
        try:
            with _Replacing(), sdpa_kernel(SDPBackend.MATH):
                return model(*inputs)
        finally:
            TAKING_DERIVATIVES.reset(token)

    return call


@during_export
@contextlib.contextmanager
def _tracing_derivatives() -> Iterator[None]:
    original = torch.export.export

    def export(module: torch.nn.Module, *args: Any, **options: Any) -> Any:
        def start_again(*_: Any, **__: Any) -> NoReturn:
            _differentiating.add(module)
            raise Retrace

        if options.get("strict"):
            return original(module, *args, **options)
        with (
            internals.tracing_below_autograd(_DECOMPOSITIONS, _with_plain_backward)
            if module in _differentiating
            else internals.instead_of_derivatives(start_again)
        ):
            return original(module, *args, **options)

    with mock.patch.object(torch.export, "export", export):
        yield
