"""Moves a model to opset 18 of the standard operators, with the meaning that onnxruntime gives it.

onnx's converter is not used: depending on its release, it changes what Resize, Hardmax and others compute.
From opset 7 to 18, the operators that are not named here only gained types, or options that default to the
old behaviour.
"""

from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper

from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.authoring import OPSET
from onnx_segops.graph.builder import Builder
from onnx_segops.graph.functions import key_of
from onnx_segops.graph.graphs import (
    STANDARD_DOMAINS,
    Namer,
    import_opset,
    node_label,
    remove_where,
    standard_opset,
    use_counts,
    walk_graphs,
)
from onnx_segops.graph.inlining import inline_functions

_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
# The opset in which these attributes became the next inputs.
_BECAME_INPUTS = {
    **{f"Reduce{name}": (18, ["axes"]) for name in _REDUCTIONS},
    **dict.fromkeys(("ReduceSum", "Squeeze", "Unsqueeze"), (13, ["axes"])),
    "Clip": (11, ["min", "max"]),
    "Dropout": (12, ["ratio"]),
    "Pad": (11, ["pads", "value"]),
    "Slice": (10, ["starts", "ends", "axes"]),
    "Split": (13, ["split"]),
    "TopK": (10, ["k"]),
    "Upsample": (9, ["scales"]),
}
_LARGEST = float(np.finfo(np.float32).max)


def raise_opset(model: onnx.ModelProto) -> None:
    """Changes the model in place, and inlines its local functions. Refuses what has no equal in opset 18."""
    version = standard_opset(model)
    inline_functions(model, set(map(key_of, model.functions)))
    remove_where(model.opset_import, lambda opset: opset.domain in STANDARD_DOMAINS)
    import_opset(model, "", OPSET)
    namer, graphs = Namer(model.graph), list(walk_graphs(model.graph))
    used = {*use_counts(model.graph), *(value.name for value in model.graph.output)}
    for graph in reversed(graphs):  # Inner graphs first: their owners get copied.
        nodes = [new for node in graph.node for new in _converted(node, version, used, namer)]
        graph.ClearField("node")
        graph.node.extend(nodes)


def _converted(node: onnx.NodeProto, version: int, used: set[str], namer: Namer) -> list[onnx.NodeProto]:
    if node.domain not in STANDARD_DOMAINS:
        return [node]
    attrs = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    if why := _obstacle(node, version, attrs, used):
        raise InvalidModelError(
            f"this takes opset {OPSET}, and {node_label(node)} cannot be converted from {version}: {why}. "
            f"Export the model at opset {OPSET} or later"
        )
    op = Builder(lambda op_type: namer(f"{node.output[0]}/{op_type}"))
    _write(op, node, version, [ir.Value(name=name) if name else None for name in node.input], attrs)
    if not op.nodes:
        return [node]
    *steps, last = map(ir.serde.serialize_node, op.nodes)
    last.name, last.doc_string, last.output[:] = node.name, node.doc_string, node.output[: len(last.output)]
    last.metadata_props.extend(node.metadata_props)
    return [*steps, last]


def _obstacle(node: onnx.NodeProto, version: int, attrs: dict[str, Any], used: set[str]) -> str | None:
    kind = node.op_type
    if version < 7 or (kind == "Scan" and version < 9):
        return "its opset is too old"
    # onnxruntime had LayerNormalization, with the same meaning, before ONNX did.
    if not onnx.defs.has(kind, version) and kind != "LayerNormalization":
        return "ONNX does not define it there"
    if (
        kind == "BatchNormalization"
        and version < 14
        and (not attrs.get("spatial", 1) or any(node.output[1:]))
    ):
        return "it trains, or has statistics for each element"
    if kind == "Dropout" and version < 12 and not used.isdisjoint(filter(None, node.output[1:])):
        return "its mask is used"
    if attrs.get("coordinate_transformation_mode") == b"tf_half_pixel_for_nn":
        return "tf_half_pixel_for_nn is gone"
    return None


def _write(op: Builder, node: onnx.NodeProto, version: int, inputs: list[Any], attrs: dict[str, Any]) -> None:
    """Writes nothing if the node can stay."""
    kind, count, before = node.op_type, len(node.output), (list(inputs), dict(attrs))
    if kind == "Clip" and version < 11:  # Its bounds defaulted to finite ones.
        attrs = {"min": -_LARGEST, "max": _LARGEST} | attrs
    since, names = _BECAME_INPUTS.get(kind, (0, []))
    for name in names if version < since else ():
        value = attrs.pop(name, None)
        if name in ("min", "max", "value") and value is not None:
            value = op.CastLike(np.float32(value), inputs[0])
        elif name in ("ratio", "scales") and value is not None:
            value = np.float32(value)
        inputs.append([value] if name == "k" else value)

    if kind in ("Softmax", "LogSoftmax", "Hardmax") and version < 13:  # Over all axes from this one on.
        rows = op.call(kind, op.Flatten(inputs[0], axis=attrs.get("axis", 1)))
        op.Reshape(rows, op.Shape(inputs[0]), allowzero=1)
    elif kind == "Upsample" or (kind == "Resize" and version < 11):
        _resize(op, inputs[0], inputs[1], attrs.get("mode", b"nearest").decode(), may_shrink=kind == "Resize")
    elif kind == "Scatter":
        op.ScatterElements(*inputs, **attrs)
    else:
        if kind == "Split" and not any(inputs[1:]):
            inputs[1:], attrs["num_outputs"] = [], count
        elif kind == "RoiAlign" and version < 16:
            attrs["coordinate_transformation_mode"] = "output_half_pixel"
        elif kind == "Resize" and any(inputs[3:]):  # Beside sizes, scales had to be an empty tensor.
            inputs[2] = None
        elif kind == "BatchNormalization" and version < 14:
            attrs.pop("spatial", None)
        if (len(inputs), attrs) != (len(before[0]), before[1]) or inputs[2:3] != before[0][2:3]:
            texts = {name: v.decode() if isinstance(v, bytes) else v for name, v in attrs.items()}
            op.several(kind, 1 if kind == "Dropout" else count, *inputs, **texts)


def _resize(op: Builder, x: ir.Value, scales: Any, mode: str, may_shrink: bool) -> None:
    """Before opset 11, ``nearest`` rounds up along the axes that shrink, and down along the others."""
    options = {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    if mode == "nearest" and may_shrink:
        # A Resize that keeps every size only copies. So the first one also doubles the axes that shrink.
        shrinks = op.Less(scales, np.float32(1))
        grown = op.Resize(x, None, op.Where(shrinks, np.float32(2), scales), nearest_mode="floor", **options)
        steps = op.Where(shrinks, 2, 1)
        grown = op.Slice(grown, op.Mul(steps, 0), op.Shape(grown), None, steps)
        op.Resize(grown, None, op.Min(scales, np.float32(1)), nearest_mode="ceil", **options)
    else:
        op.Resize(x, None, scales, nearest_mode="floor", **options)
