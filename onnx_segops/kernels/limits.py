"""The largest output and the largest temporary that a kernel will allocate."""

import functools
import math
import os
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

from onnx_segops.errors import InvalidInputError
from onnx_segops.schemas.facts import format_shape
from onnx_segops.schemas.types import INT64_MAX

LIMIT_ENTRY = "segops.max_output_bytes"
# That entry's value in the running call, for a body that alone can find the size of its output.
OUTPUT_LIMIT: ContextVar[int | None] = ContextVar("OUTPUT_LIMIT", default=None)
_BLOCK_ELEMENTS = 1 << 20
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@functools.cache
def machine_memory() -> int:
    """The physical memory, or the container's share of it."""
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for path in _CGROUP_LIMITS:
        try:
            sizes.append(int(Path(path).read_text()))
        except (OSError, ValueError):  # No such controller, or "max".
            continue
    return min(sizes)


def check_output_size(name: str, shape: tuple[int, ...], itemsize: int, limit: int | None) -> None:
    found = f"output {name} of shape {format_shape(shape)}"
    if math.prod(dim for dim in shape if dim) * itemsize > INT64_MAX:
        raise InvalidInputError(f"{found} is too large: its size overflows 64 bits")
    size = math.prod(shape) * itemsize
    most, why = machine_memory(), "this machine's memory"
    if limit is not None and limit < most:
        most, why = limit, LIMIT_ENTRY
    if size > most:
        raise InvalidInputError(f"{found} is too large: {size} bytes, expected at most {most} ({why})")


def blocks(rows: int, width: int) -> Iterator[slice]:
    """Slices of the rows, so that no temporary has an element for each of theirs."""
    step = max(1, _BLOCK_ELEMENTS // max(1, width))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def out_of_memory(label: str, cause: object) -> MemoryError:
    return MemoryError(f"{label}: out of memory: {cause}")
