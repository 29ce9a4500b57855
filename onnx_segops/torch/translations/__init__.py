"""How torch operators become ONNX nodes. Each translation has the parameters of its torch operator."""

from collections.abc import Callable
from typing import Any

import torch

from onnx_segops.torch import arithmetic, internals, pooling, registry
from onnx_segops.torch.operators import OPERATORS, returning
from onnx_segops.torch.translations import indexing, pools, scatter, segments, sizes
from onnx_segops.torch.translations.nodes import record


def translation_table() -> dict[Callable[..., Any], Callable[..., Any]]:
    """A new table for the ``custom_translation_table`` option of ``torch.onnx.export``."""
    aten = torch.ops.aten
    table: dict[Callable[..., Any], Callable[..., Any]] = {
        aten.embedding_bag.default: segments.embedding_bag,
        aten.embedding_bag.padding_idx: segments.embedding_bag,
        internals.EMBEDDING_BAG: segments.internal_embedding_bag,
        internals.EMBEDDING_BAG_FORWARD_ONLY: segments.internal_embedding_bag,
        aten.segment_reduce.default: segments.segment_reduce,
        aten.repeat_interleave.Tensor: segments.repeat_interleave,
        aten.repeat_interleave.self_int: segments.repeat_evenly,
        aten.scatter_add.default: scatter.scatter_reduce,
        aten.scatter_reduce.two: scatter.scatter_reduce,
        aten.scatter.reduce: scatter.scatter,
        aten.scatter.value_reduce: scatter.scatter,
        aten.index_add.default: indexing.index_add,
        aten.index_reduce.default: indexing.index_reduce,
        aten.index_put.default: indexing.index_put,
        internals.UNSAFE_INDEX_PUT: indexing.index_put,
        aten.bincount.default: indexing.bincount,
        aten.roll.default: sizes.roll,
        arithmetic.exact_size: sizes.exact_size,
        pooling.ADAPTIVE_MAX: pools.adaptive_max,
    }
    for signature, overloads in OPERATORS.items():
        table.update(dict.fromkeys(overloads.values(), returning(signature, record)))
    return table | registry.translations()
