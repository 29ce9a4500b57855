"""Asks onnxruntime for the types that onnx cannot infer, such as those after its own contrib ops."""

import onnx
import onnxruntime as ort
from onnx import helper

from onnx_segops.runtime.backends.interface import CPU_PROVIDER
from onnx_segops.runtime.feeds import ELEMENT_TYPES_BY_STRING
from onnx_segops.runtime.library import get_library_path
from onnx_segops.runtime.options import EXTERNAL_DATA_ENTRY


def declare_types(model: onnx.ModelProto, data_folder: str | None) -> None:
    """Adds the element types of the main graph's tensors to its value_info, as far as they can be had."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if data_folder is not None:
        options.add_session_config_entry(EXTERNAL_DATA_ENTRY, data_folder)
    try:
        options.register_custom_ops_library(get_library_path())
        session = ort.InferenceSession(_with_every_output(model), options, [CPU_PROVIDER], enable_fallback=0)
    except Exception:  # The caller reports the types that are still missing.
        return
    typed = {value.name for value in (*model.graph.value_info, *model.graph.output) if value.HasField("type")}
    model.graph.value_info.extend(
        helper.make_tensor_value_info(output.name, ELEMENT_TYPES_BY_STRING[output.type], None)
        for output in session.get_outputs()
        if output.type in ELEMENT_TYPES_BY_STRING and output.name not in typed
    )


def _with_every_output(model: onnx.ModelProto) -> bytes:
    """The outputs are swapped in place and back, since a copy of the model would hold its weights."""
    graph, declared = model.graph, list(model.graph.output)
    try:
        graph.ClearField("output")
        graph.output.extend(onnx.ValueInfoProto(name=n) for node in graph.node for n in node.output if n)
        return model.SerializeToString()
    finally:
        graph.ClearField("output")
        graph.output.extend(declared)
