"""The compiled kernels on the CPU."""

from onnx_segops.runtime.backends.interface import Backend


class CpuBackend(Backend):
    """It needs no guards: the kernels check their input, and report a failed allocation."""

    name = "cpu"
