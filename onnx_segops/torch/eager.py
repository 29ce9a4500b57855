"""Computes an operator on tensors with the compiled kernels, so that eager and served results agree."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
import torch
from onnx import helper

from onnx_segops.graph.authoring import make_model, make_node
from onnx_segops.runtime.session import InferenceSession
from onnx_segops.schemas import SIGNATURES, Signature
from onnx_segops.schemas.types import ELEMENT_TYPES
from onnx_segops.torch import on_gpu
from onnx_segops.torch.fake import count_outputs, labelled
from onnx_segops.torch.tensors import device_of, to_array, to_tensor

# Each threaded session owns a pool, which calls on fewer input elements than this would not repay.
_THREADED_FROM = 1 << 14
_CACHED_SESSIONS = 64


def run(signature: Signature, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> list[torch.Tensor]:
    with labelled(signature):
        parsed = signature.parse_attributes(attrs)
    if on_gpu.can_run(device := device_of(signature.inputs, inputs)):
        return on_gpu.run(signature, inputs, parsed, device)
    specs = signature.inputs_for(len(inputs))
    with labelled(signature):
        given = zip(specs, inputs, strict=False)
        feeds = {spec.name: to_array(spec, value) for spec, value in given if value is not None}
    types = tuple(ELEMENT_TYPES[feeds[i.name].dtype] if i.name in feeds else None for i in specs)
    is_large = sum(array.size for array in feeds.values()) >= _THREADED_FROM
    threads = torch.get_num_threads() if is_large else 1
    count = count_outputs(signature, inputs, parsed)
    results = _caches[-1](signature.name, types, tuple(parsed.items()), count, threads).run(None, feeds)
    # A torch operator may not return views of its inputs.
    shared = [any(np.may_share_memory(result, fed) for fed in feeds.values()) for result in results]
    return [to_tensor(r.copy() if is_view else r, device) for r, is_view in zip(results, shared, strict=True)]


def _open(
    op: str, types: tuple[int | None, ...], attrs: tuple[tuple[str, Any], ...], count: int, threads: int
) -> InferenceSession:
    signature = SIGNATURES[op]
    specs = signature.inputs_for(len(types))
    typed = {spec.name: kind for spec, kind in zip(specs, types, strict=True) if kind}
    inputs = [spec.name if spec.name in typed else None for spec in specs]
    outputs = [f"result_{k}" for k in range(count)]
    graph = helper.make_graph(
        [make_node(op, inputs, outputs, signature.function_name, **dict(attrs))],
        op,
        [helper.make_tensor_value_info(name, kind, None) for name, kind in typed.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
    )
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.enable_cpu_mem_arena = False  # An arena would keep the largest result's memory for good.
    options.add_session_config_entry("session.force_spinning_stop", "1")  # torch needs the cores next.
    return InferenceSession(make_model(graph), options, backend="cpu")


def _start_cache() -> None:
    """A forked child starts its own, and keeps its parent's: freeing those would wait for absent threads."""
    _caches.append(functools.lru_cache(_CACHED_SESSIONS)(_open))


_caches: list[Any] = []
_start_cache()
os.register_at_fork(after_in_child=_start_cache)
