"""Tables, progress bars, and what ``optimize`` and ``diagnose`` found."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import click
from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from onnx_segops.passes.analysis.findings import Finding

Item = TypeVar("Item")


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Markdown, so that it can be pasted into a report. Nothing is wrapped or cut off."""
    table = Table(*headers, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*map(Text, row))
    console = Console(width=10_000)
    with console.capture() as capture:
        console.print(table)
    print(capture.get().strip())


def with_progress(items: Sequence[Item], describe: Callable[[Item], str]) -> Iterator[Item]:
    """Shows progress on standard error: a bar on a terminal, and otherwise a line per item."""
    console = Console(stderr=True)
    if not console.is_terminal:
        for number, item in enumerate(items, 1):
            console.out(f"[{number}/{len(items)}] {describe(item)}", highlight=False)
            yield item
        return
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}")
    # A refresh thread would disturb the timings.
    with Progress(*columns, console=console, transient=True, auto_refresh=False) as progress:
        task = progress.add_task("", total=len(items))
        for number, item in enumerate(items):
            progress.update(task, completed=number, description=describe(item), refresh=True)
            yield item


def print_findings(findings: Sequence[Finding], done: bool) -> None:
    """``done`` says whether the rewrites have been made, or are only possible."""
    headings = {
        "repaired": "Repaired",
        "rewrite": "Rewritten" if done else "onnx-segops optimize can rewrite",
        "left": "Left alone",
        "wrong": "Known to be exported wrongly (optimize keeps these results, unless it repairs them)",
        "risk": "At risk in the original" if done else "At risk",
    }
    for kind, heading in headings.items():
        if chosen := [finding for finding in findings if finding.kind == kind]:
            click.echo(f"{heading}:")
        for finding in chosen:
            rule = f" [{finding.rule}]" if finding.rule else ""
            click.echo(f"  {finding.node}{' ->' if kind == 'rewrite' else ':'} {finding.message}{rule}")


def print_json(findings: Sequence[Finding], **fields: object) -> None:
    click.echo(json.dumps({**fields, "findings": [*map(dataclasses.asdict, findings)]}, indent=2))
