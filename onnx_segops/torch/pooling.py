"""Adaptive pooling as it is traced. torch's own operators would keep the windows of the example."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F

from onnx_segops.torch.functions import FUNCTIONS
from onnx_segops.torch.registry import replaces


@torch.library.custom_op("segops_export::adaptive_max", mutates_args=())
def _adaptive_max(x: torch.Tensor, size: Sequence[int]) -> tuple[torch.Tensor, torch.Tensor]:
    values, indices = getattr(torch.ops.aten, f"adaptive_max_pool{len(size)}d")(x, size)
    return values.contiguous(), indices.contiguous()


@_adaptive_max.register_fake
def _(x: torch.Tensor, size: Sequence[int]) -> tuple[torch.Tensor, torch.Tensor]:
    shape = (*x.shape[: -len(size)], *size)
    return x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)


ADAPTIVE_MAX = torch.ops.segops_export.adaptive_max.default


def _sizes(x: torch.Tensor, rank: int, output_size: Any) -> list[Any]:
    given = list(output_size) if isinstance(output_size, Sequence) else [output_size] * rank
    if x.ndim - rank not in (1, 2) or len(given) != rank:
        raise ValueError(f"cannot pool {rank} axes of a {x.ndim}-D tensor to size {output_size}")
    given = [m.item() if isinstance(m, torch.Tensor) else m for m in given]
    return [n if m is None else m for n, m in zip(x.shape[-rank:], given, strict=True)]


def _is_static(x: torch.Tensor, size: list[Any]) -> bool:
    return all(isinstance(n, int) for n in (*x.shape[-len(size) :], *size))


def _even_kernel(x: torch.Tensor, size: list[Any]) -> list[int] | None:
    pairs = list(zip(x.shape[-len(size) :], size, strict=True))
    return [n // m for n, m in pairs] if _is_static(x, size) and all(n % m == 0 for n, m in pairs) else None


def adaptive_mean(x: torch.Tensor, rank: int, output_size: Any) -> Any:
    size = _sizes(x, rank, output_size)
    if all(isinstance(m, int) and m == 1 for m in size):
        return x.mean(list(range(-1, -rank - 1, -1)), keepdim=True)
    if kernel := _even_kernel(x, size):
        return getattr(F, f"avg_pool{rank}d")(x, kernel)
    if _is_static(x, size) and rank < 3:  # torch has standard operators for these.
        return getattr(F, f"adaptive_avg_pool{rank}d")(x, size)
    if x.ndim == rank + 1:
        return adaptive_mean(x[None], rank, size).squeeze(0)
    return FUNCTIONS["interpolate"](x, size=size, mode="area")


def _average(rank: int) -> Callable[..., Any]:
    return lambda _, input, output_size: adaptive_mean(input, rank, output_size)


def _maximum(rank: int, has_indices: bool) -> Callable[..., Any]:
    def pool(_: Any, input: torch.Tensor, output_size: Any, return_indices: bool = False) -> Any:
        size = _sizes(input, rank, output_size)
        if not has_indices and (kernel := _even_kernel(input, size)):
            return getattr(F, f"max_pool{rank}d")(input, kernel)
        results = ADAPTIVE_MAX(input, size)
        return results if has_indices else results[0]

    return pool


replaces(torch.adaptive_max_pool1d)(_maximum(1, True))
for _rank in (1, 2, 3):
    replaces(getattr(F, f"adaptive_avg_pool{_rank}d"))(_average(_rank))
    replaces(getattr(F, f"adaptive_max_pool{_rank}d"))(_maximum(_rank, False))
    replaces(getattr(F, f"adaptive_max_pool{_rank}d_with_indices"))(_maximum(_rank, True))


def retraced(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    """The same replacements, in a program that came traced."""
    table: dict[Any, Callable[..., Any]] = {}
    for rank in (1, 2, 3):
        for kind, pool in ("avg", _average(rank)), ("max", _maximum(rank, True)):
            operator = getattr(torch.ops.aten, f"adaptive_{kind}_pool{rank}d").default
            if program.graph.find_nodes(op="call_function", target=operator):
                table[operator] = functools.partial(pool, operator)
    return program.run_decompositions(table) if table else program
