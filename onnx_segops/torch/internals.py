"""All that we use of torch beyond its public interface. Any release may move it, so importing checks it."""

import contextlib
import importlib
import inspect
import operator
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch

TESTED_VERSIONS = ("2.13",)


def _find(module: str, name: str, parameters: tuple[str, ...] | None = None) -> Any:
    try:
        found = operator.attrgetter(name)(importlib.import_module(module))
        if parameters and tuple(inspect.signature(found).parameters) != parameters:
            raise AttributeError(f"it takes {inspect.signature(found)}")
    except (ImportError, AttributeError) as error:
        raise ImportError(
            f"onnx_segops.torch relies on {module}.{name}, which torch {torch.__version__} has changed "
            f"({error}): install torch {' or '.join(TESTED_VERSIONS)}, with which it is tested"
        ) from None
    return found


tree_leaves = _find("torch.utils._pytree", "tree_leaves")
tree_map_only = _find("torch.utils._pytree", "tree_map_only")
ValueRanges = _find("torch.utils._sympy.value_ranges", "ValueRanges")
bound_sympy = _find("torch.utils._sympy.value_ranges", "bound_sympy")

_SHAPES = "torch.fx.experimental.symbolic_shapes"
free_unbacked_symbols = _find(_SHAPES, "free_unbacked_symbols")
_evaluate = _find(
    _SHAPES, "ShapeEnv.evaluate_sym_node", ("self", "sym_node", "size_oblivious", "fallback_value")
)

EMBEDDING_BAG = _find("torch", "ops.aten._embedding_bag.default")
EMBEDDING_BAG_FORWARD_ONLY = _find("torch", "ops.aten._embedding_bag_forward_only.default")
UNSAFE_INDEX_PUT = _find("torch", "ops.aten._unsafe_index_put.default")


def deciding_branches(decide: Callable[[Any, dict[Any, Any]], Any]) -> contextlib.AbstractContextManager[Any]:
    """While tracing, ``decide(condition, ranges)`` settles a branch on sizes, or returns None to leave it.

    The condition is sympy's, and ``ranges`` has the ValueRanges of each size in it.
    """

    def evaluate(env: Any, node: Any, size_oblivious: bool = False, fallback_value: Any = None) -> Any:
        if fallback_value is None and node.pytype is bool:
            ranges = {s: env.var_to_range.get(s, ValueRanges.unknown()) for s in node.expr.free_symbols}
            if (answer := decide(node.expr, ranges)) is not None:
                return answer
        return _evaluate(env, node, size_oblivious, fallback_value)

    return mock.patch(f"{_SHAPES}.ShapeEnv.evaluate_sym_node", evaluate)
