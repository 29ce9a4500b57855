"""An IOBinding that checks its inputs as ``run`` does, and avoids two faults of the CUDA provider's."""

from typing import Any

import onnxruntime as ort

from onnx_segops.runtime.backends.cuda.library import HOST
from onnx_segops.runtime.feeds import Feeds, for_keeping, gpu_of


class Binding(ort.IOBinding):
    def __init__(self, session: ort.InferenceSession, feeds: Feeds, gpu: int | None = None) -> None:
        """``gpu`` is given if the session runs on CUDAExecutionProvider."""
        super().__init__(session)
        self._session = session._sess  # onnxruntime 1.24 lets a binding outlive the session that it reads.
        self._feeds, self._gpu = feeds, gpu
        # onnxruntime reads the values without holding them.
        self.bound: dict[str, Any] = {}
        self._is_uploading = False
        # Under the CUDA provider, the outputs that are bound without an address, each with its GPU or HOST.
        self._unsized_outputs: dict[str, int] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._bind_value(name, for_keeping(self._feeds.normalise_one(name, arr_on_cpu)))

    def bind_ortvalue_input(self, name: str, ortvalue: ort.OrtValue) -> None:
        self._bind_value(name, for_keeping(self._feeds.normalise_one(name, ortvalue)))

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Any, buffer_ptr: int
    ) -> None:
        super().bind_input(name, device_type, device_id, element_type, shape, buffer_ptr)
        self.bound[name] = None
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

    def clear_binding_inputs(self) -> None:
        super().clear_binding_inputs()
        self.bound.clear()

    def clear_binding_outputs(self) -> None:
        super().clear_binding_outputs()
        self._unsized_outputs.clear()

    def prepare_run(self) -> None:
        self._feeds.check_names(self.bound)
        # An upload is on one of the session's streams, and beside other threads, the run may get another.
        if self._is_uploading:
            self.synchronize_inputs()
            self._is_uploading = False
        # onnxruntime 1.24 would copy a result of another size into the last run's array.
        for name, gpu in self._unsized_outputs.items():
            if gpu == HOST:
                super().bind_output(name)

    def _bind_value(self, name: str, value: Any) -> None:
        if isinstance(value, ort.OrtValue):
            super().bind_ortvalue_input(name, value)
        else:
            super().bind_cpu_input(name, value)
        self.bound[name] = value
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
