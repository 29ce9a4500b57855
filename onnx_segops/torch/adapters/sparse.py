"""Sparse tensors, which neither torch's trace nor ONNX holds.

A function of constant ones alone is computed at once. Otherwise the model's code gets a stand-in, and each
function that it applies to that is one of ``sparse_functions``.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NoReturn
from unittest import mock

import torch
from torch import Tensor

from onnx_segops.torch import internals
from onnx_segops.torch.branches import Stop, Unexportable
from onnx_segops.torch.registry import during_export, replaces
from onnx_segops.torch.sparse_functions import CONSTRUCTORS, FUNCTIONS
from onnx_segops.torch.sparse_matrix import Sparse, offsets_of

_LAYOUTS = torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc
_LEFT_PRODUCTS = ("mm", "spmm", "sparse_mm", "matmul", "mv", "addmm", "sparse_addmm", "addmv", "linear")


class _StandIn(Tensor):
    sparse: Sparse

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Only calls from outside the model's code come here."""
        cls.refuse_as_output()

    @staticmethod
    def refuse_as_output() -> NoReturn:
        raise Unexportable(
            "a sparse tensor cannot leave an exported model",
            "Return its indices() and values(), or to_dense()",
        )


def _stand_in(sparse: Sparse) -> _StandIn:
    with internals.untraced():
        result = torch.empty(0).as_subclass(_StandIn)
    result.sparse = sparse
    return result


def _is_constant(value: Any) -> bool:
    """Whether it is a sparse tensor with values."""
    return internals.is_real(value) and value.layout in _LAYOUTS


def _name(function: Any) -> str:
    """Without the underscores of ``__matmul__`` or ``_values``. A property has its own name."""
    name = getattr(function, "__name__", "")
    return str(getattr(function.__self__, "__name__", "") if name == "__get__" else name).strip("_")


def _is_in_place(function: Any) -> bool:
    name = getattr(function, "__name__", "")
    return name.endswith("_") and not name.endswith("__")


def _overwrite(name: str, target: Any, result: Any) -> Any:
    """New values for the same entries go where the old ones are, which other tensors may share."""
    if type(target) is not _StandIn:
        return target.copy_(result)
    old = target.sparse.current
    is_fresh = name == "mul" and old.layout == torch.sparse_coo  # Eager gives that product new memory.
    if result.indices is old.indices and result.values is not old.values and not is_fresh:
        result = result.with_values(old.values.copy_(result.values))
    target.sparse = result
    return target


def _parts(constant: Tensor, by_rows: bool) -> Sparse:
    """With ``by_rows`` a matrix becomes CSR, so that its products need not group the entries on each run."""
    with internals.untraced():
        constant = constant.detach()
        shape, layout = tuple(constant.shape), constant.layout
        coo = constant.to_sparse(layout=torch.sparse_coo).coalesce()
        indices, offsets = [index.clone() for index in coo.indices()], None
        if by_rows and len(shape) == len(indices) == 2:
            offsets = (indices.pop(0) + 1).bincount(minlength=shape[0] + 1).cumsum(0)
        return Sparse(tuple(indices), coo.values().clone(), shape, offsets, layout, True, may_repeat=False)


