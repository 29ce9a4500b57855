"""The IOBindings of the cuda backend."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnxruntime as ort

from onnx_segops.runtime.backends.cuda.device_arrays import DeviceArray
from onnx_segops.runtime.backends.cuda.library import wait_for_default_stream
from onnx_segops.runtime.binding import Binding
from onnx_segops.runtime.feeds import HOST, Feeds, gpu_of
from onnx_segops.schemas.types import DTYPES, ELEMENT_TYPES


class CudaBinding(Binding):
    """Avoids two faults of CUDAExecutionProvider's."""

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


@dataclass(frozen=True)
class Layout:
    """A session's GPU, and by name, whether each numeric input and output belongs there."""

    gpu: int
    inputs: Mapping[str, bool]
    outputs: Mapping[str, bool]
    is_on_cuda_provider: bool


class _Place(NamedTuple):
    """``buffer`` is an address, a shape and a type, or a token for memory that onnxruntime will allocate."""

    gpu: int
    buffer: Hashable


class GraphBinding(CudaBinding):
    """For a session that captures CUDA graphs.

    onnxruntime's provider takes a graph's temporaries from its arena, and hands that memory out again after
    the capture, though every replay writes to it. So nothing that a binding keeps may lie in the arena.
    """

    def __init__(self, session: ort.InferenceSession, feeds: Feeds, layout: Layout) -> None:
        super().__init__(session, feeds, layout.gpu if layout.is_on_cuda_provider else None)
        self.layout = layout
        self._copies: dict[str, DeviceArray] = {}
        self._input_places: dict[str, _Place] = {}
        self._output_places: dict[str, _Place] = {}
        self._buffers_key: Hashable | None = None
        self._host_inputs: list[str] = []

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Any, buffer_ptr: int
    ) -> None:
        place = _place(gpu_named(device_type, device_id), element_type, shape, buffer_ptr)
        dtype = DTYPES.get(element_type) if isinstance(element_type, int) else np.dtype(element_type)
        if not self._copy_in(name, dtype, shape, buffer_ptr, place.gpu):
            super().bind_input(name, device_type, device_id, element_type, shape, buffer_ptr)
            self._note(self._input_places, name, place)

    def bind_ortvalue_output(self, name: str, ortvalue: ort.OrtValue) -> None:
        super().bind_ortvalue_output(name, ortvalue)
        self._note(self._output_places, name, ortvalue)

    def clear_binding_inputs(self) -> None:
        super().clear_binding_inputs()
        self._input_places.clear()
        self._buffers_key = None

    def clear_binding_outputs(self) -> None:
        super().clear_binding_outputs()
        self._output_places.clear()
        self._buffers_key = None

    @property
    def outputs_to_move(self) -> set[str]:
        """The next run puts these in the arena, so ``move_outputs`` must follow it."""
        on_gpu = {name for name, gpu in self._unsized_outputs.items() if gpu == self.layout.gpu}
        return on_gpu & self.layout.outputs.keys()

    def move_outputs(self) -> None:
        """After a run, gives the outputs that were bound without an address memory of their own."""
        gpu, names = self.layout.gpu, self.outputs_to_move
        for name, value in list(zip(self._output_places, self.get_outputs(), strict=True)):
            if name in names:
                shape, kind = value.shape(), value.element_type()
                moved = ort.OrtValue.ortvalue_from_shape_and_type(shape, kind, "cuda", gpu)
                target = DeviceArray(gpu, moved.data_ptr(), tuple(shape), DTYPES[kind])
                target.copy_from(value.data_ptr(), gpu)
                wait_for_default_stream(gpu)
                self.bind_ortvalue_output(name, moved)

    def replay_key(self) -> Hashable | None:
        """Equal for bindings that one CUDA graph can serve, and None if no graph can.

        A tensor that is bound elsewhere than it belongs needs a copy, which a replay would not make, and
        neither does it compute outputs on the host.
        """
        if self._buffers_key is None:
            inputs, outputs = self.layout.inputs, self.layout.outputs
            for places, is_on_gpu in ((self._input_places, inputs), (self._output_places, outputs)):
                for name, place in places.items():
                    if name not in is_on_gpu or place.gpu != (self.layout.gpu if is_on_gpu[name] else HOST):
                        return None
            if not all(outputs[name] for name in self._output_places):
                return None
            self._host_inputs = sorted(name for name in self._input_places if not inputs[name])
            on_gpu = (item for item in self._input_places.items() if inputs[item[0]])
            self._buffers_key = frozenset(on_gpu), frozenset(self._output_places.items())
        values = [self.bound[name] for name in self._host_inputs]
        if not all(isinstance(value, np.ndarray) for value in values):
            return None
        return self._buffers_key, *((value.shape, value.tobytes()) for value in values)

    def _bind_value(self, name: str, value: Any) -> None:
        if isinstance(value, np.ndarray):
            is_copied = self._copy_in(name, value.dtype, value.shape, value.ctypes.data, HOST)
        else:
            dtype = DTYPES.get(value.element_type()) if is_tensor(value) else None
            is_copied = dtype is not None and self._copy_in(
                name, dtype, value.shape(), value.data_ptr(), gpu_of(value)
            )
        if not is_copied:
            super()._bind_value(name, value)
            self._note(self._input_places, name, value)

    def _copy_in(
        self, name: str, dtype: np.dtype | None, shape: Sequence[int], address: int, gpu: int
    ) -> bool:
        """Binds a copy of an input that onnxruntime would copy. Its buffer, and so its graph, is reused."""
        if gpu == self.layout.gpu or not self.layout.inputs.get(name, True) or dtype not in ELEMENT_TYPES:
            return False
        copy = self._copies.get(name)
        if copy is None or (copy.shape, copy.dtype) != (tuple(shape), dtype):
            copy = DeviceArray.empty(self.layout.gpu, shape, dtype)
        copy.copy_from(address, gpu)
        wait_for_default_stream(copy.device)
        self.bind_input(name, "cuda", copy.device, ELEMENT_TYPES[dtype], copy.shape, copy.address)
        self._copies[name] = copy
        return True

    def _note_output(self, name: str, gpu: int, element_type: Any, shape: Any, address: int | None) -> None:
        super()._note_output(name, gpu, element_type, shape, address)
        self._note(self._output_places, name, _place(gpu, element_type, shape, address))

    def _note_source(self, gpu: int) -> None:
        """``_copy_in`` has made every upload, and waited for it."""

    def _note(self, places: dict[str, _Place], name: str, value: Any) -> None:
        if is_tensor(value):
            value = _Place(gpu_of(value), (value.data_ptr(), tuple(value.shape()), value.element_type()))
        places[name] = value if isinstance(value, _Place) else _Place(HOST, None)
        self._buffers_key = None


def _place(gpu: int, element_type: Any, shape: Any, address: int | None) -> _Place:
    buffer = object() if address is None else (address, tuple(shape), element_type)
    return _Place(gpu, buffer)
