"""An IOBinding that avoids two faults of CUDAExecutionProvider's."""

from typing import Any

import onnxruntime as ort

from onnx_segops.runtime.binding import Binding
from onnx_segops.runtime.feeds import HOST, Feeds, gpu_of


class CudaBinding(Binding):
    def __init__(self, session: ort.InferenceSession, feeds: Feeds, gpu: int | None) -> None:
        """``gpu`` is given if the session runs on CUDAExecutionProvider."""
        super().__init__(session, feeds)
        self._gpu, self._is_uploading = gpu, False
        # Under the CUDA provider, the outputs that are bound without an address, each with its GPU or HOST.
        self._unsized_outputs: dict[str, int] = {}

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Any, buffer_ptr: int
    ) -> None:
        super().bind_input(name, device_type, device_id, element_type, shape, buffer_ptr)
        self._note_source(gpu_named(device_type, device_id))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Any = None,
        buffer_ptr: int | None = None,
    ) -> None:
        super().bind_output(name, device_type, device_id, element_type, shape, buffer_ptr)
        self._note_output(name, gpu_named(device_type, device_id), element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: ort.OrtValue) -> None:
        super().bind_ortvalue_output(name, ortvalue)
        self._unsized_outputs.pop(name, None)

    def clear_binding_outputs(self) -> None:
        super().clear_binding_outputs()
        self._unsized_outputs.clear()

    def prepare_run(self) -> None:
        super().prepare_run()
        # An upload is on one of the session's streams, and beside other threads, the run may get another.
        if self._is_uploading:
            self.synchronize_inputs()
            self._is_uploading = False
        # onnxruntime 1.24 would copy a result of another size into the last run's array.
        for name, gpu in self._unsized_outputs.items():
            if gpu == HOST:
                super().bind_output(name)

    def _bind_value(self, name: str, value: Any) -> None:
        super()._bind_value(name, value)
        if self._gpu is not None:
            self._note_source(gpu_of(value) if is_tensor(value) else HOST)

    def _note_output(self, name: str, gpu: int, element_type: Any, shape: Any, address: int | None) -> None:
        self._unsized_outputs.pop(name, None)
        if self._gpu is not None and address is None:
            self._unsized_outputs[name] = gpu

    def _note_source(self, gpu: int) -> None:
        self._is_uploading |= self._gpu not in (None, gpu)


def is_tensor(value: Any) -> bool:
    return isinstance(value, ort.OrtValue) and value.is_tensor()


def gpu_named(device_type: str, device_id: int) -> int:
    return HOST if device_type.lower() == "cpu" else device_id
