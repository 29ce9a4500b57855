"""What is known of one tensor."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.embedded import is_embedded
from onnx_segops.passes.analysis.sizes import Size, Sizes, product
from onnx_segops.schemas.types import DTYPES, UNKNOWN

LONGEST_CONTENT = 16
_LARGEST_READ_FROM_DISK = 1 << 20  # bytes
_LARGEST_READ = 1 << 28


@dataclass
class Tensor:
    """``content`` lists the elements of a small tensor of integers or booleans, and ``fill`` is the one
    value of all elements. ``same`` is the first tensor equal to this one, and ``flat`` the first with the
    same elements in the same order, whatever its shape.
    """

    same: ir.Value
    flat: ir.Value
    element_type: int = UNKNOWN
    shape: Sizes | None = None
    content: Sizes | None = None
    constant: ir.TensorProtocol | None = None
    computed_fill: float | None = None

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @property
    def rows(self) -> Size | None:
        return self.shape[0] if self.shape else None

    @functools.cached_property
    def size(self) -> Size | None:
        return None if self.shape is None else product(self.shape)

    @property
    def scalar(self) -> Size | None:
        """The only element, at any rank."""
        return self.content[0] if self.content is not None and len(self.content) == 1 else None

    @property
    def ints(self) -> list[int] | None:
        """The content, if none of it depends on the model's inputs."""
        known = [item for item in self.content or () if isinstance(item, int)]
        return known if self.content is not None and len(known) == len(self.content) else None

    @property
    def array(self) -> np.ndarray | None:
        """A constant's elements. Weights in external files are never read."""
        tensor = self.constant
        if tensor is None or self.element_type not in DTYPES or tensor.nbytes > _LARGEST_READ:
            return None
        if not isinstance(tensor, ir.ExternalTensor):
            try:
                return tensor.numpy()
            except ValueError as error:
                raise InvalidModelError(f"tensor '{self.same.name}' is damaged: {error}") from None
        is_weight = tensor.nbytes > _LARGEST_READ_FROM_DISK and not is_embedded(str(tensor.location))
        if not tensor.base_dir or is_weight or self.element_type == ir.DataType.STRING:
            return None
        # The file has been checked. onnx-ir would refuse one that is a link, as in download caches.
        flat = np.fromfile(tensor.path, DTYPES[self.element_type], tensor.size, offset=tensor.offset or 0)
        return flat.reshape(tensor.shape.numpy())

    @property
    def integers(self) -> np.ndarray | None:
        """As ``array``, also for a small tensor that is computed from constants."""
        return self.array if self.ints is None else np.array(self.ints, np.int64).reshape(self.shape)  # type: ignore[arg-type]

    @functools.cached_property
    def fill(self) -> float | None:
        if self.computed_fill is not None:
            return self.computed_fill
        if self.ints:
            return self.ints[0] if len(set(self.ints)) == 1 else None
        array = self.array
        if array is None or array.size == 0:
            return None
        first = array.flat[0]
        return first.item() if (array == first if first == first else array != array).all() else None
