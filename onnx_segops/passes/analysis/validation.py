"""Refuses a model whose structure is broken, with the cause.

This asks less than onnx's checker. Unsorted nodes, untyped outputs and unknown operators pass, since
onnxruntime runs them.
"""

import contextlib
import functools
import graphlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import onnx
from google.protobuf.message import Message
from onnx.defs import OpSchema

from onnx_segops.errors import InvalidInputError, InvalidModelError
from onnx_segops.graph.external import check_external_data
from onnx_segops.graph.files import ModelSource, path_of, read_model
from onnx_segops.graph.functions import check_expansion
from onnx_segops.graph.graphs import (
    ANY_NODE,
    STANDARD_DOMAINS,
    model_nodes,
    model_tensors,
    node_label,
    standard_opset,
    subgraphs,
)
from onnx_segops.schemas.checker import check_model

_SINGLE = OpSchema.FormalParameterOption.Single
_label = functools.partial(node_label, form=ANY_NODE)


@contextlib.contextmanager
def validated(source: ModelSource) -> Iterator[onnx.ModelProto]:
    """The model, as from ``read_model``. If the block trips over a subtler fault, that is named too."""
    model = None
    try:
        model = read_model(source)
        _validate(model)
        check_external_data(model, path_of(source))
        yield model
    except (InvalidInputError, OSError, MemoryError):
        raise
    except RecursionError:
        raise InvalidModelError("the model's subgraphs are nested too deeply") from None
    except Exception:
        if model is not None:
            _check_text(model)
            check_model(source)
        raise


def _validate(model: onnx.ModelProto) -> None:
    for opset in model.opset_import:
        if not 0 <= opset.version < 2**31:
            raise InvalidModelError(f"the model imports version {opset.version} of '{opset.domain}'")
    for tensor in model_tensors(model):
        if not tensor.data_type or min(tensor.dims, default=0) < 0:
            raise InvalidModelError(f"tensor '{tensor.name}' has no type, or a negative dimension")
    check_expansion(model)
    version = standard_opset(model)
    for node in model_nodes(model):
        if node.domain in STANDARD_DOMAINS and (schema := _schema(node.op_type, version)) is not None:
            _check_arguments(node, schema)
    unresolved = _graph_reads(model.graph)
    for function in model.functions:
        unresolved |= _outer_reads(function.node, function.input, function.output)
    for name, reader in unresolved.items():
        raise InvalidModelError(f"{reader} needs '{name}', which is no input, initializer or node's output")


@functools.lru_cache(1024)
def _schema(op_type: str, version: int) -> OpSchema | None:
    return onnx.defs.get_schema(op_type, version) if onnx.defs.has(op_type, version) else None


def _check_arguments(node: onnx.NodeProto, schema: OpSchema) -> None:
    for what, names, formal, least, most in (
        ("input", node.input, schema.inputs, schema.min_input, schema.max_input),
        ("output", node.output, schema.outputs, schema.min_output, schema.max_output),
    ):
        if not least <= len(names) <= most:
            expected = f"at least {least}" if len(names) < least else f"at most {most}"
            raise InvalidModelError(f"{_label(node)}: has {len(names)} {what}s, expected {expected}")
        for name, parameter in zip(names, formal, strict=False):
            if not name and parameter.option == _SINGLE:
                raise InvalidModelError(f"{_label(node)}: {what} {parameter.name} is missing")
    given = {attribute.name: attribute.type for attribute in node.attribute}
    for name, spec in schema.attributes.items():
        wanted: Any = spec.type
        if spec.required and name not in given:
            raise InvalidModelError(f"{_label(node)}: attribute {name} is missing")
        if name in given and given[name] != int(wanted):
            found = onnx.AttributeProto.AttributeType.Name(given[name])
            raise InvalidModelError(
                f"{_label(node)}: attribute {name} has type {found}, expected {wanted.name}"
            )


def _graph_reads(graph: onnx.GraphProto) -> dict[str, str]:
    given = [item.name for item in (*graph.input, *graph.initializer)]
    given += [sparse.values.name for sparse in graph.sparse_initializer]
    return _outer_reads(graph.node, given, [value.name for value in graph.output])


def _outer_reads(
    nodes: Sequence[onnx.NodeProto], given: Iterable[str], results: Iterable[str]
) -> dict[str, str]:
    """The names that a graph reads but does not define, each with a reader."""
    producers = dict.fromkeys(given, -1)
    for position, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in producers:
                raise InvalidModelError(f"{_label(node)}: its output '{name}' is already defined")
            producers[name] = position
    outer = {name: "the graph's output" for name in results if name not in producers}
    needs: dict[int, list[int]] = {}
    for position, node in enumerate(nodes):
        reads = dict.fromkeys(filter(None, node.input), _label(node))
        for graph in subgraphs(node):
            reads |= _graph_reads(graph)
        needs[position] = [producers[name] for name in reads if name in producers]
        outer |= {name: reader for name, reader in reads.items() if name not in producers}
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        raise InvalidModelError(f"{_label(nodes[error.args[1][0]])}: is part of a cycle") from None
    return outer


def _check_text(message: Message) -> None:
    """protobuf gives bytes for a string that is not UTF-8."""
    for field, content in message.ListFields():
        if field.type not in (field.TYPE_STRING, field.TYPE_MESSAGE):
            continue
        for item in [content] if isinstance(content, str | bytes | Message) else content:
            if isinstance(item, bytes):
                raise InvalidModelError(f"the model is damaged: {field.full_name} {item[:40]!r} is not UTF-8")
            if isinstance(item, Message):
                _check_text(item)
