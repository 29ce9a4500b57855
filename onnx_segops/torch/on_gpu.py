"""Computes an operator on CUDA tensors where they are: on torch's current stream, into torch's memory."""

import functools
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from onnx_segops.runtime.backends.cuda.direct_call import Operand, run_on_gpu
from onnx_segops.runtime.backends.cuda.providers import why_kernels_cannot_run
from onnx_segops.runtime.library import load_library
from onnx_segops.schemas import Signature
from onnx_segops.schemas.types import ELEMENT_TYPES
from onnx_segops.torch.fake import count_outputs, labelled
from onnx_segops.torch.tensors import TORCH_DTYPES, element_type, to_array


@functools.cache
def can_run(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    is_emulated = load_library().cuda == "emulated"
    cause = "the library is the emulated one" if is_emulated else why_kernels_cannot_run(device.index)
    if cause is not None:
        warnings.warn(
            f"tensors on {device} are copied to the CPU and back: {cause}", RuntimeWarning, stacklevel=2
        )
    return cause is None


def run(
    signature: Signature, inputs: Sequence[Any], attrs: Mapping[str, Any], device: torch.device
) -> list[torch.Tensor]:
    """``attrs`` have been parsed."""
    operands: list[Operand | None] = [None] * len(inputs)
    copies = []  # They must last until the work has been enqueued.
    with labelled(signature):
        for k, (spec, value) in enumerate(zip(signature.inputs_for(len(inputs)), inputs, strict=False)):
            if value is None:
                continue
            if spec.host:
                dense: Any = np.asarray(to_array(spec, value), order="C")
                operands[k] = Operand(ELEMENT_TYPES[dense.dtype], dense.shape, dense.ctypes.data)
            else:
                dense = value.to(device).resolve_neg().contiguous()
                operands[k] = Operand(element_type(spec, dense), dense.shape, dense.data_ptr())
            copies.append(dense)
    results: list[torch.Tensor] = []

    def allocate(kind: int, shape: list[int]) -> int:
        results.append(torch.empty(shape, dtype=TORCH_DTYPES[kind], device=device))
        return results[-1].data_ptr()

    stream = torch.cuda.current_stream(device).cuda_stream
    run_on_gpu(
        signature, operands, attrs, count_outputs(signature, inputs, attrs), allocate, device.index, stream
    )
    return results
