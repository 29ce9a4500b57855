"""EmbeddingBags against FBGEMM's batched tables: python -m onnx_segops.benchmarks.tables [PRECISION ...].

That needs the package fbgemm-gpu-cpu. With the argument ``merge``, the peer is a model before ``optimize``.
"""

import functools
import importlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import click
import numpy as np
import onnx

from onnx_segops.benchmarks.harness import Bench, Call, compare
from onnx_segops.benchmarks.timing import format_seconds, median_times
from onnx_segops.kernels import rowwise
from onnx_segops.models.builder import ModelBuilder
from onnx_segops.passes.optimize import optimize
from onnx_segops.runtime.session import InferenceSession

TABLES, HEIGHT, WIDTH, BAG = 26, 100_000, 64, 20
BITS = {"float32": 0, "int8": 8, "int4": 4}
# With new ids, each call takes the next of several batches. They hold this many bags a table, whose rows are
# more than a cache holds.
_BAGS = 2048


def _model(tables: Sequence[np.ndarray], bits: int) -> onnx.ModelProto:
    b = ModelBuilder("tables")
    joined = b.input("indices", np.int32, ["T"]), b.input("offsets", np.int32, ["S"])
    attrs = {"encoding": "offsets", "bits": [bits] * len(tables)}
    return b.finish(b.EmbeddingBags(*joined, None, None, *tables, **attrs))


def _fbgemm(torch: Any, tables: Sequence[np.ndarray], bits: int) -> Any:
    inference = importlib.import_module("fbgemm_gpu.split_table_batched_embeddings_ops_inference")
    kind = getattr(inference.SparseType, f"INT{bits}" if bits else "FP32")
    module = inference.IntNBitTableBatchedEmbeddingBagsCodegen(
        [("", HEIGHT, WIDTH, kind, inference.EmbeddingLocation.HOST)] * len(tables),
        device="cpu",
        output_dtype=inference.SparseType.FP32,
    )
    module.initialize_weights()
    for (values, terms), table in zip(module.split_embedding_weights(), tables, strict=True):
        values.copy_(torch.from_numpy(table.view(np.uint8)[:, : values.shape[1]]))
        if bits:  # This module keeps every scale and bias as float16.
            tail = np.ascontiguousarray(table[:, values.shape[1] :]).view("<f4" if bits == 8 else "<f2")
            terms.copy_(torch.from_numpy(tail.astype(np.float16).view(np.uint8)))
    return module


def _rivals(session: InferenceSession, module: Any, torch: Any, batch: int, count: int) -> dict[str, Call]:
    offsets = np.arange(TABLES * batch + 1, dtype=np.int32) * BAG
    batches = np.random.default_rng(batch).integers(HEIGHT, size=(count, offsets[-1]), dtype=np.int32)
    feeds = itertools.cycle([{"indices": ids, "offsets": offsets} for ids in batches])
    tensors = itertools.cycle([(torch.from_numpy(ids), torch.from_numpy(offsets)) for ids in batches])
    calls = {"ours": lambda: session.run(None, next(feeds))[0], "FBGEMM": lambda: module(*next(tensors))}
    compare("FBGEMM", calls["ours"](), calls["FBGEMM"]().numpy(), 2e-3)
    for _ in range(count // 2):  # So that neither finds what the other has just read.
        next(tensors)
    return calls


def rows(precision: str, bench: Bench) -> Iterator[str]:
    torch, bits = bench.torch, BITS[precision]
    first = np.random.default_rng(0).standard_normal((HEIGHT, WIDTH), np.float32)
    first = rowwise.quantize(first, bits) if bits else first
    tables = [np.roll(first, k, 0) for k in range(TABLES)]
    session, module = InferenceSession(_model(tables, bits), bench.options()), _fbgemm(torch, tables, bits)
    for batch in (1, 32, 512):
        cells = [precision, str(batch)]
        for count in (_BAGS // batch, 1):
            with torch.no_grad():
                times = median_times(_rivals(session, module, torch, batch, count), bench.seconds)
            cells += [*map(format_seconds, times.values()), f"{times['FBGEMM'] / times['ours']:.2f}×"]
        yield f"| {' | '.join(cells)} |"


def merged_row(count: int, height: int, width: int, are_joined: bool, bench: Bench) -> str:
    """Bags of 1 to 39 ids, each table with its own inputs."""
    b, rng = ModelBuilder("separate"), np.random.default_rng(0)
    bags = [
        b.EmbeddingBag(
            b.weight(f"table_{k}", height, width),
            b.input(f"ids_{k}", np.int64, [f"T{k}"]),
            b.input(f"lengths_{k}", np.int64, ["N"]),
        )
        for k in range(count)
    ]
    model = b.finish(b.Concat(*bags, axis=1)) if are_joined else b.finish(*bags)
    sessions = {"before": model, "after": optimize(model)}
    runs = {name: InferenceSession(each, bench.options()).run for name, each in sessions.items()}
    cells = [f"{count} of {height:,} × {width}" + ("" if are_joined else ", read apart")]
    for batch in (1, 32, 512):
        feeds = {f"lengths_{k}": rng.integers(1, 2 * BAG, batch) for k in range(count)}
        feeds |= {f"ids_{k}": rng.integers(height, size=feeds[f"lengths_{k}"].sum()) for k in range(count)}
        calls: dict[str, Call] = {name: functools.partial(run, None, feeds) for name, run in runs.items()}
        compare("the original", calls["after"]()[-1], calls["before"]()[-1], 1e-5)
        times = median_times(calls, bench.seconds)
        cells.append(f"{format_seconds(times['after'])}, {times['before'] / times['after']:.2f}×")
    return f"| {' | '.join(cells)} |"


@click.command()
@click.argument("precisions", nargs=-1, type=click.Choice([*BITS, "merge"]))
@click.option("--threads", type=click.IntRange(1), default=2, show_default=True)
def main(precisions: tuple[str, ...], threads: int) -> None:
    bench = Bench(threads, 0.3)
    if precisions == ("merge",):
        print("| Tables | Batch 1 | Batch 32 | Batch 512 |\n| --- | --- | --- | --- |")
        shapes = [(26, 20_000, 64), *((4, 40_000, width) for width in (1, 7, 16, 64, 100)), (4, 8000, 512)]
        for shape, are_joined in [*((shape, True) for shape in shapes), ((2, 40_000, 64), False)]:
            print(merged_row(*shape, are_joined, bench), flush=True)
        return
    print("| Rows | Batch | New ids: ours | FBGEMM | Faster by | The same ids: ours | FBGEMM | Faster by |")
    print("| --- " * 8 + "|")
    for precision in precisions or BITS:
        print(*rows(precision, bench), sep="\n", flush=True)


if __name__ == "__main__":
    main()
