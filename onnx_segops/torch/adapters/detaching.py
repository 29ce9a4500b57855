"""``tensor.data``, whose result torch's trace loses track of."""

from typing import Any

from torch import Tensor

from onnx_segops.torch.registry import replaces


@replaces(Tensor.data.__get__)  # type: ignore[attr-defined]
def _data(_original: Any, tensor: Tensor) -> Tensor:
    return tensor.detach()
