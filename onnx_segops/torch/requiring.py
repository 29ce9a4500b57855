"""Keeps, in an export, the checks that an eager function makes of its input's values."""

import onnx_ir as ir
import torch
from torch import Tensor

from onnx_segops.graph.assumptions import PREFIX, SUFFIX
from onnx_segops.torch.registry import translates
from onnx_segops.torch.translations.nodes import INT64, Value, op


def require(value: Tensor, broken: Tensor, statement: str) -> Tensor:
    """``value``, of int64, once the model has checked that no element of ``broken`` is true."""
    return _require(value, broken.sum(), statement)  # type: ignore[no-any-return]


@torch.library.custom_op("segops_export::require", mutates_args=())
def _require(value: Tensor, violations: Tensor, statement: str) -> Tensor:
    if violations:
        raise ValueError(f"{PREFIX}{statement}, and these inputs break that")
    return value.clone()


_require.register_fake(lambda value, *_: torch.empty_like(value))


@translates("segops_export::require")
def _translated(value: Value, violations: Value, statement: str) -> Value:
    passed = op.Gather(op.Constant(value=ir.tensor([0], INT64)), violations)
    passed.producer().name = f"{PREFIX}{statement}{SUFFIX}"
    return op.Add(value, passed)  # torch's optimizer would give a Reshape its declared shape.
