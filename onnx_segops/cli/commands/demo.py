from functools import partial
from pathlib import Path

import click
import numpy as np
import onnx

from onnx_segops.benchmarks.harness import Bench
from onnx_segops.benchmarks.timing import format_seconds, median_times
from onnx_segops.cli.arrays import write_arrays
from onnx_segops.cli.display import print_table, with_progress
from onnx_segops.cli.files import whole_file
from onnx_segops.errors import BackendUnavailableError
from onnx_segops.models import EXAMPLES
from onnx_segops.runtime.backends.choice import BACKENDS, why_unavailable
from onnx_segops.runtime.session import InferenceSession
from onnx_segops.schemas import DOMAIN


@click.command("demo")
@click.option("--save", type=click.Path(file_okay=False, path_type=Path), help="Keep models and inputs here.")
def command(save: Path | None) -> None:
    """Build the example models, check them, and run them on each backend."""
    causes = {backend: why_unavailable(backend) for backend in BACKENDS}
    backends = [backend for backend in BACKENDS if causes[backend] is None]
    if not backends:
        raise BackendUnavailableError(f"no backend is available: {causes['cpu']}")
    rows = [_demonstrate(name, backends, save) for name in with_progress(list(EXAMPLES), str)]
    print_table(["model", f"{DOMAIN} operators", *backends, "largest difference"], rows)
    agreement = f", and the {' and '.join(backends)} backends agree" if len(backends) > 1 else ""
    click.echo(f"\nAll {len(rows)} models passed onnx.checker{agreement}.")
    for backend, cause in causes.items():
        if cause is not None:
            click.echo(f"Not run on {backend}: {cause}.")


def _demonstrate(name: str, backends: list[str], folder: Path | None) -> list[str]:
    model, feeds = EXAMPLES[name].build(), EXAMPLES[name].make_feeds(np.random.default_rng(0))
    onnx.checker.check_model(model, full_check=True)
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        with whole_file(folder / f"{name}.onnx") as path:
            path.write_bytes(model.SerializeToString())
        write_arrays(folder / f"{name}.npz", feeds)

    sessions = {backend: InferenceSession(model, Bench().options(), backend=backend) for backend in backends}
    first, *others = (session.run(None, feeds) + session.fetch(feeds) for session in sessions.values())
    pairs = [pair for results in others for pair in zip(first, results, strict=True)]
    if not all(a.shape == b.shape and np.allclose(a, b, rtol=1e-4, atol=1e-4) for a, b in pairs):
        raise RuntimeError(f"the backends disagree on {name}")
    difference = f"{max(np.abs(a - b).max() for a, b in pairs):.1e}" if pairs else ""
    calls = {backend: partial(session.run, None, feeds) for backend, session in sessions.items()}
    times = median_times(calls, seconds=0.2, least_rounds=3)
    operators = ", ".join(dict.fromkeys(node.op_type for node in model.graph.node if node.domain == DOMAIN))
    return [name, operators, *(format_seconds(times[backend]) for backend in backends), difference]
