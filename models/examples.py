"""The realistic models, each with random inputs that suit its default form."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx

from onnx_segops.models.graph_networks import gat, gcn
from onnx_segops.models.recommenders import dlrm, ragged_attention, sparse_embedding_update
from onnx_segops.models.vision import feature_pyramid

Feeds = dict[str, np.ndarray]


@dataclass(frozen=True)
class Example:
    build: Callable[[], onnx.ModelProto]
    make_feeds: Callable[[np.random.Generator], Feeds]


def _normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


def _histories(rng: np.random.Generator) -> Feeds:
    lengths = rng.integers(0, 70, 256)
    return {"lengths": lengths, "events": _normal(rng, lengths.sum(), 32)}


def _gradients(rng: np.random.Generator) -> Feeds:
    return {"rows": rng.zipf(1.2, 50_000) % 10_000, "gradients": _normal(rng, 50_000, 32)}


def _images(rng: np.random.Generator) -> Feeds:
    return {"image": _normal(rng, 2, 3, 150, 200), "scale": np.array(2.5, np.float32)}


def _requests(rng: np.random.Generator) -> Feeds:
    feeds = {"dense": _normal(rng, 512, 13)}
    for k in range(4):
        lengths = rng.integers(0, 40, 512)
        feeds |= {f"lengths_{k}": lengths, f"ids_{k}": rng.integers(0, 10_000, lengths.sum())}
    return feeds


def _graph(rng: np.random.Generator) -> Feeds:
    source, target = rng.integers(0, 5000, (2, 50_000))
    return {"x": _normal(rng, 5000, 64), "source": source, "target": target}


EXAMPLES = {
    "ragged_attention": Example(ragged_attention, _histories),
    "sparse_embedding_update": Example(sparse_embedding_update, _gradients),
    "feature_pyramid": Example(feature_pyramid, _images),
    "dlrm": Example(dlrm, _requests),
    "gcn": Example(gcn, _graph),
    "gat": Example(gat, _graph),
}
