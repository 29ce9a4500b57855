"""The random inputs of the operator workloads, and the ways in which the sweep varies them."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Variant:
    """None keeps a workload's own width or ids. Rows are fewer where they are wider than its own."""

    width: int | None = None
    dtype: type = np.float32
    index_dtype: type = np.int64
    ids: str | None = None
    size: float = 1


class Inputs:
    def __init__(self, variant: Variant, width: int, ids: str = "uniform") -> None:
        self.width = variant.width or width
        self.types: dict[str, Any] = {"dtype": variant.dtype, "index_dtype": variant.index_dtype}
        # Peers that add in float16 stray this far from the exact result.
        self.tolerance = 1e-4 if variant.dtype is np.float32 else 0.1
        self._factor = variant.size * min(1, width / self.width)
        self._variant, self._ids, self._rng = variant, variant.ids or ids, np.random.default_rng(0)

    def scaled(self, count: int) -> int:
        return max(1, round(count * self._factor))

    def rows(self, count: int) -> np.ndarray:
        """Normal values, repeating after about a million, which is much quicker than drawing them all."""
        pool: np.ndarray = self._rng.standard_normal(1_000_003, np.float32).astype(self._variant.dtype)
        rows: np.ndarray = np.empty((count, self.width), self._variant.dtype)
        for start in range(0, rows.size, len(pool)):
            rows.ravel()[start : start + len(pool)] = pool[: rows.size - start]
        return rows

    def ids(self, size: int, count: int | None) -> np.ndarray:
        """Ids below ``count``, if there is one."""
        bound = count or np.iinfo(self._variant.index_dtype).max
        if self._ids == "zipf":
            return self.index(self._rng.zipf(1.2, size) % bound)
        ids = self._rng.integers(count or size // 10 + 1, size=size)
        if self._ids == "sorted":
            ids.sort()
        elif self._ids != "uniform":
            ids[self._rng.random(size) < {"half equal": 0.5, "all equal": 1}[self._ids]] = ids[0]
        return self.index(ids)

    def uniform_ids(self, size: int, count: int) -> np.ndarray:
        return self.index(self._rng.integers(count, size=size))

    def lengths(self, count: int) -> np.ndarray:
        """From 1 to 99, or with that mean if the ids are skewed."""
        if self._ids in ("uniform", "sorted"):
            return self.index(self._rng.integers(1, 100, count))
        return self.index(np.bincount(self.ids(50 * count, count), minlength=count))

    def index(self, values: Any) -> np.ndarray:
        return np.asarray(values, self._variant.index_dtype)


def total_bytes(*arrays: np.ndarray) -> int:
    return sum(array.nbytes for array in arrays)
