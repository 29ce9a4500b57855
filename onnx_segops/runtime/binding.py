"""An IOBinding that checks its inputs as ``run`` does, and knows where its tensors are."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnxruntime as ort

from onnx_segops.runtime.cuda_library import HOST
from onnx_segops.runtime.feeds import Feeds, for_keeping, gpu_of


class _Place(NamedTuple):
    """``buffer`` is an address, a shape and a type, or a token for memory that onnxruntime will allocate."""

    gpu: int
    buffer: Hashable


class Binding(ort.IOBinding):
    def __init__(self, session: ort.InferenceSession, feeds: Feeds, gpu: int | None = None) -> None:
        """``gpu`` is given if the session captures CUDA graphs."""
        super().__init__(session)
        self._session = session._sess  # onnxruntime 1.24 lets a binding outlive the session that it reads.
        self._feeds, self._gpu = feeds, gpu
        # onnxruntime reads the values without holding them.
        self.bound: dict[str, Any] = {}
        self._input_places: dict[str, _Place] = {}
        self._output_places: dict[str, _Place] = {}
        self._buffers_key: Hashable | None = None
        self._host_inputs: list[str] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        value = for_keeping(self._feeds.normalise_one(name, arr_on_cpu))
        if isinstance(value, ort.OrtValue):
            super().bind_ortvalue_input(name, value)
        else:
            super().bind_cpu_input(name, value)
        self.bound[name] = value
        self._note(self._input_places, name, value)

    def bind_ortvalue_input(self, name: str, ortvalue: ort.OrtValue) -> None:
        value = self._feeds.normalise_one(name, ortvalue)
        super().bind_ortvalue_input(name, value)
        self.bound[name] = value
        self._note(self._input_places, name, value)

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Any, buffer_ptr: int
    ) -> None:
        super().bind_input(name, device_type, device_id, element_type, shape, buffer_ptr)
        self.bound[name] = None
        self._note(self._input_places, name, _place(device_type, device_id, element_type, shape, buffer_ptr))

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
        self._note(self._output_places, name, _place(device_type, device_id, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: ort.OrtValue) -> None:
        super().bind_ortvalue_output(name, ortvalue)
        self._note(self._output_places, name, ortvalue)

    def clear_binding_inputs(self) -> None:
        super().clear_binding_inputs()
        self.bound.clear()
        self._input_places.clear()
        self._buffers_key = None

    def clear_binding_outputs(self) -> None:
        super().clear_binding_outputs()
        self._output_places.clear()
        self._buffers_key = None

    def replay_key(self, inputs: Mapping[str, bool], outputs: Mapping[str, bool]) -> Hashable | None:
        """Equal for bindings that one CUDA graph can serve, and None if no graph can.

        The arguments say whether each tensor belongs on the GPU. One that is bound elsewhere needs a copy,
        which a replay would not make, and neither does it compute outputs on the host.
        """
        if self._buffers_key is None:
            for places, is_on_gpu in ((self._input_places, inputs), (self._output_places, outputs)):
                for name, place in places.items():
                    if name not in is_on_gpu or place.gpu != (self._gpu if is_on_gpu[name] else HOST):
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

    def _note(self, places: dict[str, _Place], name: str, value: Any) -> None:
        if self._gpu is None:
            return
        if isinstance(value, ort.OrtValue) and value.is_tensor():
            value = _Place(gpu_of(value), (value.data_ptr(), tuple(value.shape()), value.element_type()))
        places[name] = value if isinstance(value, _Place) else _Place(HOST, None)
        self._buffers_key = None


def _place(device_type: str, device_id: int, element_type: Any, shape: Any, address: int | None) -> _Place:
    buffer = object() if address is None else (address, tuple(shape), element_type)
    return _Place(HOST if device_type.lower() == "cpu" else device_id, buffer)
