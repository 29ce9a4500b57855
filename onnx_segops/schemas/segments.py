"""The ``segments`` input: its declaration, and what its three encodings mean."""

from dataclasses import dataclass

import numpy as np

from onnx_segops.errors import InvalidInputError
from onnx_segops.schemas.facts import Dim, Fact, fresh, require_all
from onnx_segops.schemas.signature import Attribute, Input, index_type
from onnx_segops.schemas.types import INT64_MAX

SEGMENTS = Input("segments", index_type("segments"), "The N segments, as `encoding` says.", rank=(1, 1))

ENCODING = Attribute(
    "encoding",
    "string",
    "lengths",
    "How `segments` describes N runs of T rows. `lengths`: N values that sum to T. `offsets`: N+1 "
    "non-decreasing values in [0, T]; rows before the first or after the last are in no segment. "
    "`starts`: N such values; the last segment runs to T.",
    choices=("lengths", "offsets", "starts"),
)

# For the operators that compute T from the segments: starts alone would not give it.
COUNTING_ENCODING = Attribute(
    "encoding",
    "string",
    "lengths",
    "`lengths`: `segments` holds N lengths. `offsets`: it holds N+1 non-decreasing values, at least 0, "
    "whose differences are the lengths.",
    choices=("lengths", "offsets"),
)


@dataclass(frozen=True)
class Segments:
    """The number of segments, and their lengths if those are known."""

    count: Dim
    lengths: np.ndarray | None = None


def describe(
    segments: Fact, encoding: str, rows: Dim = None, rows_of: str = "data", name: str = "segments"
) -> Segments:
    """Checks what is known of ``segments`` against the ``rows`` that it divides, if those are known."""
    size = segments.dim(0)
    if encoding == "offsets" and size == 0:
        raise InvalidInputError(f"{name} is empty, expected N+1 offsets for N segments")
    if segments.value is None:
        if encoding == "lengths" and size == 0 and isinstance(rows, int):
            _check_sum(0, rows, rows_of, name)
        if encoding == "offsets":
            return Segments(size - 1 if isinstance(size, int) else fresh())
        return Segments(fresh() if size is None else size)

    values = segments.value.astype(np.int64)
    if encoding == "lengths":
        require_all(name, values, values >= 0, "a length of at least 0")
        if isinstance(rows, int):
            _check_sum(total(values, name), rows, rows_of, name)
        return Segments(len(values), values)

    _check_offsets(values, rows if isinstance(rows, int) else None, rows_of, name)
    if encoding == "starts" and not isinstance(rows, int):
        return Segments(len(values))
    lengths = np.diff(offsets_of(values, encoding, rows if isinstance(rows, int) else 0))
    return Segments(len(lengths), lengths)


def offsets_of(segments: np.ndarray, encoding: str, rows: int) -> np.ndarray:
    """The N+1 boundaries of valid segments."""
    values = segments.astype(np.int64)
    if encoding == "lengths":
        return np.concatenate([[0], np.cumsum(values)])
    return values if encoding == "offsets" else np.append(values, rows)


def total(lengths: np.ndarray, name: str = "segments") -> int:
    """The sum of non-negative int64 lengths; the first partial sum to overflow is always negative."""
    if (np.cumsum(lengths) < 0).any():
        raise InvalidInputError(f"{name} has lengths that sum to more than {INT64_MAX}")
    return int(lengths.sum())


def _check_sum(found: int, rows: int, rows_of: str, name: str) -> None:
    if found != rows:
        raise InvalidInputError(
            f"{name} has lengths that sum to {found}, expected {rows} (the rows of {rows_of})"
        )


def _check_offsets(values: np.ndarray, rows: int | None, rows_of: str, name: str) -> None:
    previous = np.concatenate([[0], values[:-1]])[: len(values)]
    good = (values >= previous) & (values <= (INT64_MAX if rows is None else rows))
    if good.all():
        return
    first = int(np.argmin(good))
    if values[first] >= previous[first]:
        expected = f"at most {rows} (the rows of {rows_of})"
    else:
        expected = f"at least {previous[first]}" + (" (offsets never decrease)" if first else "")
    require_all(name, values, good, expected)
