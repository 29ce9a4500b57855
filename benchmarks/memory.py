"""This process's memory, as Linux counts it."""

from pathlib import Path

_STATUS = Path("/proc/self/status")


def megabytes(field: str, base: float | None = 0) -> float | None:
    """A field such as VmRSS or VmHWM, less ``base``. None on other systems."""
    if base is None or not _STATUS.exists():
        return None
    line = next(line for line in _STATUS.read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024 / 1e6 - base
