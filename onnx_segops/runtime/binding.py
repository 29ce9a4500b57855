"""An IOBinding that checks its inputs as ``run`` does."""

from typing import Any

import onnxruntime as ort

from onnx_segops.runtime.feeds import Feeds, for_keeping


class Binding(ort.IOBinding):
    def __init__(self, session: ort.InferenceSession, feeds: Feeds) -> None:
        super().__init__(session)
        self._feeds = feeds
        # onnxruntime reads the values without holding them.
        self.bound: dict[str, Any] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        value = for_keeping(self._feeds.normalise_one(name, arr_on_cpu))
        if isinstance(value, ort.OrtValue):
            super().bind_ortvalue_input(name, value)
        else:
            super().bind_cpu_input(name, value)
        self.bound[name] = value

    def bind_ortvalue_input(self, name: str, ortvalue: ort.OrtValue) -> None:
        super().bind_ortvalue_input(name, self._feeds.normalise_one(name, ortvalue))
        self.bound[name] = ortvalue

    def bind_input(self, name: str, *args: Any, **kwargs: Any) -> None:
        super().bind_input(name, *args, **kwargs)
        self.bound[name] = None

    def clear_binding_inputs(self) -> None:
        super().clear_binding_inputs()
        self.bound.clear()
