"""Takes a model to onnx-ir and back without losing anything."""

import copy
from pathlib import Path

import onnx
import onnx_ir as ir

from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.graphs import copy_of, remove_where, walk_graphs


def to_ir(proto: onnx.ModelProto, folder: Path | None) -> ir.Model:
    """The model in topological order. It shares its weights with ``proto``, which no edit changes."""
    if any(graph.sparse_initializer for graph in walk_graphs(proto.graph)):
        proto = copy_of(proto)
    for graph in walk_graphs(proto.graph):  # onnx-ir has no sparse tensors: they travel as empty dense ones.
        for sparse in graph.sparse_initializer:
            stand_in = graph.initializer.add(name=sparse.values.name, data_type=onnx.TensorProto.UNDEFINED)
            stand_in.doc_string = sparse.SerializeToString().hex()
    try:
        model = ir.from_proto(proto)
        model.graph.sort()
    except (ValueError, RuntimeError) as error:
        raise InvalidModelError(f"cannot read the model's graph: {_root_cause(error)}") from error
    for inner in model.graph.subgraphs():  # Renaming an initializer writes to its proto.
        for value in inner.initializers.values():
            if isinstance(value.const_value, ir.serde.TensorProtoTensor):
                value.const_value = ir.serde.TensorProtoTensor(copy.deepcopy(value.const_value.raw))
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    if folder is not None:
        ir.external_data.set_base_dir(model.graph, folder)
    return model


def to_proto(model: ir.Model, original: onnx.ModelProto) -> onnx.ModelProto:
    proto = ir.to_proto(model)
    for graph in walk_graphs(proto.graph):
        sparse = {
            t.name: t.doc_string for t in graph.initializer if t.data_type == onnx.TensorProto.UNDEFINED
        }
        for name, text in sparse.items():
            restored = graph.sparse_initializer.add()
            restored.ParseFromString(bytes.fromhex(text))
            restored.values.name = name
        for field in (graph.initializer, graph.value_info):
            remove_where(field, lambda item, names=sparse: item.name in names)  # type: ignore[misc]
    proto.training_info.extend(original.training_info)
    for field in ("input", "output"):  # Exactly as they were declared.
        proto.graph.ClearField(field)  # type: ignore[arg-type]
        getattr(proto.graph, field).extend(getattr(original.graph, field))
    return proto


def _root_cause(error: BaseException) -> BaseException:
    return error if error.__cause__ is None else _root_cause(error.__cause__)
