"""Times the standard graph networks on other graphs, and on one thread: ``python -m`` this module."""

import re
import warnings

import click

from onnx_segops.benchmarks.harness import Bench
from onnx_segops.benchmarks.timing import median_times
from onnx_segops.benchmarks.whole_models import Export, against_torch, feeds_of, to_onnx
from onnx_segops.passes.optimize import optimize

# The graph and the threads of each column.
_COLUMNS = {"1 thread": ("random", 1), "Zipf degrees": ("zipf", 2), "molecules": ("molecules", 2)}


@click.command()
@click.option("--only", metavar="REGEX", default="", help="Run the networks whose names match.")
@click.option("--size", type=click.FloatRange(0), default=1, help="The share of 50,000 nodes.")
def main(only: str, size: float) -> None:
    torch = Bench().torch
    with warnings.catch_warnings(action="ignore"):
        from onnx_segops.benchmarks.graph_networks import STANDARD
        from onnx_segops.benchmarks.whole_models_zoo import model_of
    headers = ["network", *_COLUMNS, "20 nodes: against version 1", "time at 10 times the graph"]
    click.echo(f"| {' | '.join(headers)} |\n|{' --- |' * len(headers)}")
    for network in (network for network in STANDARD if re.search(only, network.name)):
        torch.manual_seed(0)
        module, cells = network.build().eval(), [network.name]
        exported = to_onnx(torch, module, Export(model_of(network), "dynamo"))
        fused, older = optimize(exported), optimize(exported, domain_version=1)
        for graph, threads in _COLUMNS.values():
            times = against_torch(
                network.name, module, fused, feeds_of(network.inputs(size, graph)), Bench(threads, 0.3)
            )
            ours, peer = times.pop("after"), min(times.values())
            cells.append(f"{ours * 1e3:.1f} ms, {peer / ours:.1f}×")
        run = Bench().ours
        small, usual, large = (feeds_of(network.inputs(share)) for share in (0, size, 10 * size))
        times = median_times({"fused": run(fused, small), "older": run(older, small)}, 0.2)
        cells.append(f"{times['fused'] * 1e6:.0f} µs, {times['older'] / times['fused']:.1f}×")
        first, second = (median_times({"run": run(fused, feeds)}, 0.3)["run"] for feeds in (usual, large))
        click.echo(f"| {' | '.join(cells)} | {second / first:.1f}× |")


if __name__ == "__main__":
    main()
