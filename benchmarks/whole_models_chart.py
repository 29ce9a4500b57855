"""Draws the whole-model results. Needs matplotlib."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from onnx_segops.benchmarks.whole_models import ModelResult

_SERIES = (
    ("before", "stock onnxruntime", "#8a8f98", "o"),
    ("peer", "the faster of torch.compile and eager torch", "#e08a1e", "D"),
    ("after", "after onnx-segops optimize", "#1f6fd0", "o"),
)


def draw(results: Sequence[ModelResult], threads: int, path: Path, image_format: str) -> None:
    """Dots rather than bars, since a logarithmic axis has no zero."""
    figure = Figure(figsize=(9, 1.5 + 0.3 * len(results)), layout="constrained")
    axes, rows = figure.subplots(), range(len(results))
    for row, result in enumerate(results):
        axes.plot([result.after * 1e3, result.before * 1e3], [row, row], color="#d3d6db", linewidth=3)
        speedup = f"{result.before / result.after:,.0f}× faster"
        axes.annotate(speedup, (result.before * 1e3, row), (8, 0), textcoords="offset points", va="center")
    for field, label, colour, marker in _SERIES:
        times = [getattr(result, field) * 1e3 for result in results]
        size, layer = (22, 4) if field == "peer" else (60, 3)
        axes.scatter(times, rows, size, colour, marker=marker, label=label, zorder=layer)
    axes.set_xscale("log")
    axes.set_xlim(right=5e3 * max(result.before for result in results))
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.set_xlabel(f"milliseconds per run on {threads} threads (logarithmic; left is faster)")
    axes.set_yticks(rows, [result.name for result in results])
    axes.invert_yaxis()
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x", color="#eceef1")
    axes.set_axisbelow(True)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "segops"}):
        metadata = {"Date": None, "Creator": None} if image_format == "svg" else {"Software": None}
        figure.savefig(path, format=image_format, dpi=130, metadata=metadata)
