"""torchrec's EmbeddingBagCollection, float or quantized, as one node that reads the features in place."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor

from onnx_segops.errors import InvalidModelError
from onnx_segops.schemas.reductions import REDUCTION
from onnx_segops.torch.adapters.torchrec import JAGGED, is_regular, positions
from onnx_segops.torch.functions import FUNCTIONS
from onnx_segops.torch.registry import prepares_module, replaces

_QUANTIZED = "torchrec.quant.embedding_modules"
_BITS = {"INT8": 8, "INT4": 4}
_FLOATS = {"FP32": torch.float32, "FP16": torch.float16}


class _Lookup(NamedTuple):
    key: str
    table: Tensor
    reduction: str
    bits: int = 0


def _pooled(features: Any, lookups: Sequence[_Lookup], is_weighted: bool) -> Any:
    values, weights = features.values(), features.weights() if is_weighted else None
    attrs: dict[str, Any] = {"reductions": [REDUCTION.choices.index(lookup.reduction) for lookup in lookups]}
    attrs |= {"bits": [lookup.bits for lookup in lookups], "encoding": "offsets"}
    # The results have the type of the empty values, and so follow a conversion of the model to float16.
    empties = torch.tensor([0.0] * len(lookups), dtype=torch.float32, device=values.device)
    if [lookup.key for lookup in lookups] == list(features.keys()):
        if (segments := features.lengths_or_none()) is not None:
            attrs["encoding"] = "lengths"
        inputs = [values, features.offsets() if segments is None else segments, weights, empties]
        inputs += [lookup.table for lookup in lookups]
    else:
        numbers = {key: k for k, key in enumerate(features.keys())}
        order = torch.tensor([numbers[lookup.key] for lookup in lookups], device=values.device)
        windows, inputs = (
            features.offsets()[positions(features, order, 1)].unbind(),
            [None, None, None, empties],
        )
        for lookup, window in zip(lookups, windows, strict=True):
            inputs += [lookup.table, values, window, *([] if weights is None else [weights])]
        attrs["weighted"] = [int(is_weighted)] * len(lookups)
    return FUNCTIONS["embedding_bags"](*inputs, **attrs)[0]


def _is_plain(bag: Any) -> bool:
    """Whether calling the module would do no more than look up its float32 weight."""
    if type(bag) is not torch.nn.EmbeddingBag or bag._forward_hooks or bag._forward_pre_hooks:
        return False
    return bag.weight.dtype == torch.float32 and bag.max_norm is None and bag.padding_idx is None


@replaces("torchrec.modules.embedding_modules:EmbeddingBagCollection.forward")
def _float_forward(original: Any, self: Any, features: Any) -> Any:
    bags = list(self.embedding_bags.values())
    if not is_regular(features) or not bags or not all(map(_is_plain, bags)):
        return original(self, features)
    tables = zip(bags, self._feature_names, strict=True)
    lookups = [_Lookup(key, bag.weight, bag.mode) for bag, keys in tables for key in keys]
    pooled = _pooled(features, lookups, self.is_weighted())
    return sys.modules[JAGGED].KeyedTensor(self._embedding_names, self._lengths_per_embedding, pooled)


class _Rows(torch.nn.Module):
    """A table of FBGEMM's batched module, whose rows are padded, and start with a float16 scale and bias."""

    def __init__(self, config: Any, values: Tensor, terms: Tensor | None) -> None:
        super().__init__()
        kind = config.data_type.name
        if kind not in (*_BITS, *_FLOATS) or getattr(config, "use_virtual_table", False):
            raise InvalidModelError(
                f"table '{config.name}' cannot be exported: expected plain INT8, INT4, FP16 or FP32 rows"
            )
        self.keys, self.reduction, self.bits = (
            config.feature_names,
            config.pooling.name.lower(),
            _BITS.get(kind, 0),
        )
        if terms is not None and self.bits:
            terms = terms.contiguous().view(torch.half).to(torch.float if self.bits == 8 else torch.half)
            self.register_buffer("rows", torch.cat([values, terms.view(torch.uint8)], 1))
        else:
            self.register_buffer("rows", values.contiguous().view(_FLOATS[kind]))


@prepares_module
@contextlib.contextmanager
def _with_plain_rows(module: torch.nn.Module) -> Iterator[None]:
    kind = getattr(sys.modules.get(_QUANTIZED), "EmbeddingBagCollection", ())
    with contextlib.ExitStack() as stack:
        collections: list[Any] = [layer for layer in module.modules() if isinstance(layer, kind)]
        for layer in collections:
            tables = torch.nn.ModuleDict()
            for configs, batched in zip(layer._key_to_tables.values(), layer._emb_modules, strict=True):
                for config, stored in zip(configs, batched.split_embedding_weights(), strict=True):
                    tables[config.name] = _Rows(config, *stored)
            stack.enter_context(mock.patch.dict(layer._modules, embedding_bags=tables))
            layer._modules.pop("tbes", None)  # The batched modules, which would be traced as weights.
        yield


@replaces(f"{_QUANTIZED}:EmbeddingBagCollection.forward")
def _quantized_forward(original: Any, self: Any, features: Any) -> Any:
    if not is_regular(features):
        return original(self, features)
    lookups = [
        _Lookup(key, t.rows, t.reduction, t.bits) for t in self.embedding_bags.values() for key in t.keys
    ]
    pooled = _pooled(features, lookups, self.is_weighted()).to(self.output_dtype())
    return sys.modules[JAGGED].KeyedTensor(self._embedding_names, self._length_per_key, pooled)
