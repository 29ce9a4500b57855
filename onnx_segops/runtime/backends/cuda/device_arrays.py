"""Arrays in GPU memory. Unlike onnxruntime's, they work the same with either wheel and either provider."""

import ctypes
import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from onnx_segops.runtime.backends.cuda.library import check, cuda_library
from onnx_segops.runtime.feeds import HOST


@dataclass(frozen=True)
class DeviceArray:
    """A dense array. Its copies are ordered on the GPU's default stream."""

    device: int
    address: int
    shape: tuple[int, ...]
    dtype: np.dtype

    @classmethod
    def empty(cls, device: int, shape: Sequence[int], dtype: np.dtype) -> Self:
        """One that owns its memory."""
        block, library = ctypes.c_void_p(), cuda_library()
        check(library.SegopsAllocate(device, max(1, math.prod(shape) * dtype.itemsize), block))
        array = cls(device, block.value or 0, tuple(shape), dtype)
        weakref.finalize(array, library.SegopsFree, device, block).atexit = False
        return array

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def upload(self, array: np.ndarray) -> None:
        """The array has this one's shape and type."""
        dense = np.ascontiguousarray(array)
        self.copy_from(dense.ctypes.data, HOST)

    def copy_from(self, address: int, device: int) -> None:
        if self.nbytes:
            check(cuda_library().SegopsCopy(self.address, self.device, address, device, self.nbytes))

    def download(self) -> np.ndarray:
        array = np.empty(self.shape, self.dtype)
        if self.nbytes:
            check(cuda_library().SegopsCopy(array.ctypes.data, HOST, self.address, self.device, self.nbytes))
        return array
