"""Models over ragged and sparse features."""

import numpy as np
import onnx

from onnx_segops.models.builder import ModelBuilder


def ragged_attention(*, width: int = 32, max_length: int = 50, seed: int = 0) -> onnx.ModelProto:
    """Self-attention within each user's history: pack, mask the padding, unpack.

    Takes ``lengths`` [N] and ``events`` [T, width]. Gives ``attended``, a row for each of a
    history's first ``max_length`` events.
    """
    b = ModelBuilder("ragged_attention", seed)
    lengths, events = b.input("lengths", np.int64, ["N"]), b.input("events", np.float32, ["T", width])
    packed, present = b.several(
        "PackSegments", 2, lengths, events, out=["packed", "present"], max_length=max_length
    )
    query, key, value = (b.MatMul(packed, b.weight(n, width, width)) for n in ("query", "key", "value"))
    scores = b.MatMul(query, b.Transpose(key, perm=[0, 2, 1]))
    scores = b.Mul(scores, np.float32(width**-0.5))
    # A finite penalty, so that an empty history gives no NaN.
    masked = b.Where(b.Unsqueeze(present, [1]), scores, np.float32(-1e9))
    mixed = b.MatMul(b.Softmax(masked, axis=-1, out="attention"), value)
    return b.finish(b.UnpackSegments(lengths, mixed, out="attended", max_length=max_length))


def sparse_embedding_update(
    *, height: int = 10_000, width: int = 32, shards: int = 4, learning_rate: float = 0.1, seed: int = 0
) -> onnx.ModelProto:
    """One step of SGD on an embedding table: merge the sparse gradient, apply it, split the table.

    Takes ``rows`` [T] and ``gradients`` [T, width]. Gives ``shard_0``, ``shard_1``, and so on, as views
    of one buffer. ``fetch`` gives the merged rows and gradients.
    """
    b = ModelBuilder("sparse_embedding_update", seed)
    sparse = b.input("rows", np.int64, ["T"]), b.input("gradients", np.float32, ["T", width])
    rows, gradients = b.several(
        "MergeSelectedRows", 2, *sparse, out=["merged_rows", "merged_gradients"], height=height
    )
    b.Fetch(rows, col=0)
    b.Fetch(gradients, col=1)
    table = b.weight("table", height, width, fan_in=width)
    updated = b.Sub(b.Gather(table, rows), b.Mul(gradients, np.float32(learning_rate)))
    # Merged rows are distinct, so a plain overwrite is safe on any number of threads.
    table = b.ScatterND(table, b.Unsqueeze(rows, [1]), updated)
    return b.finish(
        *b.several("SplitByRef", shards, table, out=[f"shard_{k}" for k in range(shards)], num=shards)
    )


def dlrm(
    *, tables: int = 4, height: int = 10_000, width: int = 32, dense: int = 13, seed: int = 0
) -> onnx.ModelProto:
    """A DLRM-style recommender: pooled embeddings, their pairwise products, and two small MLPs.

    Takes ``dense`` [N, dense] and, for each table k, ``ids_k`` and ``lengths_k`` [N]. Gives ``click`` [N, 1].
    """
    b = ModelBuilder("dlrm", seed)
    bottom = b.Relu(b.linear("bottom", b.input("dense", np.float32, ["N", dense]), dense, width))
    features = [bottom]
    for k in range(tables):
        bags = b.input(f"ids_{k}", np.int64, [f"T{k}"]), b.input(f"lengths_{k}", np.int64, ["N"])
        table = b.weight(f"table_{k}", height, width, fan_in=width)
        features.append(b.EmbeddingBag(table, *bags, reduction="mean" if k % 2 else "sum"))
    stacked = b.Reshape(b.Concat(*features, axis=1), [0, tables + 1, width])
    products = b.Flatten(b.MatMul(stacked, b.Transpose(stacked, perm=[0, 2, 1])))
    hidden = b.linear("top", b.Concat(bottom, products, axis=1), width + (tables + 1) ** 2, width)
    return b.finish(b.Sigmoid(b.linear("head", b.Relu(hidden), width, 1), out="click"))
