"""Where a model spends its time, from onnxruntime's own profile."""

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from onnx_segops.cli.display import print_table
from onnx_segops.runtime.session import InferenceSession

_MOST_RUNS = 20
# Within this, the nodes' events stay below the million that onnxruntime keeps.
_SECONDS = 1.0

Event = Mapping[str, Any]


def print_profile(session: InferenceSession, feeds: Mapping[str, Any]) -> None:
    """The session was opened with profiling on. Its earlier runs are the warm-up, and do not count."""
    runs, start = 0, time.perf_counter()
    while runs < _MOST_RUNS and time.perf_counter() - start < _SECONDS:
        session.run(None, feeds)
        runs += 1
    events = json.loads(
        Path(session.end_profiling()).read_text(encoding="utf-8", errors="replace"), strict=False
    )
    measured = [event for event in events if event["name"] == "model_run"][-runs:]
    nodes = [event for event in events if event["cat"] == "Node" and event["name"].endswith("_kernel_time")]
    times: dict[str, list[float]] = defaultdict(list)
    for event, own in own_times([e for e in nodes if measured and e["ts"] >= measured[0]["ts"]]):
        times[event["args"]["op_name"]].append(own)
    if not times:
        click.echo("No operator ran.")
        return
    total, count = sum(map(sum, times.values())) or 1, len(measured)
    print_table(
        ["operator", "calls", "ms", "share"],
        (
            [name, f"{len(own) / count:g}", f"{sum(own) / count / 1000:.3f}", f"{sum(own) / total:.0%}"]
            for name, own in sorted(times.items(), key=lambda item: -sum(item[1]))
        ),
    )
    whole = statistics.mean(event["dur"] for event in measured) / 1000
    click.echo(f"Per run, over {count} after a warm-up. With profiling on, a run takes {whole:.3f} ms.")
    if session.backend == "cuda":
        click.echo("On a GPU these are the times to launch the kernels, which run later.")


def own_times(events: Sequence[Event]) -> Iterator[tuple[Event, float]]:
    """Each node's microseconds, less those of its subgraphs' nodes, whose events precede its own."""
    finished: list[Event] = []
    for event in events:
        inner = 0
        while (
            finished
            and event["args"]["op_name"] in ("If", "Loop", "Scan")
            and finished[-1]["ts"] >= event["ts"]
        ):
            inner += finished.pop()["dur"]
        finished.append(event)
        yield event, max(event["dur"] - inner, 0)