class _Trace:
    def __init__(self) -> None:
        self.has_sparse_tensors = False
        # Each holds its constant too, so that no other takes its id.
        self._parts: dict[tuple[int, bool], tuple[Tensor, Sparse]] = {}

    def choose(self, function: Any, args: Any, kwargs: Any) -> Callable[..., Any] | None:
        given = (*args, *(kwargs or {}).values())
        if not any(type(value) is _StandIn or _is_constant(value) for value in given):
            return functools.partial(self._apply, function) if _name(function) in CONSTRUCTORS else None
        if _is_in_place(function) and internals.is_real(given[0]) and _name(function) != "coalesced":
            raise Unexportable(
                f"{function.__name__} changes a constant, and takes a sparse tensor",
                "Use the function that returns a new tensor",
            )
        tensors: list[Any] = [
            value for value in internals.tree_leaves(given) if isinstance(value, Tensor | torch.SymInt)
        ]
        return functools.partial(_at_once if all(map(internals.is_real, tensors)) else self._apply, function)

    def _apply(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        name, self.has_sparse_tensors = _name(function), True
        if name == "is_quantized":  # The first thing that torch asks of an output.
            _StandIn.refuse_as_output()
        if name not in FUNCTIONS:
            raise Unexportable(
                f"{name} does not export on a sparse tensor",
                "Apply it to the tensor's values(), or to_dense()",
            )
        if name in ("mm", "matmul") and _is_constant(args[1]):  # Its transpose is constant too.
            name, args = "linear", (args[0], _at_once(torch.t, args[1]))

        def unwrapped(value: Any) -> Any:
            if not _is_constant(value):
                return value.sparse.current if type(value) is _StandIn else value
            key = id(value), name in _LEFT_PRODUCTS
            if key not in self._parts:
                self._parts[key] = value, _parts(value, by_rows=key[1])
            return replace(self._parts[key][1])

        result = FUNCTIONS[name](*map(unwrapped, args), **{key: unwrapped(v) for key, v in kwargs.items()})
        if _is_in_place(function):
            return _overwrite(name, args[0], result)
        return _stand_in(result) if isinstance(result, Sparse) else result


def _at_once(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    with internals.untraced(), torch.no_grad():
        result = function(*args, **kwargs)
        # A trace cannot take a view of a sparse tensor, such as its values.
        return result.clone() if isinstance(result, Tensor) and result.layout == torch.strided else result


@replaces(internals.COO_TO_CSR)
def _row_offsets(original: Any, input: Tensor, size: Any, *, out_int32: bool = False) -> Tensor:
    """PyTorch Geometric's ``index2ptr``."""
    return offsets_of(input, size).to(torch.int32 if out_int32 else torch.int64)


@contextlib.contextmanager
def _as_attributes(module: torch.nn.Module) -> Iterator[None]:
    """torch takes the values from parameters and buffers for a trace, and leaves them in plain attributes."""
    with contextlib.ExitStack() as stack:
        for layer in module.modules():
            for held in (vars(layer)["_parameters"], vars(layer)["_buffers"]):
                if constants := {name: value for name, value in held.items() if _is_constant(value)}:
                    rest = {name: value for name, value in held.items() if name not in constants}
                    stack.enter_context(mock.patch.dict(held, rest, clear=True))
                    stack.enter_context(mock.patch.dict(vars(layer), constants))
        yield


@during_export
@contextlib.contextmanager
def _tracing_sparse_tensors() -> Iterator[None]:
    torch_export, legacy = torch.export.export, torch.sparse.FloatTensor  # type: ignore[attr-defined]

    def export(module: torch.nn.Module, args: Any = (), kwargs: Any = None, **options: Any) -> Any:
        if any(map(_is_constant, internals.tree_leaves((args, kwargs)))):
            raise Unexportable(
                "a sparse tensor cannot be an input of an exported model",
                "Pass its indices and values, and call torch.sparse_coo_tensor in forward",
            )
        trace = _Trace()
        try:
            with _as_attributes(module), internals.intercepting(trace.choose):
                return torch_export(module, args, kwargs, **options)
        except Exception as error:
            if trace.has_sparse_tensors:  # torch would try Dynamo, which keeps them, and then fail obscurely.
                raise Stop from error
            raise

    def float_tensor(*args: Any) -> Any:
        return torch.sparse_coo_tensor(*args) if args and isinstance(args[0], Tensor) else legacy(*args)

    with (
        mock.patch.object(torch.export, "export", export),
        mock.patch.object(torch.sparse, "FloatTensor", float_tensor),
    ):
        yield
