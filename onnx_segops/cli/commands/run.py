import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np
import onnxruntime as ort

from onnx_segops.cli.arrays import parse_feed, read_feeds, write_arrays
from onnx_segops.cli.files import EXISTING_FILE, NEW_FILE, check_output, files_of
from onnx_segops.cli.profile import print_profile
from onnx_segops.cli.sessions import open_session
from onnx_segops.errors import InvalidInputError
from onnx_segops.graph.files import ModelFile
from onnx_segops.graph.formats import is_ort_format, named_format
from onnx_segops.passes.analysis.validation import validated
from onnx_segops.passes.tap import tap
from onnx_segops.runtime.backends.choice import BACKENDS
from onnx_segops.runtime.session import InferenceSession

_NOT_REACHED = object()


@click.command("run")
@click.argument("model", type=EXISTING_FILE)
@click.argument("inputs", nargs=-1)
@click.option("--fetch", "tapped", metavar="TENSOR", multiple=True, help="Also show this tensor. Repeatable.")
@click.option("--backend", type=click.Choice(["auto", *BACKENDS]), default="auto", show_default=True)
@click.option("-o", "--output", type=NEW_FILE, help="Write all results to this .npz file.")
@click.option("--profile", is_flag=True, help="Run it several times more, and show the time by operator.")
def command(
    model: Path,
    inputs: tuple[str, ...],
    tapped: tuple[str, ...],
    backend: str,
    output: Path | None,
    profile: bool,
) -> None:
    """Run MODEL and show its outputs, and the values of its Fetch nodes.

    Each of INPUTS is FILE.npz, NAME=FILE.npy, or a FILE.npy that is named after its input.
    """
    if output is not None and (text := named_format(output)):
        raise InvalidInputError(f"cannot write '{output}' in the {text} format: results go to an .npz file")
    options = ort.SessionOptions()
    options.log_severity_level = 4
    if profile:
        folder = click.get_current_context().with_resource(tempfile.TemporaryDirectory())
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
    session, read = _open(model, tapped, options, backend)
    files = [parse_feed(argument) for argument in inputs]
    feeds = read_feeds(files, session)
    if output is not None:
        check_output(output, [*read, *(path for _, path in files)])

    results = dict(zip((arg.name for arg in session.get_outputs()), session.run(None, feeds), strict=True))
    slots = session.fetch(feeds)
    names = [f"fetch_{col}" for col in range(len(slots) - len(tapped))] + list(tapped)
    for name, value in zip(names, slots, strict=True):
        while name in results and name not in tapped:
            name += "_"
        for label, item in _items(name, value):
            if item is not None or label != name or name in tapped:
                results[label] = _NOT_REACHED if item is None else item
    for name, value in results.items():
        click.echo(_describe(name, value))
    if output is not None:
        reached = {name: value for name, value in results.items() if value is not _NOT_REACHED}
        write_arrays(output, {name: _plain(name, value) for name, value in reached.items()})
    if profile:
        print_profile(session, feeds)


def _open(
    model: Path, tapped: tuple[str, ...], options: ort.SessionOptions, backend: str
) -> tuple[InferenceSession, list[Path]]:
    """The session, and the files that it reads."""
    if is_ort_format(model) and not tapped:
        return InferenceSession(model.read_bytes(), options, backend=backend), [model]
    given = ModelFile(model)
    with validated(given) as proto:
        runnable = tap(proto, tapped) if tapped else proto
    return open_session(runnable, model, options, backend), files_of(given)


def _items(name: str, slot: Any) -> Iterator[tuple[str, np.ndarray | None]]:
    """A loop's iterations are ``name[0]``, ``name[1]`` and so on. One that has none is not reached."""
    if not isinstance(slot, list):
        yield name, slot
        return
    if not slot:
        yield name, None
    for position, item in enumerate(slot):
        yield from _items(f"{name}[{position}]", item)


def _describe(name: str, value: Any) -> str:
    if value is _NOT_REACHED:
        return f"{name}: not reached"
    if not isinstance(value, np.ndarray):
        return f"{name}: {value!r}"
    contents = np.array2string(value, threshold=100, edgeitems=2)
    return f"{name}: {value.dtype.name} {list(value.shape)}\n{contents}"


def _plain(name: str, value: Any) -> np.ndarray:
    if not isinstance(value, np.ndarray):
        raise InvalidInputError(f"output '{name}' is not a tensor, and an .npz file cannot hold it")
    return value.astype(str) if value.dtype == object else value
