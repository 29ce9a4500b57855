"""torch's functions on sparse tensors, by name. Each takes a Sparse where torch takes such a tensor."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from onnx_segops.torch.branches import Unexportable
from onnx_segops.torch.sparse_matrix import Sparse

_REDUCTIONS = {"amax": "max", "amin": "min"}


def _coo(
    indices: Any, values: Any, size: Any = None, *, dtype: Any = None, is_coalesced: Any = None, **_: Any
) -> Sparse:
    indices, values = torch.as_tensor(indices, dtype=torch.int64), torch.as_tensor(values, dtype=dtype)
    vectors = tuple(indices[axis] for axis in range(indices.shape[0]))
    shape = (*map(_extent, vectors), *values.shape[1:]) if size is None else tuple(size)
    return Sparse(vectors, values, shape, is_coalesced=bool(is_coalesced), may_repeat=not is_coalesced)


def _csr(
    crow_indices: Any, col_indices: Any, values: Any, size: Any = None, *, dtype: Any = None, **_: Any
) -> Sparse:
    offsets, columns = torch.as_tensor(crow_indices), torch.as_tensor(col_indices)
    values = torch.as_tensor(values, dtype=dtype)
    if offsets.ndim > 1:
        raise Unexportable("a batch of CSR matrices does not export", "Use one COO tensor of rank 3")
    shape = (offsets.shape[0] - 1, _extent(columns), *values.shape[1:]) if size is None else tuple(size)
    return Sparse((columns,), values, shape, offsets, torch.sparse_csr, is_coalesced=True, may_repeat=False)


def _csc(ccol_indices: Any, row_indices: Any, values: Any, size: Any = None, **options: Any) -> Sparse:
    flipped = None if size is None else (size[1], size[0], *size[2:])
    return _csr(ccol_indices, row_indices, values, flipped, **options).transposed(0, 1)


def _extent(index: Tensor) -> Any:
    size = (torch.cat([index.long(), index.new_full((1,), -1).long()]).amax(0) + 1).item()
    torch.ops.aten.sym_constrain_range_for_size(size)
    return size


def _to_sparse(tensor: Any, *, layout: Any = None) -> Sparse:
    layout = layout or torch.sparse_coo
    if isinstance(tensor, Sparse):
        if layout == tensor.layout:
            return tensor
        # CSC's entries ascend by column, which only its own accessors would show.
        return replace(tensor.coalesced(), layout=layout)
    indices = tuple(tensor.nonzero().unbind(1))
    return Sparse(indices, tensor[indices], tuple(tensor.shape), None, layout, True, may_repeat=False)


def _product(left: Any, right: Any, reduce: str = "sum") -> Tensor:
    if isinstance(left, Sparse) and isinstance(right, Sparse):
        raise Unexportable(
            "a product of two sparse matrices exports only if both are constant",
            "Write a @ (b @ x), or make one dense with to_dense()",
        )
    if isinstance(left, Sparse):
        return left.times(right, _REDUCTIONS.get(reduce, reduce))
    return _linear(left, right.transposed())


def _linear(input: Any, weight: Any, bias: Tensor | None = None) -> Tensor:
    if isinstance(input, Sparse):
        result = _product(input, weight.transposed() if isinstance(weight, Sparse) else weight.t())
    elif input.ndim == 1:
        result = weight.times(input)
    else:
        result = weight.times(input.transpose(-2, -1)).transpose(-2, -1)
    return result if bias is None else result + bias


def _add_product(input: Tensor, left: Any, right: Any, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    product = _product(left, right)
    product = product if alpha == 1 else product * alpha
    return product if beta == 0 else product + (input if beta == 1 else input * beta)


def _add(left: Any, right: Any, *, alpha: Any = 1) -> Any:
    right = right if alpha == 1 else _multiply(right, alpha)
    if not (isinstance(left, Sparse) and isinstance(right, Sparse)):
        return sum(side.dense() if isinstance(side, Sparse) else side for side in (left, right))
    indices = tuple(map(torch.cat, zip(left.coordinates, right.coordinates, strict=True)))
    values, is_coalesced = torch.cat([left.values, right.values]), left.is_coalesced and right.is_coalesced
    return Sparse(indices, values, left.shape, None, left.layout, is_coalesced)


def _multiply(left: Any, right: Any) -> Any:
    if not isinstance(left, Sparse):
        return _multiply(right, left) if isinstance(right, Sparse) else left * right
    if isinstance(right, Sparse):
        raise Unexportable("sparse * sparse does not export", "Multiply their values, or make one dense")
    return left.with_values(left.values * left.at_entries(right))


def _sum(tensor: Sparse, dim: Any = None, keepdim: bool = False) -> Any:
    axes = [dim] if isinstance(dim, int) else list(dim or range(len(tensor.shape)))
    if not keepdim:
        return tensor.summed(axes)
    axes = [axis % len(tensor.shape) for axis in axes]
    if max(axes) >= tensor.sparse_dim:
        raise Unexportable("keepdim does not export on a dense axis of a sparse tensor", "Sum its values")
    indices = tuple(index * 0 if k in axes else index for k, index in enumerate(tensor.coordinates))
    shape = tuple(1 if k in axes else size for k, size in enumerate(tensor.shape))
    return Sparse(indices, tensor.values, shape, None, tensor.layout, is_coalesced=True)


def _entries(tensor: Sparse) -> Sparse:
    if tensor.layout == torch.sparse_csc:
        raise Unexportable("the entries of a CSC matrix cannot be read in an export", "Use CSR or COO")
    return tensor.shown


def _on_values(name: str, is_linear: bool) -> Callable[..., Sparse]:
    def apply(tensor: Sparse, *args: Any, **kwargs: Any) -> Sparse:
        tensor = tensor if is_linear else replace(tensor.merged, is_coalesced=True)
        values = getattr(tensor.values, name)(*args, **kwargs)
        if not values.is_floating_point() and tensor.shown is not tensor:  # Rounding is not linear.
            return apply(tensor.shown, *args, **kwargs)
        return tensor.with_values(values)

    return apply


def _of_values(name: str) -> Callable[..., Any]:
    def read(tensor: Sparse, *args: Any, **kwargs: Any) -> Any:
        found = getattr(tensor.values, name)
        return found(*args, **kwargs) if callable(found) else found

    return read


# These make a sparse tensor of dense ones.
CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "sparse_coo_tensor": _coo,
    "sparse_csr_tensor": _csr,
    "sparse_csc_tensor": _csc,
    "to_sparse": _to_sparse,
    "to_sparse_csr": lambda tensor: _to_sparse(tensor, layout=torch.sparse_csr),
    "to_sparse_csc": lambda tensor: _to_sparse(tensor, layout=torch.sparse_csc),
}

_BY_NAMES: dict[str, Callable[..., Any]] = {
    "mm spmm sparse_mm matmul linalg_matmul mv bmm": _product,
    "rmatmul": lambda right, left: _product(left, right),
    "addmm sparse_addmm addmv": _add_product,
    "linear": _linear,
    "add radd": _add,
    "sub": lambda left, right, *, alpha=1: _add(left, right, alpha=-alpha),
    "mul rmul": _multiply,
    "sum sparse_sum": _sum,
    "sparse_softmax": lambda tensor, dim: tensor.softmax(dim),
    "t T mT": lambda tensor: tensor.transposed(),
    "transpose": lambda tensor, dim0, dim1: tensor.transposed(dim0, dim1),
    "coalesce": Sparse.coalesced,
    "coalesced": lambda tensor, flag: replace(tensor.shown, is_coalesced=flag, may_repeat=not flag),
    "to_dense": Sparse.dense,
    "indices": lambda tensor: torch.stack(_entries(tensor).coordinates),
    "values": lambda tensor: _entries(tensor).values,
    "nnz": lambda tensor: tensor.shown.values.shape[0],
    "col_indices": lambda tensor: _entries(tensor).indices[-1],
    "crow_indices": Sparse.row_offsets,
    "shape": lambda tensor: torch.Size(tensor.shape),
    "size": lambda tensor, dim=None: torch.Size(tensor.shape) if dim is None else tensor.shape[dim],
    "len": lambda tensor: tensor.shape[0],
    "dim ndim": lambda tensor: len(tensor.shape),
    "sparse_dim": lambda tensor: tensor.sparse_dim,
    "dense_dim": lambda tensor: len(tensor.shape) - tensor.sparse_dim,
    "layout": lambda tensor: tensor.layout,
    "is_sparse": lambda tensor: tensor.layout == torch.sparse_coo,
    "is_sparse_csr": lambda tensor: tensor.layout == torch.sparse_csr,
    "is_coalesced": lambda tensor: tensor.is_coalesced,
}
_LINEAR = "to type_as float double half bfloat16 cpu cuda detach clone neg div truediv"
_KEEPING_ZERO = "abs relu sqrt tanh pow square log1p"
_OF_VALUES = "dtype device is_cuda is_cpu requires_grad is_floating_point new_zeros new_ones new_full"

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **CONSTRUCTORS,
    **{name: function for names, function in _BY_NAMES.items() for name in names.split()},
    **{name: _on_values(name, is_linear=True) for name in _LINEAR.split()},
    **{name: _on_values(name, is_linear=False) for name in _KEEPING_ZERO.split()},
    **{name: _of_values(name) for name in _OF_VALUES.split()},
}
