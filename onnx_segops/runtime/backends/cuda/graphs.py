"""Runs a session with ``enable_cuda_graph``.

A replay ignores its feeds: it reads and writes the addresses that were captured, at the captured shapes. So
each set of those gets a graph of its own here, and what cannot be replayed runs in the ordinary way.
"""

import itertools
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as state

from onnx_segops.errors import InvalidInputError
from onnx_segops.graph.analysis import CheckedNode
from onnx_segops.runtime.backends.cuda.binding import GraphBinding, Layout
from onnx_segops.runtime.backends.cuda.device_arrays import DeviceArray
from onnx_segops.runtime.backends.cuda.graph_thread import GraphThread
from onnx_segops.runtime.backends.cuda.library import wait_for_default_stream
from onnx_segops.runtime.failures import InvalidArgument
from onnx_segops.runtime.feeds import ELEMENT_TYPES_BY_STRING, HOST, gpu_of, to_array
from onnx_segops.schemas.types import DTYPES, ELEMENT_TYPES

MOST_GRAPHS = 16

_GRAPH_ENTRY = "gpu_graph_id"
_NO_GRAPH = -1
_SPOILED = object()
_FIRST_OWN_GRAPH = 1 << 30  # Lower numbers are left to the caller.


def refuse_sizes_from_data(nodes: Sequence[CheckedNode]) -> None:
    for node in nodes:
        given = {spec.name for spec, fact in zip(node.signature.inputs, node.inputs, strict=False) if fact}
        match node.signature.name:
            case "SegmentMatMul":
                cause = f"the size of each product of {node.label} depends on the data"
                raise InvalidInputError(f"enable_cuda_graph is refused: {cause}")
            case "PackSegments" if node.attrs["max_length"] < 0:
                fix = ": set max_length"
            case "GroupEdges" if node.attrs["remove_loops"]:
                fix = ": it removes loops"
            case "GroupEdges" if "num_segments" not in given:
                fix = ": give num_segments"
            case "ScatterReduce" | "GatherScatterReduce" if not given & {"num_segments", "initial"}:
                fix = ": give num_segments"
            case "FarthestPoints" if given != {"points"}:
                fix = ": omit segments and counts"
            case "MergeSelectedRows" | "Neighbors" | "SegmentIds" | "UnpackSegments":
                fix = ""
            case _:
                continue
        raise InvalidInputError(
            f"enable_cuda_graph is refused: the size of the output of {node.label} depends on the data{fix}"
        )


def _options_for(graph: int) -> ort.RunOptions:
    options = ort.RunOptions()
    options.add_run_config_entry(_GRAPH_ENTRY, str(graph))
    return options


def _graph_of(options: ort.RunOptions) -> int:
    try:
        return int(options.get_run_config_entry(_GRAPH_ENTRY))
    except RuntimeError:
        return 0


@dataclass(frozen=True)
class _Staging:
    """The buffers that ``run`` copies its feeds to, and the inputs that are read on the host."""

    binding: Any
    buffers: dict[str, DeviceArray]
    host_values: dict[str, Any]


