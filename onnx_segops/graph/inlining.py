"""Inlines local functions.

onnx-ir's inliner takes time by the square of the calls, drops sparse tensors, and picks names that a later
subgraph may use.
"""

import itertools
from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping

import onnx
from onnx import helper

from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.functions import FunctionKey, calls_by_function, check_expansion, key_of, our_callers
from onnx_segops.graph.graphs import (
    STANDARD_DOMAINS,
    Namer,
    copy_of,
    defined_names,
    import_opset,
    remove_where,
    subgraphs,
    walk_nodes,
)
from onnx_segops.graph.versions import UNSTATED
from onnx_segops.schemas import DOMAIN


def inline_users(model: onnx.ModelProto, in_place: bool = False) -> onnx.ModelProto:
    """A model whose ``ai.segops`` nodes all stand in graphs: the same object if they already do.

    In a function a node has neither types nor final attributes. Functions in the domain itself are
    standard-op stand-ins for the operators, and stay. Recursion is refused in any case, as it overflows the
    stack in some releases of onnx and onnxruntime.
    """
    users = our_callers(model)
    if not users:
        return model
    check_expansion(model)
    inlined = model if in_place else copy_of(model)
    try:
        inline_functions(inlined, users)
    except InvalidModelError:
        raise
    except (TypeError, ValueError) as error:  # Such as a version past 32 bits, or a name that is not UTF-8.
        raise InvalidModelError(f"cannot inline the local functions, which are damaged: {error}") from error
    return inlined


def inline_functions(model: onnx.ModelProto, chosen: Collection[FunctionKey]) -> None:
    """Changes the model in place. A chosen function stays only if another one that stays calls it."""
    if not chosen:
        return
    functions = {key_of(function): function for function in model.functions if key_of(function) in chosen}
    kept: set[FunctionKey] = set()
    for key, calls in reversed(calls_by_function(model).items()):
        if key in kept or key not in functions:
            kept.update(calls, [key])
    for function in functions.values():
        _adopt_opsets(model, function)
        defined = {*function.input, *(name for node in function.node for name in node.output)}
        for name in set(function.output) - defined:
            raise _refusal(function, f"nothing produces its output '{name}'")
    _Inliner(functions, Namer(model.graph)).expand(model.graph)
    remove_where(model.functions, lambda function: key_of(function) not in kept)


def _refusal(function: onnx.FunctionProto, why: str) -> InvalidModelError:
    return InvalidModelError(f"cannot inline the local function {function.domain}.{function.name}: {why}")


def _adopt_opsets(model: onnx.ModelProto, function: onnx.FunctionProto) -> None:
    """If the model has another version of a domain, the function's operators must be the same in it."""
    for opset in function.opset_import:
        domain = _plain(opset.domain)
        import_opset(model, domain, opset.version)
        version = next(own.version for own in model.opset_import if _plain(own.domain) == domain)
        if domain == DOMAIN and UNSTATED in (version, opset.version):
            continue
        for node in walk_nodes(function.node) if version != opset.version else ():
            if _plain(node.domain) == domain and _since(node, version) != _since(node, opset.version):
                raise _refusal(
                    function,
                    f"its {node.op_type} is of opset {opset.version}, "
                    f"and differs from that of the model's opset {version}",
                )


def _plain(domain: str) -> str:
    return "" if domain in STANDARD_DOMAINS else domain


def _since(node: onnx.NodeProto, version: int) -> int | None:
    arguments = node.op_type, version, _plain(node.domain)
    return onnx.defs.get_schema(*arguments).since_version if onnx.defs.has(*arguments) else None


class _Inliner:
    def __init__(self, functions: Mapping[FunctionKey, onnx.FunctionProto], namer: Namer) -> None:
        self._functions, self._namer = functions, namer

    def expand(self, graph: onnx.GraphProto) -> None:
        nodes = list(self._expanded(graph.node))
        graph.ClearField("node")
        graph.node.extend(nodes)

    def _expanded(self, nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
        for node in nodes:
            if (function := self._functions.get(key_of(node))) is not None:
                yield from self._expanded(self._body(node, function))
                continue
            for graph in subgraphs(node):
                self.expand(graph)
            yield node

    def _body(self, call: onnx.NodeProto, function: onnx.FunctionProto) -> Iterable[onnx.NodeProto]:
        """The function's nodes, with the call's arguments and with new names for the rest."""
        if len(call.input) > len(function.input) or len(call.output) > len(function.output):
            raise _refusal(function, "a call has more inputs or outputs than it takes")
        body = onnx.GraphProto(node=function.node)
        names, copies = dict(itertools.zip_longest(function.input, call.input, fillvalue="")), []
        for formal, actual in zip(function.output, call.output, strict=False):
            if actual and names.setdefault(formal, actual) != actual:  # An input, or returned twice.
                copies.append(helper.make_node("Identity", [names[formal]], [actual]))
        names |= {name: self._namer(name) for name in sorted(defined_names(body) - names.keys())}
        self._rename(body, ChainMap(names), {a.name: a for a in (*function.attribute_proto, *call.attribute)})
        for node in body.node:
            own = {entry.key for entry in node.metadata_props}
            node.metadata_props.extend(entry for entry in call.metadata_props if entry.key not in own)
        return [*body.node, *copies]

    def _rename(
        self, graph: onnx.GraphProto, names: ChainMap[str, str], attributes: Mapping[str, onnx.AttributeProto]
    ) -> None:
        sparse = [tensor.values for tensor in graph.sparse_initializer]
        for values in (graph.input, graph.output, graph.value_info, graph.initializer, sparse):
            for value in values:
                value.name = names.get(value.name, value.name)
        for node in graph.node:
            node.name = node.name and self._namer(node.name)
            for field in (node.input, node.output):
                field[:] = [names.get(name, name) for name in field]
            for inner in subgraphs(node):
                own = {name: self._namer(name) for name in sorted(defined_names(inner))}
                self._rename(inner, names.new_child(own), attributes)
            remove_where(node.attribute, lambda a: a.ref_attr_name and a.ref_attr_name not in attributes)
            for attribute in [a for a in node.attribute if a.ref_attr_name]:
                name = attribute.name
                attribute.CopyFrom(attributes[attribute.ref_attr_name])
                attribute.name = name
