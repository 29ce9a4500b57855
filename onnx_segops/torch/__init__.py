"""The operators in PyTorch, and an ONNX export that uses them.

Each function is the twin of the one in ``onnx_segops.kernels``, on tensors and with autograd. Importing this
package also defines ``torch.ops.segops.*``.
"""

import importlib.util
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if _missing := [name for name in ("torch", "onnxscript") if importlib.util.find_spec(name) is None]:
    raise ModuleNotFoundError(
        f"onnx_segops.torch needs {_missing[0]}: install the extra, onnx-segops[torch]", name=_missing[0]
    )

from onnx_segops.torch import adapters as _adapters  # noqa: F401
from onnx_segops.torch.exporter import export
from onnx_segops.torch.functions import FUNCTIONS as _FUNCTIONS
from onnx_segops.torch.translations import translation_table

globals().update(_FUNCTIONS)
__all__ = ["export", "translation_table"]
__all__ += _FUNCTIONS

if TYPE_CHECKING:

    def __getattr__(name: str) -> Callable[..., Any]: ...
