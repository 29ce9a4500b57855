"""Times rivals in turn, in one process, and reads that process's memory as Linux counts it."""

import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

_SHORTEST_SAMPLE = 1e-3
_STATUS = Path("/proc/self/status")


def median_times(
    calls: Mapping[str, Callable[[], Any]], seconds: float = 1.0, least_rounds: int = 5
) -> dict[str, float]:
    """The median seconds of each call, over interleaved rounds that last about ``seconds`` in all.

    The order turns around each round, so that no call always finds the cache as another left it.
    """
    repeats = {name: max(1, int(_SHORTEST_SAMPLE / time_once(call))) for name, call in calls.items()}
    samples: dict[str, list[float]] = {name: [] for name in calls}
    order, rounds, deadline = list(calls), 0, time.perf_counter() + seconds
    while rounds < least_rounds or time.perf_counter() < deadline:
        for name in order:
            samples[name].append(time_once(calls[name], repeats[name]))
        order, rounds = order[::-1], rounds + 1
    return {name: statistics.median(times) for name, times in samples.items()}


def time_once(call: Callable[[], Any], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def format_seconds(seconds: float) -> str:
    if seconds < 1e-4:
        return f"{seconds * 1e6:.1f} µs"
    return f"{seconds * 1e3:.{2 if seconds < 1e-2 else 1}f} ms"


def megabytes(field: str, base: float | None = 0) -> float | None:
    """A field such as VmRSS or VmHWM, less ``base``. None on other systems."""
    if base is None or not _STATUS.exists():
        return None
    line = next(line for line in _STATUS.read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6 - base
