"""Moves a model to a newer version of the standard operators."""

import onnx
import onnx.version_converter

from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.functions import key_of
from onnx_segops.graph.graphs import (
    STANDARD_DOMAINS,
    copy_of,
    import_opset,
    model_nodes,
    remove_where,
    walk_graphs,
)
from onnx_segops.graph.inlining import inline_functions
from onnx_segops.passes.analysis.validation import standard_opset


def raise_opset(model: onnx.ModelProto, version: int) -> onnx.ModelProto:
    """Takes only the nodes from onnx's converter, which drops metadata and does not handle functions."""
    current = standard_opset(model)
    if model.functions:
        model = copy_of(model)
        inline_functions(model, set(map(key_of, model.functions)))
    result = copy_of(model)
    remove_where(result.opset_import, lambda opset: opset.domain in STANDARD_DOMAINS)
    import_opset(result, "", version)
    if not any(node.domain in STANDARD_DOMAINS for node in model_nodes(model)):
        return result
    try:
        converted = onnx.version_converter.convert_version(_without_weights(model), version)
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise InvalidModelError(
            f"lowering needs opset {version}, and onnx cannot convert this model from {current}: {error}"
        ) from None
    described = {node.output[0]: node for node in model_nodes(model) if node.output}
    for node in model_nodes(converted):
        if node.output and not node.metadata_props and (original := described.get(node.output[0])):
            node.metadata_props.extend(original.metadata_props)
    for graph in list(walk_graphs(converted.graph))[1:]:
        graph.ClearField("value_info")
    result.graph.ClearField("node")
    result.graph.node.extend(converted.graph.node)
    known = {tensor.name for tensor in model.graph.initializer}
    result.graph.initializer.extend(t for t in converted.graph.initializer if t.name not in known)
    return result


def _without_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    light = copy_of(model)
    graph, inputs = light.graph, {value.name for value in model.graph.input}
    weights = [(t.name, t.data_type, t.dims) for t in graph.initializer if len(t.dims) > 1]
    weights += [(t.values.name, t.values.data_type, t.dims) for t in graph.sparse_initializer]
    graph.input.extend(
        onnx.helper.make_tensor_value_info(*weight) for weight in weights if weight[0] not in inputs
    )
    remove_where(graph.initializer, lambda tensor: len(tensor.dims) > 1)
    graph.ClearField("sparse_initializer")
    return light
