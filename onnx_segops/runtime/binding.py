"""An IOBinding that checks its inputs as ``run`` does."""

from typing import Any

import onnxruntime as ort

from onnx_segops.runtime.feeds import Feeds, for_keeping


class Binding(ort.IOBinding):
    def __init__(self, session: ort.InferenceSession, feeds: Feeds) -> None:
        super().__init__(session)
        self._session = session._sess  # onnxruntime 1.24 lets a binding outlive the session that it reads.
        self._feeds = feeds
        # onnxruntime reads the values without holding them.
        self.bound: dict[str, Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._bind_value(name, for_keeping(self._feeds.normalise_one(name, arr_on_cpu)))

    def bind_ortvalue_input(self, name: str, ortvalue: ort.OrtValue) -> None:
        self._bind_value(name, for_keeping(self._feeds.normalise_one(name, ortvalue)))

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Any, buffer_ptr: int
    ) -> None:
        super().bind_input(name, device_type, device_id, element_type, shape, buffer_ptr)
        self.bound[name] = None

    def clear_binding_inputs(self) -> None:
        super().clear_binding_inputs()
        self.bound.clear()

    def prepare_run(self) -> None:
        self._feeds.check_names(self.bound)

    def _bind_value(self, name: str, value: Any) -> None:
        if isinstance(value, ort.OrtValue):
            super().bind_ortvalue_input(name, value)
        else:
            super().bind_cpu_input(name, value)
        self.bound[name] = value
