"""Local functions: which call which."""

import graphlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

import onnx

from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.graphs import walk_nodes
from onnx_segops.schemas.signature import DOMAIN

FunctionKey = tuple[str, str, str]
_DEEPEST_CALL = 100
_MOST_INLINED = 2_000_000


def key_of(item: onnx.FunctionProto | onnx.NodeProto) -> FunctionKey:
    return item.domain, item.op_type if isinstance(item, onnx.NodeProto) else item.name, item.overload


def local_functions(model: onnx.ModelProto) -> set[FunctionKey]:
    """All but the stand-ins for our operators."""
    return {key_of(function) for function in model.functions if function.domain != DOMAIN}


def calls_in(nodes: Iterable[onnx.NodeProto]) -> Counter[FunctionKey]:
    """How often the nodes and their subgraphs use each operator or function."""
    return Counter(map(key_of, walk_nodes(nodes)))


def calls_by_function(model: onnx.ModelProto) -> dict[FunctionKey, Counter[FunctionKey]]:
    """Callees come before their callers. Refuses recursion."""
    calls = {key_of(function): calls_in(function.node) for function in model.functions}
    callees = {key: [callee for callee in called if callee in calls] for key, called in calls.items()}
    try:
        return {key: calls[key] for key in graphlib.TopologicalSorter(callees).static_order()}
    except graphlib.CycleError as error:
        domain, name, _ = error.args[1][0]
        raise InvalidModelError(f"the local function {domain}.{name} calls itself") from None


def functions_using(model: onnx.ModelProto, wanted: Callable[[FunctionKey], bool]) -> frozenset[FunctionKey]:
    """Those that use a wanted operator, at any remove. The stand-ins for our operators do not count."""
    found: set[FunctionKey] = set()
    for key, calls in calls_by_function(model).items():
        if key[0] != DOMAIN and any(callee in found or wanted(callee) for callee in calls):
            found.add(key)
    return frozenset(found)


def our_callers(model: onnx.ModelProto) -> frozenset[FunctionKey]:
    """The local functions that hold an ``ai.segops`` node, at any remove."""
    return functions_using(model, lambda key: key[0] == DOMAIN)


def check_expansion(model: onnx.ModelProto) -> None:
    """A few functions that each call the next twice stand for any number of nodes."""
    sizes: dict[FunctionKey, int] = {}
    depths: dict[FunctionKey, int] = {}

    def size(calls: Mapping[FunctionKey, int]) -> int:
        return sum(count * sizes.get(callee, 1) for callee, count in calls.items())

    for key, calls in calls_by_function(model).items():
        sizes[key] = 1 + size(calls)
        depths[key] = 1 + max((depths.get(callee, 0) for callee in calls), default=0)
        if depths[key] > _DEEPEST_CALL:
            raise InvalidModelError(f"the local functions call each other more than {_DEEPEST_CALL} deep")
    if sizes and (total := max(size(calls_in(model.graph.node)), *sizes.values())) > _MOST_INLINED:
        raise InvalidModelError(
            f"the local functions expand to {total:,} nodes; the limit is {_MOST_INLINED:,}"
        )
