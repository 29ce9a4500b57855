"""All that we use of torch beyond its public interface. Any release may move it, so importing checks it."""

import contextlib
import importlib
import inspect
import operator
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from unittest import mock

import sympy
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
tree_flatten = _find("torch.utils._pytree", "tree_flatten")
combine_args = _find("torch.export.dynamic_shapes", "_combine_args", ("f", "args", "kwargs"))
map_with_shapes = _find("torch.export.dynamic_shapes", "_tree_map_with_path")
UserError = _find("torch._dynamo.exc", "UserError")
ValueRanges = _find("torch.utils._sympy.value_ranges", "ValueRanges")
bound_sympy = _find("torch.utils._sympy.value_ranges", "bound_sympy")

_SHAPES = "torch.fx.experimental.symbolic_shapes"
free_unbacked_symbols = _find(_SHAPES, "free_unbacked_symbols")
statically_known_true = _find(_SHAPES, "statically_known_true")
_evaluate = _find(
    _SHAPES, "ShapeEnv.evaluate_sym_node", ("self", "sym_node", "size_oblivious", "fallback_value")
)
_SymNode = _find("torch.fx.experimental.sym_node", "SymNode")
_RELATIONS = {
    name: (_find("torch.fx.experimental.sym_node", f"SymNode.{name}"), getattr(sympy, name.title()))
    for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
_FLOATS = sympy.Float, *(_find("torch.utils._sympy.functions", name) for name in ("ToFloat", "IntTrueDiv"))
_HANDLER = "torch._export.non_strict_utils", "_NonStrictTorchFunctionHandler._override"
_override = _find(*_HANDLER, ("self", "func", "args", "kwargs"))
_LAST_PASS = "torch.onnx._internal.exporter._fx_passes", "remove_assertion_nodes"
_last_pass = _find(*_LAST_PASS, ("graph_module",))
_DECOMPOSITIONS = "torch.onnx._internal.exporter._decomp", "create_onnx_friendly_decomposition_table"
_decompositions = _find(*_DECOMPOSITIONS, ("onnx_registered_ops",))
_scoped_library = _find("torch.library", "_scoped_library")
_traced_stack = _find("torch._guards", "TracingContext.extract_stack")

_LIBRARIES = tuple(os.path.dirname(file) + os.sep for file in (torch.__file__, __file__))
# Their branches on a size of 0 or 1 are mostly shortcuts to the same result.
_KNOWN_LIBRARIES = ("torch_geometric", "torch_scatter")
# A question about a size passes through these files on its way from the code that asks it.
_MESSENGERS = {inspect.getfile(torch), inspect.getfile(_SymNode), inspect.getfile(free_unbacked_symbols)}
# Where torch falls back on Dynamo, these take the model's branches for it.
_DYNAMO_BRANCHES = {
    _find("torch._dynamo.variables.tensor", "SymNodeVariable.evaluate_expr").__code__,
    _find("torch._dynamo.symbolic_convert", "InstructionTranslatorBase.POP_JUMP_IF_TRUE").__code__,
}

EMBEDDING_BAG = _find("torch", "ops.aten._embedding_bag.default")
EMBEDDING_BAG_FORWARD_ONLY = _find("torch", "ops.aten._embedding_bag_forward_only.default")
UNSAFE_INDEX_PUT = _find("torch", "ops.aten._unsafe_index_put.default")


class Place(NamedTuple):
    """A line of the model's code."""

    file: str
    line: int | None

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    @property
    def in_known_library(self) -> bool:
        folders = (f for name in _KNOWN_LIBRARIES for f in getattr(sys.modules.get(name), "__path__", ()))
        return any(self.file.startswith(folder + os.sep) for folder in folders)


class Decision(NamedTuple):
    """The trace went on as if ``expression``, sympy's, had the value ``answer``.

    ``place`` is None where one of torch's operators asked.
    """

    env: Any
    expression: Any
    answer: Any
    place: Place | None


@contextlib.contextmanager
def deciding_branches(decide: Callable[[Any, dict[Any, Any]], Any]) -> Iterator[list[Decision]]:
    """While tracing, ``decide(condition, ranges)`` settles a branch on sizes, or returns None to leave it.

    The condition is sympy's, and ``ranges`` has the ValueRanges of each size in it. The list collects every
    decision, whoever took it.
    """
    decisions: list[Decision] = []

    def evaluate(env: Any, node: Any, size_oblivious: bool = False, fallback_value: Any = None) -> Any:
        answer = None
        if fallback_value is None and node.pytype is bool:
            ranges = {s: env.var_to_range.get(s, ValueRanges.unknown()) for s in node.expr.free_symbols}
            answer = decide(node.expr, ranges)
        written = node._expr
        if compared := getattr(node, "compared", None):
            written = compared[0](*compared[1:], evaluate=False)
        place = _asking_place() if written.free_symbols else None
        if answer is None and place and node.pytype is bool and node.expr.has(*_FLOATS):
            answer = node.hint  # torch fails on a guard with a float in it, so it hears nothing of this one.
        if answer is None:
            answer = _evaluate(env, node, size_oblivious, fallback_value)
        if written.free_symbols:
            decisions.append(Decision(env, written, answer, place))
        return answer

    with (
        mock.patch(f"{_SHAPES}.ShapeEnv.evaluate_sym_node", evaluate),
        mock.patch.multiple(_SymNode, **{name: _remembering(*pair) for name, pair in _RELATIONS.items()}),
    ):
        yield decisions


def _remembering(compare: Any, relation: Any) -> Any:
    """torch takes sizes to be positive, so ``n == 0`` is plain False before any branch looks at it."""

    def method(left: Any, right: Any) -> Any:
        result = compare(left, right)
        if isinstance(result, _SymNode) and isinstance(right, _SymNode) and left.pytype is not bool:
            result.compared = relation, left._expr, right._expr
        return result

    return method


def _asking_place() -> Place | None:
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    frame = next(f for f in frames if f.f_code.co_filename not in (__file__, *_MESSENGERS))
    if frame.f_code in _DYNAMO_BRANCHES:
        return _place(stack[-1]) if (stack := _traced_stack()) else None
    if "__name__" not in frame.f_globals:  # Code that torch has generated.
        return None
    return _place(traceback.FrameSummary(frame.f_code.co_filename, frame.f_lineno, ""))


def _place(frame: Any) -> Place | None:
    if not isinstance(frame, traceback.FrameSummary) or frame.filename.startswith(_LIBRARIES):
        return None
    return Place(frame.filename, frame.lineno)


def earlier_decisions(env: Any) -> list[Decision]:
    """What torch has kept of a trace that we did not watch."""
    return [Decision(env, guard.expr, True, _place(guard.sloc.framework_loc)) for guard in env.guards]


def symbolic(size: torch.SymInt) -> tuple[Any, Any, Any]:
    """A size's ShapeEnv, its own symbol, and what the trace has found that to equal."""
    return size.node.shape_env, size.node._expr, size.node.expr


def before_translation(edit: Callable[[Any], None]) -> contextlib.AbstractContextManager[Any]:
    """``edit`` is given the GraphModule that the exporter is about to translate."""

    def last_pass(module: Any) -> Any:
        edit(module := _last_pass(module))
        return module

    return mock.patch(".".join(_LAST_PASS), last_pass)


def replacing_functions(table: dict[Any, Callable[..., Any]]) -> contextlib.AbstractContextManager[Any]:
    """While tracing, a call to a key of ``table`` goes to its value, which is given the key first."""

    def override(handler: Any, function: Any, args: Any, kwargs: Any) -> Any:
        if function in table:
            return table[function], (function, *args), kwargs
        return _override(handler, function, args, kwargs)

    return mock.patch(".".join(_HANDLER), override)


def decomposing(table: dict[Any, Callable[..., Any]]) -> contextlib.AbstractContextManager[Any]:
    """The exporter decomposes these operators so, even if it has a translation or a decomposition."""
    return mock.patch(".".join(_DECOMPOSITIONS), lambda translated: _decompositions(translated) | table)


@contextlib.contextmanager
def faking(table: dict[Any, Callable[..., Any]]) -> Iterator[None]:
    """Gives each operator a fake kernel, for the time being."""
    with contextlib.ExitStack() as stack:
        for overload, kernel in table.items():
            library = stack.enter_context(_scoped_library(overload.namespace, "FRAGMENT"))
            torch.library.register_fake(overload, kernel, lib=library, allow_override=True)
        yield
