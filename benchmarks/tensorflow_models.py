"""Times tf2onnx's exports after ``optimize``, against the same ``tf.function`` and stock onnxruntime.

It needs tensorflow and tf2onnx: ``python -m onnx_segops.benchmarks.tensorflow_models``.
"""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import click
import numpy as np
import tensorflow as tf
import tf2onnx

from onnx_segops.benchmarks.harness import Bench, Call, compare
from onnx_segops.benchmarks.timing import format_seconds, median_times, time_once
from onnx_segops.passes.optimize import optimize

_WIDTH, _TABLE_ROWS = 64, 100_000
Feeds = dict[str, np.ndarray]


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _bags(count: int) -> Feeds:
    rng = np.random.default_rng(0)
    lengths = rng.integers(1, 80, count)
    rows = np.repeat(np.arange(count), lengths)
    steps = np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
    return {
        "x": _normal(len(rows), _WIDTH),
        "lengths": lengths,
        "rows": rows,
        "per_bag": _normal(count, _WIDTH),
        "padded": _normal(count, 79, _WIDTH),
        "places": np.stack([rows, steps], 1),
        "ids": rng.integers(_TABLE_ROWS, size=len(rows)),
        "weights": rng.random(len(rows), np.float32) + 0.5,
        "dense_shape": np.array([count, 79]),
    }


def _graph(count: int, hub: bool = False) -> Feeds:
    """About ten nodes per bag of the other models, and ten edges per node."""
    nodes = 10 * count
    source, target = np.random.default_rng(0).integers(nodes, size=(2, 10 * nodes))
    if hub:
        target[: nodes // 100] = 0
    return {"x": _normal(nodes, _WIDTH), "source": source, "target": target}


@dataclass(frozen=True)
class Model:
    """``function`` takes the named ones of what ``draw`` gives for a batch size."""

    name: str
    target: float
    function: Callable[..., Any]
    inputs: str
    draw: Callable[[int], Feeds] = _bags


def _models() -> list[Model]:
    table, mix, heads = _normal(_TABLE_ROWS, _WIDTH), _normal(_WIDTH, _WIDTH) / 8, _normal(2, _WIDTH, 8) / 8

    def lookup(method: Any, combiner: str) -> Callable[..., Any]:
        def run(places: Any, ids: Any, shape: Any, weights: Any = None) -> Any:
            sparse = (None if x is None else tf.SparseTensor(places, x, shape) for x in (ids, weights))
            return method(table, *sparse, combiner=combiner)

        return run

    def ragged(x: Any, lengths: Any) -> Any:
        return tf.RaggedTensor.from_row_lengths(x, lengths, validate=False)

    def message_passing(x: Any, source: Any, target: Any) -> Any:
        return tf.nn.relu(tf.math.unsorted_segment_sum(tf.gather(x @ mix, source), target, tf.shape(x)[0]))

    def edge_softmax(x: Any, source: Any, target: Any) -> Any:
        scores = tf.nn.leaky_relu(tf.gather(x @ heads[0], source) + tf.gather(x @ heads[1], target))
        powers = tf.exp(
            scores - tf.gather(tf.math.unsorted_segment_max(scores, target, tf.shape(x)[0]), target)
        )
        return powers / tf.gather(tf.math.unsorted_segment_sum(powers, target, tf.shape(x)[0]), target)

    plain, safe = tf.nn.embedding_lookup_sparse, tf.nn.safe_embedding_lookup_sparse
    sparse, edges = "places ids dense_shape", "x source target"
    return [
        Model("segment_sum", 3, tf.math.segment_sum, "x rows"),
        Model("embedding_lookup_sparse, sum", 3, lookup(plain, "sum"), sparse),
        Model("embedding_lookup_sparse, weighted mean", 3, lookup(plain, "mean"), f"{sparse} weights"),
        Model("safe_embedding_lookup_sparse, mean", 3, lookup(safe, "mean"), sparse),
        Model("safe_embedding_lookup_sparse, weighted mean", 3, lookup(safe, "mean"), f"{sparse} weights"),
        Model("ragged reduce_mean", 3, lambda *parts: tf.reduce_mean(ragged(*parts), 1), "x lengths"),
        Model("ragged to_tensor", 1, lambda *parts: ragged(*parts).to_tensor(), "x lengths"),
        Model(
            "ragged from_tensor",
            1,
            lambda *parts: tf.RaggedTensor.from_tensor(*parts).values,
            "padded lengths",
        ),
        Model("repeat", 1, lambda x, lengths: tf.repeat(x, lengths, axis=0), "per_bag lengths"),
        Model("message passing", 1, message_passing, edges, _graph),
        Model("message passing, one hub", 1, message_passing, edges, functools.partial(_graph, hub=True)),
        Model("edge softmax", 1, edge_softmax, edges, _graph),
    ]


def _row(model: Model, bench: Bench, batch: int) -> list[str]:
    drawn = model.draw(batch), model.draw(1)
    feeds, one = ({name: arrays[name] for name in model.inputs.split()} for arrays in drawn)
    signature = [
        tf.TensorSpec(x.shape if name == "dense_shape" else (None, *x.shape[1:]), x.dtype, name)
        for name, x in feeds.items()
    ]
    function = tf.function(lambda *inputs: model.function(*inputs), signature, autograph=False)
    exported, _ = tf2onnx.convert.from_function(function, signature, opset=18)
    fast = optimize(exported)
    calls: dict[str, Call] = {
        "peer": functools.partial(function, *map(tf.constant, feeds.values())),
        "ours": bench.ours(fast, feeds),
    }
    compare(model.name, calls["ours"]()[0], calls["peer"]().numpy(), 1e-4)
    times, stock = median_times(calls, bench.seconds), bench.stock(exported, feeds)
    small = median_times(
        {"stock": bench.stock(exported, one), "ours": bench.ours(fast, one)}, bench.seconds / 5
    )
    figures = times["peer"], min(time_once(stock), time_once(stock)), times["ours"]
    ratios = times["peer"] / times["ours"], model.target, small["stock"] / small["ours"]
    return [model.name, *map(format_seconds, figures), *(f"{ratio:.1f}×" for ratio in ratios)]


@click.command()
@click.option("--only", metavar="REGEX", default="", help="Run the models whose names match.")
@click.option("--threads", type=click.IntRange(1), default=1, show_default=True)
@click.option("--batch", type=click.IntRange(1), default=2048, show_default=True, help="The number of bags.")
def main(only: str, threads: int, batch: int) -> None:
    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    click.echo("| Model | TensorFlow | Stock | Optimized | Faster | Target | Than stock at batch 1 |")
    for model in _models():
        if re.search(only, model.name):
            click.echo(f"| {' | '.join(_row(model, Bench(threads, 0.6), batch))} |")


if __name__ == "__main__":
    main()
