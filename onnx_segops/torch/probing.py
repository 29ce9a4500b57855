"""Finds the guards that matter, by comparing the model with eager on inputs that break them."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import Any

import torch

from onnx_segops.torch.comparison import Comparison, Verdict
from onnx_segops.torch.guards import Guard, Need, Sizes
from onnx_segops.torch.inputs import Inputs

_MOST_PROBES = 8
# A probe's floats lie near the example's (None), or have either sign and about this magnitude.
_MAGNITUDES = (None, 1.0, 30.0)
# A loop is tried on the most copies of the example that have at most so many elements, or on two.
_COPIES, _MOST_ELEMENTS = (40, 12, 4), 1 << 16
Change = tuple[tuple[Any, int], ...]


def needed(guards: list[Guard], sizes: Sizes, example: Inputs, comparison: Comparison) -> list[Guard]:
    traced = {symbol: example.size(axis) for symbol, axis in sizes.axes.items()}

    def breaks(change: Change, guard: Guard) -> bool:
        try:
            return not guard.condition.subs(traced | dict(change))
        except (ZeroDivisionError, TypeError, AssertionError):  # It means nothing at these sizes.
            return False

    @functools.cache
    def verdicts(change: Change, magnitude: float | None) -> set[Verdict]:
        return set(map(comparison.judge, _probes(example, sizes, change, magnitude))) - {Verdict.INVALID}

    def shows(faults: set[Verdict], changes: list[Change]) -> bool:
        """A fault says nothing of the guard if the model differs anyway, as a random one does."""
        return any(
            faults & verdicts(change, magnitude) and verdicts((), magnitude) == {Verdict.AGREES}
            for magnitude in _MAGNITUDES
            for change in changes
        )

    kept = [guard for guard in guards if guard.need is Need.ALWAYS]
    for guard in guards[len(kept) :]:
        changes = [
            change
            for change in dict.fromkeys(_changes(guard, sizes, traced))
            if breaks(change, guard) and not any(breaks(change, other) for other in kept)
        ][:_MOST_PROBES]
        if guard.need is Need.UNLESS_HARMLESS:
            found = set().union(*(verdicts(change, None) for change in changes))
            matters = found != {Verdict.AGREES} or shows({Verdict.DIFFERS, Verdict.REFUSED}, changes)
        else:
            matters = shows({Verdict.DIFFERS}, changes)
        if matters:
            kept.append(guard)
    return kept


def differs_with_more_rounds(sizes: Sizes, example: Inputs, comparison: Comparison) -> bool:
    """Whether Python counts a loop's rounds in a way that the example is too short to show."""

    def elements(copies: int) -> int:
        growth = [copies ** sum(position == k for position, _ in axes) for k in example.tensors()]
        return sum(map(math.prod, zip(growth, map(torch.numel, example.tensors().values()), strict=True)))

    axes = set(sizes.axes.values())
    copies = next((n for n in _COPIES if elements(n) <= _MOST_ELEMENTS), 2)
    repeated = next(
        _probes(example, sizes, tuple((s, example.size(a) * copies) for s, a in sizes.axes.items()))
    )
    # Lengths make more segments as they are, and segment ids do if each copy has its own.
    leaves = list(repeated.leaves)
    for position, ids in example.tensors().items():
        is_index = (position, 0) in axes and ids.dtype in (torch.int32, torch.int64) and ids.ndim == 1
        if is_index and len(ids) and ids.max() * copies <= _MOST_ELEMENTS:
            leaves[position] = torch.cat([ids + k * (ids.max() + 1) for k in range(copies)])
    renumbered = dataclasses.replace(repeated, leaves=leaves)
    return bool(comparison.fault(repeated) or comparison.fault(renumbered))


def small_probes(sizes: Sizes, example: Inputs) -> list[Inputs]:
    """With at most two rows, most experts and most groups get none."""
    groups = dict.fromkeys(map(tuple, (*sizes.tied.values(), sizes.axes)))
    changes = [(), *(tuple((symbol, size) for symbol in group) for size in (0, 1, 2) for group in groups)]
    return [x for change in changes for scale in _MAGNITUDES for x in _probes(example, sizes, change, scale)]


def _changes(guard: Guard, sizes: Sizes, traced: dict[Any, int]) -> Iterator[Change]:
    """New sizes for one axis, for those tied to it, or for all."""
    symbols = sorted(guard.condition.free_symbols, key=str)
    if guard.need is Need.UNLESS_HARMLESS:
        for size in (0, 1):
            for group in (*(sizes.tied[s] for s in symbols), *([s] for s in symbols), traced):
                yield tuple((symbol, size) for symbol in group)
        return
    for s in symbols:
        n = traced[s]
        for size in (1, n + 1, n - 1, n + 2, n + 3, 2, 3, 4, n // 2, 2 * n + 1):
            if size > 0:
                yield tuple((symbol, size) for symbol in sizes.tied[s])
                if size in (1, n + 1):
                    yield ((s, size),)


def _probes(
    example: Inputs, sizes: Sizes, change: Change, magnitude: float | None = None
) -> Iterator[Inputs]:
    """Integers may be offsets into what has shrunk, or indices. Noise keeps constant floats from agreeing."""
    new = {sizes.axes[symbol]: size for symbol, size in change}
    shrunk = [size for axis, size in new.items() if size < example.size(axis)]
    generator = torch.Generator().manual_seed(0)

    def varied(tensor: torch.Tensor, limit: int | None) -> torch.Tensor:
        if magnitude and (tensor.is_floating_point() or tensor.dtype is torch.bool):
            signed = torch.randn(tensor.shape, generator=generator) * magnitude
            return (signed > 0 if tensor.dtype is torch.bool else signed).to(tensor)
        if tensor.is_floating_point():
            return tensor + torch.rand(tensor.shape, generator=generator).to(tensor) / 2
        if limit is None or tensor.dtype not in (torch.int32, torch.int64):
            return tensor
        return tensor.clamp(max=limit)

    has_integers = not all(tensor.is_floating_point() for tensor in example.tensors().values())
    for limit in {min(shrunk), max(min(shrunk) - 1, 0)} if shrunk and has_integers else {None}:
        yield example.resized(new).map(functools.partial(varied, limit=limit))
