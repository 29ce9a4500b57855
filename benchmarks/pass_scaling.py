"""The passes' time and memory, by a model's size: ``python -m onnx_segops.benchmarks.pass_scaling``."""

import multiprocessing
import re
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import click
import onnx

import onnx_segops as segops
from onnx_segops.benchmarks.pass_scaling_models import FAMILIES
from onnx_segops.cli.display import print_table, with_progress

_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def _tap_everything(model: onnx.ModelProto) -> onnx.ModelProto:
    return segops.tap(model, [node.output[0] for node in model.graph.node])


# ``diagnose`` does the work of ``optimize``, and the command ``check`` is ``check_model`` and ``diagnose``.
PASSES: dict[str, Callable[[onnx.ModelProto], Any]] = {
    "optimize": segops.optimize,
    "check_model": segops.check_model,
    "lower": segops.lower,
    "make_portable": segops.make_portable,
    "tap": _tap_everything,
}


def _measure(name: str, serialized: bytes) -> tuple[float, float, bytes | None]:
    """CPU seconds, the rise in peak resident MB, and what ``optimize`` made."""
    model = onnx.ModelProto.FromString(serialized)
    peak, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    result = PASSES[name](model)
    seconds, rise = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - peak
    return seconds, rise * _RSS_UNIT / 1e6, result.SerializeToString() if name == "optimize" else None


def _rows(family: str, sizes: tuple[int, ...], names: tuple[str, ...]) -> list[list[str]]:
    """Each call has a process of its own. The passes after ``optimize`` are given its result."""
    rows = {name: [family, name] for name in PASSES if name in names}
    for size in sizes:
        model = FAMILIES[family].with_nodes(size).SerializeToString()
        for name, row in rows.items():
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                seconds, megabytes, optimized = pool.submit(_measure, name, model).result()
            model = optimized or model
            row.append(f"{seconds:.2f} s, {megabytes:.0f} MB")
    return list(rows.values())


@click.command()
@click.option("--nodes", type=click.IntRange(1), multiple=True, default=(1000, 10_000), show_default=True)
@click.option("--only", metavar="PATTERN", default="", help="The families of models to measure.")
@click.option("--pass", "names", type=click.Choice(list(PASSES)), multiple=True, default=tuple(PASSES))
def main(nodes: tuple[int, ...], only: str, names: tuple[str, ...]) -> None:
    """Measure the CPU time and peak memory of each pass, on models of each number of nodes."""
    for warm_up in PASSES.values():  # So that no measurement includes an import.
        warm_up(segops.optimize(FAMILIES["attention layers"].with_blocks(1)))
    families = [family for family in FAMILIES if re.search(only, family)]
    rows = [row for family in with_progress(families, str) for row in _rows(family, nodes, names)]
    print_table(["model", "pass", *(f"{count:,} nodes" for count in nodes)], rows)


if __name__ == "__main__":
    main()
