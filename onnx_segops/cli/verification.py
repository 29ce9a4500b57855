"""Compares a rewritten model with its original."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np
import onnx
import onnxruntime as ort

from onnx_segops.benchmarks.harness import Bench
from onnx_segops.benchmarks.timing import format_seconds, median_times
from onnx_segops.cli.arrays import read_feeds
from onnx_segops.cli.sessions import open_session
from onnx_segops.errors import InvalidInputError
from onnx_segops.graph.files import ModelFile
from onnx_segops.runtime.session import InferenceSession

# Sums change their order, so floats may differ by this much of the output's typical size plus their own.
_TOLERANCES = {"float64": 1e-6, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}


def verify(
    source: ModelFile,
    model: onnx.ModelProto,
    files: Sequence[Path],
    tolerance: float | None,
    repaired: onnx.ModelProto | None = None,
) -> None:
    """Runs both on one thread, where ScatterND does not race. Raises if any result differs.

    ``repaired`` takes the place of the source's own model.
    """
    before, after = (
        open_session(m, source.path, _options(), "cpu") for m in (repaired or source.model, model)
    )
    names = [arg.name for arg in before.get_outputs()]
    for file in files:
        feeds = read_feeds([("", file)], before)
        expected = _results(before, feeds, f"the original model fails on '{file}'")
        found = _results(after, feeds, f"the optimized model fails on '{file}'")
        labels = [f"output '{name}'" for name in names] + [f"fetch column {k}" for k in range(len(found))]
        for label, a, b in zip(labels, found, expected, strict=False):
            if (difference := _difference(a, b, tolerance)) is not None:
                raise InvalidInputError(f"mismatch on '{file}': {label} {difference}. Nothing was written")
        calls = {name: functools.partial(s.run, None, feeds) for name, s in (("old", before), ("new", after))}
        times = median_times(calls, seconds=0.5, least_rounds=3)
        click.echo(
            f"Verified on {click.format_filename(file)}: the results match. On one thread, "
            f"{format_seconds(times['old'])} before and {format_seconds(times['new'])} after "
            f"({times['old'] / times['new']:.1f}×)."
        )


def measure_drift(
    exact: tuple[onnx.ModelProto, Path],
    quantized: tuple[onnx.ModelProto, Path],
    files: Sequence[Path],
    tolerance: float | None,
) -> None:
    """Says how far quantized tables move the outputs, and raises only past a given tolerance.

    Each model comes with the file beside which its weights lie.
    """
    before, after = (open_session(*pair, _options(), "cpu") for pair in (exact, quantized))
    for file in files:
        feeds = read_feeds([("", file)], before)
        found = _results(after, feeds, f"the quantized model fails on '{file}'")
        click.echo(f"With quantized tables, on {click.format_filename(file)}:")
        for arg, a, b in zip(before.get_outputs(), found, before.run(None, feeds), strict=False):
            label, difference = f"output '{arg.name}'", _difference(a, b, tolerance or 0)
            if difference is not None and tolerance is not None:
                raise InvalidInputError(f"mismatch on '{file}': {label} {difference}. Nothing was written")
            click.echo(f"  {label} {_largest_difference(a, b) or difference or 'is unchanged'}")


def _largest_difference(found: Any, expected: Any) -> str | None:
    if not isinstance(expected, np.ndarray) or expected.dtype.name not in _TOLERANCES:
        return None
    if found.shape != expected.shape or not (finite := np.isfinite(expected)).any():
        return None
    found, expected = found[finite].astype(np.float64), expected[finite].astype(np.float64)
    return (
        f"differs by up to {np.abs(found - expected).max():.3g}, in values up to {np.abs(expected).max():.3g}"
    )


def _options() -> ort.SessionOptions:
    options = Bench(threads=1).options()
    options.log_severity_level = 4
    return options


def _results(session: InferenceSession, feeds: dict[str, np.ndarray], failure: str) -> list[Any]:
    try:
        return [*session.run(None, feeds), *session.fetch(feeds)]
    except MemoryError:
        raise
    except Exception as error:
        raise InvalidInputError(f"{failure}, so nothing was written: {error}") from None


def _difference(found: Any, expected: Any, tolerance: float | None) -> str | None:
    if isinstance(expected, list):
        if len(found) != len(expected):
            return f"has {len(found)} elements, and had {len(expected)}"
        differences = (_difference(a, b, tolerance) for a, b in zip(found, expected, strict=True))
        return next(filter(None, differences), None)
    if not isinstance(expected, np.ndarray):
        return None if found == expected else "differs"
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return f"is {found.dtype} {list(found.shape)}, and was {expected.dtype} {list(expected.shape)}"
    if expected.dtype.name in _TOLERANCES:
        allowed = _TOLERANCES[expected.dtype.name] if tolerance is None else tolerance
        found, expected = found.astype(np.float64), expected.astype(np.float64)
        # The median, so that a few huge values, such as masks, do not excuse the rest.
        sizes = np.abs(expected[np.isfinite(expected) & (expected != 0)])
        typical = float(np.median(sizes)) if sizes.size else 0
        same = np.isclose(found, expected, allowed, allowed * typical, equal_nan=True)
    else:
        same = found == expected
    if np.all(same):
        return None
    first = np.unravel_index(np.argmin(same), np.shape(same))
    where = f"at {[int(k) for k in first]} it is {found[first]}, and was {expected[first]}"
    return f"differs in {np.size(same) - np.count_nonzero(same)} of {np.size(same)} elements; {where}"