class Replays:
    """``checked(run, *args)`` makes a run of the ``native`` session, and reports its bad input."""

    def __init__(self, native: Any, gpu: int, checked: Callable[..., Any], is_on_cuda_provider: bool) -> None:
        self._native = native
        self._checked = GraphThread(checked) if is_on_cuda_provider else checked
        self._inputs = _placements(native.inputs_meta, native.input_meminfos)
        self._outputs = _placements(native.outputs_meta, native.output_meminfos)
        self.layout = Layout(gpu, self._inputs, self._outputs, is_on_cuda_provider)
        self._numbers = itertools.count(_FIRST_OWN_GRAPH)
        self._lock = threading.Lock()
        self._no_graph = _options_for(_NO_GRAPH)
        self._own_graphs: dict[Hashable, ort.RunOptions] = {}
        self._callers_graphs: dict[int, Hashable] = {}
        self._stagings: dict[Hashable, _Staging] = {}

    def run_uncaptured(self, run: Callable[..., Any], *args: Any) -> Any:
        """The last argument is the run's options."""
        *others, options = args
        if options is not None and _graph_of(options) != _NO_GRAPH:
            raise InvalidArgument(
                f"with enable_cuda_graph, run_options must have the entry {_GRAPH_ENTRY}=-1, which runs "
                "without a graph, except in run_with_iobinding"
            )
        with self._lock:
            return self._checked(run, *others, options or self._no_graph)

    def run(
        self,
        ordinary: Callable[..., list[Any]],
        names: Sequence[str],
        feeds: Mapping[str, Any],
        options: ort.RunOptions | None,
    ) -> list[Any]:
        """The feeds have been normalised."""
        key = None if options is not None else self._key_of(names, feeds)
        with self._lock:
            if key is not None and (graph := self._own_graph(key)) is not None:
                if key not in self._stagings:
                    self._stagings[key] = self._stage(names, feeds)
                return self._replay(key, names, feeds, graph)
        return list(self.run_uncaptured(ordinary, names, feeds, options))

    def run_bound(
        self, run: Callable[..., Any], binding: ort.IOBinding, options: ort.RunOptions | None
    ) -> None:
        if not isinstance(binding, GraphBinding) or binding.layout is not self.layout:
            raise InvalidArgument(
                "with enable_cuda_graph, the binding must come from this session's io_binding"
            )
        key = binding.replay_key()
        with self._lock:
            if binding.outputs_to_move:
                own = options is not None and _graph_of(options) == _NO_GRAPH
                self._checked(run, binding, options if own else self._no_graph)
                return binding.move_outputs()
            if options is None:
                options = (None if key is None else self._own_graph(key)) or self._no_graph
            elif (graph := _graph_of(options)) != _NO_GRAPH:
                if key is None:
                    raise InvalidArgument("a CUDA graph needs each input and output bound where it is used")
                if self._callers_graphs.get(graph) is _SPOILED:
                    raise InvalidArgument(
                        f"a run of CUDA graph {graph} failed, which may have left it incomplete: use another "
                        f"{_GRAPH_ENTRY}, or leave out run_options"
                    )
                if self._callers_graphs.setdefault(graph, key) != key:
                    raise InvalidArgument(
                        f"CUDA graph {graph} was captured with other buffers, shapes or host inputs: give "
                        f"these a {_GRAPH_ENTRY} of their own, or leave out run_options"
                    )
            self._checked(self._run_graph, key, run, binding, options)

    def _run_graph(
        self, key: Hashable, run: Callable[..., Any], binding: Any, options: ort.RunOptions
    ) -> None:
        """Up to 1.30, onnxruntime's provider would go on to replay what a failed run had captured so far."""
        try:
            run(binding, options)
        except BaseException:
            if self.layout.is_on_cuda_provider:
                if self._own_graphs.get(key) is options:
                    del self._own_graphs[key]
                    self._stagings.pop(key, None)
                else:
                    self._callers_graphs[_graph_of(options)] = _SPOILED
            raise

    def _own_graph(self, key: Hashable) -> ort.RunOptions | None:
        if key not in self._own_graphs and len(self._own_graphs) < MOST_GRAPHS:
            self._own_graphs[key] = _options_for(next(self._numbers))
        return self._own_graphs.get(key)

    def _key_of(self, names: Sequence[str], feeds: Mapping[str, Any]) -> Hashable | None:
        """What a graph fixes: the outputs, the feeds' shapes, and the values that are read on the host."""
        if feeds.keys() != self._inputs.keys() or not all(name in self._outputs for name in names):
            return None
        parts: list[Hashable] = [tuple(names)]
        for name, is_on_gpu in self._inputs.items():
            value = feeds[name]
            if isinstance(value, np.ndarray):
                parts.append(value.shape if is_on_gpu else (value.shape, value.tobytes()))
            elif is_on_gpu and isinstance(value, ort.OrtValue):
                parts.append(tuple(value.shape()))
            else:
                return None
        return tuple(parts)

    def _stage(self, names: Sequence[str], feeds: Mapping[str, Any]) -> _Staging:
        staging = _Staging(state.SessionIOBinding(self._native), {}, {})
        gpu = ort.OrtDevice.make("cuda", self.layout.gpu)._get_c_device()
        cpu = ort.OrtDevice.make("cpu", 0)._get_c_device()
        for name, value in feeds.items():
            is_array = isinstance(value, np.ndarray)
            shape = value.shape if is_array else value.shape()
            dtype = value.dtype if is_array else DTYPES[value.element_type()]
            if self._inputs[name]:
                staging.buffers[name] = DeviceArray.empty(self.layout.gpu, shape, dtype)
                place, address = gpu, staging.buffers[name].address
            else:
                staging.host_values[name] = np.array(value, order="C")
                place, address = cpu, staging.host_values[name].ctypes.data
            staging.binding.bind_input(name, place, ELEMENT_TYPES[dtype], list(shape), address)
        for name in names:
            staging.binding.bind_output(name, gpu if self._outputs[name] else cpu)
        return staging

    def _replay(
        self, key: Hashable, names: Sequence[str], feeds: Mapping[str, Any], graph: ort.RunOptions
    ) -> list[np.ndarray]:
        staging = self._stagings[key]
        for name, buffer in staging.buffers.items():
            if isinstance(value := feeds[name], np.ndarray):
                buffer.upload(value)
            else:
                buffer.copy_from(value.data_ptr(), gpu_of(value))
        if self.layout.is_on_cuda_provider:
            wait_for_default_stream(self.layout.gpu)
        self._checked(self._run_graph, key, self._native.run_with_iobinding, staging.binding, graph)
        results = dict(zip(dict.fromkeys(names), staging.binding.get_outputs(), strict=True))
        return [_download(ort.OrtValue(results[name])) for name in names]


def _placements(args: Sequence[Any], places: Sequence[Any]) -> dict[str, bool]:
    return {
        arg.name: place is not None
        and place.device_vendor_id != 0
        and place.device_mem_type == ort.OrtDeviceMemoryType.DEFAULT
        for arg, place in zip(args, places, strict=True)
        if arg.type in ELEMENT_TYPES_BY_STRING
    }


def _download(value: ort.OrtValue) -> np.ndarray:
    if (device := gpu_of(value)) == HOST:
        return to_array(value)
    array = DeviceArray(device, value.data_ptr(), tuple(value.shape()), DTYPES[value.element_type()])
    return array.download()
