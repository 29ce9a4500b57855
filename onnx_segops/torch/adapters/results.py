"""Turns the stand-ins that a model returns into tensors."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch

from onnx_segops.torch import internals
from onnx_segops.torch.jagged import Jagged
from onnx_segops.torch.registry import during_export
from onnx_segops.torch.sequences import LazyList


def _plain(value: Jagged | LazyList) -> Any:
    return list(value) if isinstance(value, LazyList) else (value.values(), value.offsets())


@during_export
@contextlib.contextmanager
def _plain_results() -> Iterator[None]:
    original = torch.export.export

    def export(module: Any, args: Any, kwargs: Any = None, **options: Any) -> Any:
        if options.get("strict"):
            return original(module, args, kwargs, **options)
        with module.register_forward_hook(
            lambda *call: internals.tree_map_only((Jagged, LazyList), _plain, call[2])
        ):
            return original(module, args, kwargs, **options)

    with mock.patch.object(torch.export, "export", export):
        yield
