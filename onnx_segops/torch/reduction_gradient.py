"""The gradient of the one reduction behind the reducing operators."""

from typing import Any

import torch
from torch import Tensor


def widen(tensor: Tensor) -> Tensor:
    """The half types compute in float32."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def as_leading(tensor: Tensor, other: Tensor) -> Tensor:
    """Broadcasts from the left."""
    return tensor[(..., *[None] * (other.ndim - tensor.ndim))]


def take(tensor: Tensor, rows: Tensor) -> Tensor:
    """``tensor[rows]``, where the row after the last is zero."""
    return torch.cat([tensor, tensor.new_zeros((1, *tensor.shape[1:]))]).index_select(0, rows)


def add_rows(values: Tensor, ids: Tensor, count: Any) -> Tensor:
    return torch.ops.segops.scatter_reduce.default(values, ids, count)


def gradients(
    call: Any, grad: Tensor, name: str, ids: Tensor, rows: Tensor | None = None, weights: Tensor | None = None
) -> dict[str, Tensor | None]:
    """Entry k put ``data[rows[k]] * weights[k]`` into segment ``ids[k]``, or nowhere if that is N.

    ``name`` is the input that holds the data. Without ``rows``, entry k read row k.
    """
    dtype, grad, count, data = grad.dtype, widen(grad), call.result_shape[0], getattr(call, name)
    initial = getattr(call, "initial", None)
    with_initial = initial is not None and bool(call.include_initial)
    sizes = as_leading(add_rows(torch.ones_like(ids), ids, count + 1)[:count] + int(with_initial), grad)
    unreduced = torch.where(sizes == 0, grad, 0)
    found = {"initial": unreduced} if initial is not None else {"empty_value": unreduced.sum()}

    def used(values: Tensor) -> Tensor:
        """Entries in no segment read zeros, so that a NaN among them stays out of the gradients."""
        return torch.where(as_leading(ids < count, values), widen(values), 0)

    def gathered() -> Tensor:
        return used(data if rows is None else data.index_select(0, rows))

    factors = None if weights is None else as_leading(used(weights), grad)
    if call.reduction in ("sum", "mean"):
        grad = grad / sizes.clamp(min=1) if call.reduction == "mean" else grad
        # The entries' gradients are rows of this, and are only built if they have to be.
        shares, picks = torch.cat([grad, grad.new_zeros((1, *grad.shape[1:]))]), ids
        if with_initial:
            found["initial"] = grad
    else:
        values, groups = gathered() if factors is None else gathered() * factors, ids
        if initial is not None and with_initial:
            values = torch.cat([values, widen(initial)])
            groups = torch.cat([ids, torch.arange(count, device=ids.device)])
        slopes = (_other_factors if call.reduction == "prod" else _winners)(call, values, groups, count + 1)
        shares = torch.where(as_leading(groups < count, slopes), slopes, 0) * take(grad, groups)
        picks = torch.arange(ids.shape[0], device=ids.device)
        if with_initial:
            found["initial"] = shares[ids.shape[0] :]

    if call.needs[name] and rows is None:
        found[name] = shares.index_select(0, picks)
    elif call.needs[name]:
        spread = torch.ops.segops.gather_scatter_reduce.default
        found[name] = spread(shares, picks, rows, call.shapes[name][0], None, factors)
    if factors is not None and call.needs.get("weights"):
        products = shares.index_select(0, picks) * gathered()
        found["weights"] = products.sum_to_size(factors.shape).reshape(call.shapes["weights"])
    return {key: value.to(dtype) for key, value in found.items()}


def _winners(call: Any, values: Tensor, ids: Tensor, count: Any) -> Tensor:
    """Tied extremes share the gradient evenly, as in ``torch.scatter_reduce``."""
    values = values.detach()
    extremes = torch.ops.segops.scatter_reduce.default(values, ids, count, reduction=call.reduction)
    wins = ((values == extremes.index_select(0, ids)) | values.isnan()).to(values.dtype)
    return wins / add_rows(wins, ids, count).index_select(0, ids)


def _other_factors(_call: Any, values: Tensor, ids: Tensor, count: Any) -> Tensor:
    """The product of the rest of each entry's segment, found without dividing by a zero."""
    is_zero = values == 0
    safe, zeros = torch.where(is_zero, 1, values), torch.where(is_zero, values, 0)
    products = torch.ops.segops.scatter_reduce.default(safe, ids, count, reduction="prod")
    other_zeros = add_rows(is_zero.long(), ids, count).index_select(0, ids) - is_zero.long()
    # One other zero stays a factor, since the second derivative goes through it.
    lone_zero = torch.where(other_zeros == 1, add_rows(zeros, ids, count).index_select(0, ids) - zeros, 0)
    return products.index_select(0, ids) / safe * torch.where(other_zeros == 0, 1, lone_zero)
