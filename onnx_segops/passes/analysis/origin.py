"""Tells which converter wrote a model, and reads the traces that it left on a node."""

import enum
import re
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from onnx_segops.graph.graphs import model_nodes, standard_opset

_TORCH_METADATA = "pkg.torch.onnx."
_PADDLE_NAME = re.compile(r"p2o\.|(helper\.[a-z]+|auto\.cast)\.\d+$|fetch_name_\d+$")


class Converter(enum.Flag):
    LEGACY = enum.auto()  # torch.onnx.export(dynamo=False), which records one run.
    DYNAMO = enum.auto()
    TF2ONNX = enum.auto()
    PADDLE2ONNX = enum.auto()
    OTHER = enum.auto()
    TORCH = LEGACY | DYNAMO
    ANY = TORCH | TF2ONNX | PADDLE2ONNX | OTHER


@dataclass(frozen=True)
class Origin:
    """``opset`` is that of the file, whatever it is raised to afterwards."""

    converter: Converter
    opset: int


def origin_of(model: onnx.ModelProto) -> Origin:
    return Origin(_converter(model), standard_opset(model))


def _converter(model: onnx.ModelProto) -> Converter:
    nodes = list(model_nodes(model))
    if any(entry.key.startswith(_TORCH_METADATA) for node in nodes for entry in node.metadata_props):
        return Converter.DYNAMO
    if model.producer_name == "pytorch":
        # The legacy exporter names a node by the path of its module, and writes older IR versions.
        is_legacy = model.ir_version < 10 or any(node.name.startswith("/") for node in nodes)
        return Converter.LEGACY if is_legacy else Converter.DYNAMO
    if model.producer_name == "tf2onnx":
        return Converter.TF2ONNX
    # paddle2onnx leaves the producer's name empty.
    names = (name for node in nodes for name in (*node.input, *node.output))
    is_paddle = model.graph.name.startswith("PaddlePaddle") or any(map(_PADDLE_NAME.match, names))
    return Converter.PADDLE2ONNX if is_paddle else Converter.OTHER


def torch_trace(node: ir.Node, key: str) -> str:
    """What the dynamo exporter noted of the node's ``fx_node``, ``class_hierarchy`` or ``stack_trace``."""
    return node.metadata_props.get(_TORCH_METADATA + key, "")
