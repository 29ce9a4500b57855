"""A sparse tensor as dense ones, which torch can trace, and our operators on it."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

ops = torch.ops.segops


def offsets_of(ids: Tensor, count: Any) -> Tensor:
    """Where each of ``count`` ids starts among sorted ones, and where the last ends."""
    sizes: Tensor = ops.scatter_reduce.default(torch.ones_like(ids), ids + 1, count + 1)
    return sizes.cumsum(0)


@dataclass(frozen=True, eq=False)
class Sparse:
    """Entry k adds ``values[k]`` at the k-th of each of the ``indices``, which has a vector per sparse axis.

    With ``offsets``, the entries are in rows as in CSR, and ``indices`` lacks the first vector. ``layout`` is
    what the model's code is told. If that code has asked for coalescing, repeats are merged once it shows.
    """

    indices: tuple[Tensor, ...]
    values: Tensor
    shape: tuple[Any, ...]
    offsets: Tensor | None = None
    layout: torch.layout = torch.sparse_coo
    is_coalesced: bool = False
    may_repeat: bool = True

    @property
    def sparse_dim(self) -> int:
        return len(self.indices) + (self.offsets is not None)

    @functools.cached_property
    def coordinates(self) -> tuple[Tensor, ...]:
        if self.offsets is None:
            return tuple(index.long() for index in self.indices)
        rows = ops.segment_ids.default(self.offsets, encoding="offsets")
        torch.ops.aten._assert_scalar(rows.shape[0] == self.values.shape[0], "offsets must cover the values")
        return rows.view(self.values.shape[0]), self.indices[0].long()

    def _keys(self, axes: Sequence[int]) -> Tensor:
        """Each entry's position in a dense tensor of these axes."""
        keys = self.coordinates[axes[0]] if axes else torch.zeros_like(self.coordinates[0])
        for axis in axes[1:]:
            keys = keys * self.shape[axis] + self.coordinates[axis]
        return keys

    @functools.cached_property
    def merged(self) -> "Sparse":
        """In ascending order, without repeats."""
        if not self.may_repeat:
            return self
        keys, values = ops.merge_selected_rows.default(self._keys(range(self.sparse_dim)), self.values)
        indices: list[Tensor] = []
        for size in self.shape[1 : self.sparse_dim][::-1]:
            outer = keys // size  # torch cannot translate a remainder by a dynamic size.
            indices, keys = [keys - outer * size, *indices], outer
        return replace(self, indices=(keys, *indices), values=values, offsets=None, may_repeat=False)

    @property
    def shown(self) -> "Sparse":
        """With the entries that eager torch has."""
        return self.merged if self.is_coalesced else self

    @property
    def current(self) -> "Sparse":
        """Once the model has been shown merged values, it may have changed them in place."""
        return self.shown if "merged" in vars(self) else self

    def coalesced(self) -> "Sparse":
        """As in eager, only one that is so already shares its values."""
        return self if self.is_coalesced else replace(self, values=self.values.clone(), is_coalesced=True)

    def row_offsets(self) -> Tensor:
        if (shown := self.shown).offsets is not None:
            return shown.offsets
        return offsets_of(shown.coordinates[0], self.shape[0])

    def with_values(self, values: Tensor) -> "Sparse":
        return replace(self, values=values)

    def transposed(self, first: int = -2, second: int = -1) -> "Sparse":
        order = list(range(len(self.shape)))
        order[first], order[second] = order[second], order[first]
        indices = tuple(self.shown.coordinates[axis] for axis in order[: self.sparse_dim])
        layout = {torch.sparse_csr: torch.sparse_csc, torch.sparse_csc: torch.sparse_csr}.get(self.layout)
        shape = tuple(self.shape[axis] for axis in order)
        values = self.shown.values if layout else self.shown.values.clone()  # Eager copies those of COO.
        if self.values.ndim > 1:
            values = values.permute(0, *(axis - self.sparse_dim + 1 for axis in order[self.sparse_dim :]))
        return Sparse(indices, values, shape, None, layout or self.layout, layout is not None)

    def dense(self) -> Tensor:
        count, is_bool = math.prod(self.shape[: self.sparse_dim]), self.values.dtype is torch.bool
        values = self.values.long() if is_bool else self.values
        sums: Tensor = ops.scatter_reduce.default(values, self._keys(range(self.sparse_dim)), count)
        return sums.view(self.shape).to(self.values.dtype)

    def summed(self, axes: Sequence[int]) -> "Sparse | Tensor":
        axes = [axis % len(self.shape) for axis in axes]
        kept = [axis for axis in range(len(self.shape)) if axis not in axes]
        inner = [axis - self.sparse_dim + 1 for axis in axes if axis >= self.sparse_dim]
        values = self.values.sum(inner) if inner else self.values
        indices = tuple(self.coordinates[axis] for axis in kept if axis < self.sparse_dim)
        shape = tuple(self.shape[axis] for axis in kept)
        return Sparse(indices, values, shape, is_coalesced=True) if indices else values.sum(0)

    def softmax(self, axis: int) -> "Sparse":
        merged, axis = replace(self.merged, is_coalesced=True), axis % len(self.shape)
        if axis >= self.sparse_dim:
            return merged.with_values(merged.values.softmax(axis - self.sparse_dim + 1))
        groups = merged._keys([other for other in range(self.sparse_dim) if other != axis])
        return merged.with_values(ops.scatter_softmax.default(merged.values, groups))

    def at_entries(self, dense: Any) -> Any:
        """The elements of a number or a dense tensor that broadcasting pairs with the values."""
        if not isinstance(dense, Tensor) or dense.ndim <= len(self.shape) - self.sparse_dim:
            return dense
        dense = dense[(None,) * (len(self.shape) - dense.ndim)]
        pairs = zip(self.coordinates, dense.shape, strict=False)
        return dense[tuple(0 if isinstance(size, int) and size == 1 else index for index, size in pairs)]

    def times(self, dense: Tensor, reduction: str = "sum") -> Tensor:
        """The matrix product. ``dense`` is a vector, a matrix or a batch, and this a matrix or a batch."""
        if self.sparse_dim == 3:  # One matrix, with the batch's on its diagonal.
            batch, height, width = self.shape
            whole = Sparse(
                (self._keys([0, 1]), self._keys([0, 2])), self.values, (batch * height, batch * width)
            )
            return whole.times(dense.flatten(0, 1)).view(batch, height, dense.shape[2])
        if dense.ndim > 2:
            return self._times_rows(dense.movedim(-2, 0), reduction).movedim(0, -2)
        return self._times_rows(dense, reduction)

    def _times_rows(self, dense: Tensor, reduction: str) -> Any:
        if reduction != "sum" and self.may_repeat:
            return self.merged._times_rows(dense, reduction)
        if self.offsets is not None and dense.is_floating_point():
            bags = self.indices[0], self.offsets, self.values
            return ops.embedding_bag.default(dense, *bags, reduction=reduction, encoding="offsets")
        rows, columns = self.coordinates
        if dense.is_floating_point():
            arguments = dense, columns, rows, self.shape[0], None, self.values
            return ops.gather_scatter_reduce.default(*arguments, reduction=reduction)
        terms = dense.index_select(0, columns) * self.values[(..., *[None] * (dense.ndim - 1))]
        return ops.scatter_reduce.default(terms, rows, self.shape[0], reduction=reduction)
