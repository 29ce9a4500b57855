"""All that we use of torch beyond its public interface. Any release may move it, so importing checks it."""

import contextlib
import contextvars
import copy
import functools
import importlib
import inspect
import itertools
import linecache
import logging
import math
import operator
import os
import sys
import sysconfig
import traceback
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol
from unittest import mock

import onnx_ir
import onnxscript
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
tree_leaves_with_path = _find("torch.utils._pytree", "tree_leaves_with_path")
keystr = _find("torch.utils._pytree", "keystr")
tree_flatten = _find("torch.utils._pytree", "tree_flatten")
_register_node = _find("torch.utils._pytree", "register_pytree_node")
_MappingKey, _NODES = (_find("torch.utils._pytree", name) for name in ("MappingKey", "SUPPORTED_NODES"))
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
DataDependent = _find(_SHAPES, "GuardOnDataDependentSymNode")
_set_replacement = _find(_SHAPES, "ShapeEnv._set_replacement", ("self", "a", "tgt", "msg"))
_defer = _find(_SHAPES, "ShapeEnv.guard_or_defer_runtime_assert")
_wrap_node = _find("torch.fx.experimental.sym_node", "wrap_node")
_proxy_mode = _find("torch.fx.experimental.proxy_tensor", "get_proxy_mode")
is_fake = _find("torch._subclasses.fake_tensor", "is_fake")
_FROM_TENSOR = "torch._subclasses.fake_tensor", "FakeTensorMode.from_tensor"
_from_tensor = _find(*_FROM_TENSOR)
_CALL = "torch._export.non_strict_utils", "_NonStrictTorchFunctionHandler.__torch_function__"
_call = _find(*_CALL, ("self", "func", "types", "args", "kwargs"))
_CAPTURE = "torch.onnx._internal.exporter._capture_strategies", "TorchExportNonStrictStrategy._capture"
_capture = _find(*_CAPTURE, ("self", "model", "args", "kwargs", "dynamic_shapes"))
_TRANSLATE = "torch.onnx._internal.exporter._core", "_exported_program_to_onnx_program"
_find(*_TRANSLATE, ("exported_program", "registry", "lower"))
_REGISTRY = "torch.onnx._internal.exporter._registration", "ONNXRegistry.from_torchlib"
_standard_registry = functools.cache(_find(*_REGISTRY, ("opset_version",)))
_FRAMES = "torch.fx.proxy", "TracerBase._filter_traceback_frames"
_find(*_FRAMES, ("self", "user_stack_summary"))
_interpret = _find("torch.utils._sympy.interp", "sympy_interp")
_PYTHON = _find("torch.utils._sympy.reference", "PythonReferenceAnalysis")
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
_MATCHER_MATH = "onnxscript.rewriter._matcher", "math"
_find(*_MATCHER_MATH)
REBIND = f"{_SHAPES}:rebind_unbacked"
_find(*REBIND.partition(":")[::2], ("shape_env", "n", "result"))
_key_get = _find("torch.utils._pytree", "key_get")
_scoped_library = _find("torch.library", "_scoped_library")
_traced_stack = _find("torch._guards", "TracingContext.extract_stack")

_LIBRARIES = tuple(
    os.path.dirname(inspect.getfile(part)) + os.sep for part in (torch, _find, sympy, onnxscript, onnx_ir)
)
# Their branches on a size of 0 or 1 are mostly shortcuts to the same result.
_KNOWN_LIBRARIES = KNOWN_LIBRARIES = ("torch_geometric", "torch_scatter")
_INSTALLED = tuple(sysconfig.get_path(name) + os.sep for name in ("purelib", "platlib"))
_NOT_MODELS = (os.path.dirname(os.__file__) + os.sep, "<frozen", "<eval_with_key>")
_TRACERS = tuple(os.path.join(_LIBRARIES[0], name, "") for name in ("fx", "export", "_export"))
_EXPORTER = os.path.join(_LIBRARIES[1], "exporter.py")
_IS_TEST = contextvars.ContextVar("as the model's if would", default=False)
_ON_BEHALF = contextvars.ContextVar("the model asks", default=False)
# A question about a size passes through these files on its way from the code that asks it.
_RECORDER = _find("torch.fx.experimental.recording", "record_shapeenv_event")
_MESSENGERS = set(map(inspect.getfile, (torch, _SymNode, free_unbacked_symbols, _RECORDER)))
# Where torch falls back on Dynamo, these take the model's branches for it.
_DYNAMO_BRANCHES = {
    _find("torch._dynamo.variables.tensor", "SymNodeVariable.evaluate_expr").__code__,
    _find("torch._dynamo.symbolic_convert", "InstructionTranslatorBase.POP_JUMP_IF_TRUE").__code__,
}

while_loop = _find("torch", "ops.higher_order.while_loop")
EMBEDDING_BAG = _find("torch", "ops.aten._embedding_bag.default")
EMBEDDING_BAG_FORWARD_ONLY = _find("torch", "ops.aten._embedding_bag_forward_only.default")
UNSAFE_INDEX_PUT = _find("torch", "ops.aten._unsafe_index_put.default")


class Place(NamedTuple):
    """A line of the model's code."""

    file: str
    line: int | None
    function: str = ""  # As "module:qualified.name".

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.line or 0).strip()

    @property
    def is_installed(self) -> bool:
        return self.file.startswith(_INSTALLED)

    @property
    def is_of_model(self) -> bool:
        return not self.file.startswith(_LIBRARIES) and (
            self.is_installed or not self.file.startswith(_NOT_MODELS)
        )

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    @property
    def in_known_library(self) -> bool:
        folders = (f for name in _KNOWN_LIBRARIES for f in getattr(sys.modules.get(name), "__path__", ()))
        return any(self.file.startswith(folder + os.sep) for folder in folders)


class Decision(NamedTuple):
    """The trace went on as if ``expression``, sympy's, had the value ``answer``.

    ``place`` is None where one of torch's operators asked. If that wanted a number, ``caller`` has called it.
    """

    env: Any
    expression: Any
    answer: Any
    place: Place | None
    caller: Place | None = None


class Decider(Protocol):
    """Conditions are sympy's, and ``ranges`` has the ValueRanges of each size in one."""

    def on_condition(self, condition: Any, ranges: dict[Any, Any]) -> Any:
        """Settles a branch before torch sees it, or returns None."""

    def on_number(self, frame: types.FrameType) -> None:
        """The model's code is about to make a symbolic number a plain one."""

    def on_size(self, condition: Any, answer: bool, place: Place) -> bool | None:
        """Takes a side of the model's branch on its inputs' sizes, or leaves it to be checked."""

    def on_data(self, value: Any, ranges: dict[Any, Any], place: Place | None) -> Any:
        """Settles a SymBool or a number that torch cannot, or returns None."""

    def is_kept(self, symbol: Any) -> bool:
        """Whether the symbol stays, even if torch finds it to equal something else."""


@contextlib.contextmanager
def deciding_branches(decider: Decider) -> Iterator[list[Decision]]:
    """The list collects every decision on sizes, whoever took it."""
    decisions: list[Decision] = []

    def evaluate(env: Any, node: Any, size_oblivious: bool = False, fallback_value: Any = None) -> Any:
        answer = None
        ranges = {s: env.var_to_range.get(s, ValueRanges.unknown()) for s in node.expr.free_symbols}
        if fallback_value is None and node.pytype is bool:
            answer = decider.on_condition(node.expr, dict(ranges))
        written = node._expr
        if compared := getattr(node, "compared", None):
            written = compared[0](*compared[1:], evaluate=False)
        frame = _asking_frame() if written.free_symbols else None
        place = _asking_place(frame) if frame else None
        if frame and place and ranges and node.pytype is not bool:
            decider.on_number(frame)
        if answer is None and place and node.pytype is bool and node.expr.has(*_FLOATS):
            answer = node.hint  # torch fails on a guard with a float in it, so it hears nothing of this one.
        if answer is None:
            try:
                answer = _evaluate(env, node, size_oblivious, fallback_value)
            except DataDependent:
                if (answer := decider.on_data(_wrap_node(node), ranges, place)) is None:
                    raise
                return answer
        is_own = frame and (_IS_TEST.get() or not _ON_BEHALF.get()) and frame.f_code not in _DYNAMO_BRANCHES
        is_own = is_own and node.pytype is bool and not free_unbacked_symbols(written)
        if is_own and place and (side := decider.on_size(written, bool(answer), place)) is not None:
            return side
        if written.free_symbols:
            caller = model_place() if place is None and node.pytype is not bool else None
            decisions.append(Decision(env, written, answer, place, caller))
        return answer

    def set_replacement(env: Any, a: Any, tgt: Any, msg: str) -> None:
        if not decider.is_kept(a):
            _set_replacement(env, a, tgt, msg)

    def defer(env: Any, claim: Any, *args: Any, **kwargs: Any) -> Any:
        """``logsumexp`` claims that a size from data is not 0, though it may be. torch would believe it."""
        if isinstance(claim, sympy.Ne | sympy.Gt) and claim.rhs == 0 and free_unbacked_symbols(claim):
            frame = _asking_frame()
            if not (frame and _asking_place(frame)):
                return True
        return _defer(env, claim, *args, **kwargs)

    with (
        mock.patch(f"{_SHAPES}.ShapeEnv.guard_or_defer_runtime_assert", defer),
        mock.patch(f"{_SHAPES}.ShapeEnv.evaluate_sym_node", evaluate),
        mock.patch(f"{_SHAPES}.ShapeEnv._set_replacement", set_replacement),
        mock.patch.multiple(_SymNode, **{name: _remembering(*pair) for name, pair in _RELATIONS.items()}),
    ):
        yield decisions


@contextlib.contextmanager
def asked_by_the_model() -> Iterator[None]:
    """Questions about sizes count as branches of the model's code that has called us."""
    token = _ON_BEHALF.set(True)
    try:
        yield
    finally:
        _ON_BEHALF.reset(token)


def truth(condition: Any) -> bool:
    """As an ``if`` in the model's code would find it."""
    token = _IS_TEST.set(True)
    try:
        with asked_by_the_model():
            return bool(condition)
    finally:
        _IS_TEST.reset(token)


def _remembering(compare: Any, relation: Any) -> Any:
    """torch takes sizes to be positive, so ``n == 0`` is plain False before any branch looks at it."""

    def method(left: Any, right: Any) -> Any:
        result = compare(left, right)
        if isinstance(result, _SymNode) and isinstance(right, _SymNode) and left.pytype is not bool:
            result.compared = relation, left._expr, right._expr
        return result

    return method


def _asking_frame() -> types.FrameType | None:
    if _ON_BEHALF.get():
        return model_frame()
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    return next(f for f in frames if f.f_code.co_filename not in (__file__, *_MESSENGERS))


def _asking_place(frame: types.FrameType) -> Place | None:
    if frame.f_code in _DYNAMO_BRANCHES:
        return _place(stack[-1]) if (stack := _traced_stack()) else None
    return place_of(frame, frame.f_lineno)


def place_of(frame: types.FrameType, line: int | None) -> Place | None:
    """None in torch, in code that it has generated, and in ours."""
    module = frame.f_globals.get("__name__")
    place = Place(frame.f_code.co_filename, line, f"{module}:{frame.f_code.co_qualname}")
    return place if module and place.is_of_model else None


def model_frame() -> types.FrameType | None:
    """The innermost of the model's code. What has called ``export`` is not part of that."""
    frames = traceback.walk_stack(inspect.currentframe())
    within = itertools.takewhile(lambda entry: entry[0].f_code.co_filename != _EXPORTER, frames)
    return next((frame for frame, line in within if place_of(frame, line)), None)


def model_place() -> Place | None:
    return place_of(frame, frame.f_lineno) if (frame := model_frame()) else None


def definition_of(module: Any) -> Place | None:
    """The first line of its ``forward``."""
    code = getattr(inspect.unwrap(getattr(module, "forward", None)), "__code__", None)  # type: ignore[arg-type]
    return place if code and (place := Place(code.co_filename, code.co_firstlineno)).is_of_model else None


def _place(frame: Any) -> Place | None:
    if not isinstance(frame, traceback.FrameSummary) or frame.filename.startswith(_LIBRARIES):
        return None
    return Place(frame.filename, frame.lineno)


def earlier_decisions(env: Any) -> list[Decision]:
    """What torch has kept of a trace that we did not watch."""
    return [Decision(env, guard.expr, True, _place(guard.sloc.framework_loc)) for guard in env.guards]


def is_dynamic(size: torch.SymInt) -> bool:
    return not size.node.shape_env.bound_sympy(size.node.expr).is_singleton()


def symbolic(size: Any) -> tuple[Any, Any, Any]:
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


def capturing(context: Callable[[], Any]) -> contextlib.AbstractContextManager[Any]:
    """``context()`` is entered around torch's first way of tracing, which runs the model's Python code."""

    def capture(*args: Any, **kwargs: Any) -> Any:
        with context():
            return _capture(*args, **kwargs)

    return mock.patch(".".join(_CAPTURE), capture)


def after_each_function(
    finish: Callable[[], None], prepare: Callable[[Any], Any]
) -> contextlib.AbstractContextManager[Any]:
    """While tracing, each torch function has its arguments mapped by ``prepare``, and ``finish`` follows."""

    def call(handler: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = {name: prepare(value) for name, value in (kwargs or {}).items()}
        result = _call(handler, func, types, tuple(map(prepare, args)), kwargs)
        finish()
        return result

    return mock.patch(".".join(_CALL), call)


def after_translation(edit: Callable[[Any], None]) -> contextlib.AbstractContextManager[Any]:
    """``edit`` is given the model before it is optimized. A node's ``meta["node"]`` is torch's."""
    translate = _find(*_TRANSLATE)

    def edited(*args: Any, **kwargs: Any) -> Any:
        edit((program := translate(*args, **kwargs)).model)
        return program

    return mock.patch(".".join(_TRANSLATE), edited)


def noting_fakes(pairs: list[Any]) -> contextlib.AbstractContextManager[Any]:
    """Collects each fake tensor that is made from a real one, with that one."""

    def from_tensor(mode: Any, tensor: Any, **options: Any) -> Any:
        fake = _from_tensor(mode, tensor, **options)
        if not is_fake(tensor):
            pairs.append((fake, tensor))
        return fake

    return mock.patch(".".join(_FROM_TENSOR), from_tensor)


def share_memory(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.layout is b.layout is torch.strided and a.untyped_storage()._cdata == b.untyped_storage()._cdata


def is_same_view(a: torch.Tensor, b: torch.Tensor) -> bool:
    if not share_memory(a, b):
        return False
    return str((a.shape, a.stride(), a.storage_offset())) == str((b.shape, b.stride(), b.storage_offset()))


def current_tracer() -> Any:
    """What builds the graph of the running trace, or None."""
    return getattr(_proxy_mode(), "tracer", None)


def reusing_translations() -> contextlib.AbstractContextManager[Any]:
    """torch parses the source of all its translations for each export, which takes a third of a small one."""

    def from_torchlib(**options: Any) -> Any:
        registry = copy.copy(_standard_registry(**options))
        registry.functions = {target: list(found) for target, found in registry.functions.items()}
        return registry

    return mock.patch(".".join(_REGISTRY), staticmethod(from_torchlib))


# By logger, how the messages start that a user can do nothing about.
_NOISE = {
    "torch._subclasses.fake_tensor": "failed while attempting to run meta",
    "torch.export._trace": "always_classified",
    _SHAPES: "Failed to reduce inequalities",
    "onnx_ir._convenience": "Attribute type is ambiguous",
    "onnxscript.optimizer._constant_folding": "Skipping constant folding",
}


@contextlib.contextmanager
def without_noise() -> Iterator[None]:
    """torch logs a trace's error with its whole stack before it raises it, even if another trace succeeds."""

    def is_kept(record: logging.LogRecord) -> bool:
        return not str(record.msg).startswith(_NOISE[record.name])

    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, _NOISE):
            logger.addFilter(is_kept)
            stack.callback(logger.removeFilter, is_kept)
        yield


def matching_constants_exactly() -> contextlib.AbstractContextManager[Any]:
    """torch's optimizer takes 1e-8 for 0 and 1.00001 for 1, so it drops the epsilon of ``log(p + 1e-15)``."""
    return mock.patch(".".join(_MATCHER_MATH), types.SimpleNamespace(isclose=lambda a, b, **_: a == b))


def rebind_leniently(original: Any, env: Any, node: Any, result: Any) -> None:
    """Stands in for ``REBIND``, which fails if a second trace finds a formula for a size from data.

    So it does for ``x[:n]``, once a later line has shown that ``n`` is not negative.
    """
    bindings = node.meta.get("unbacked_bindings") or {}
    for symbol, path in bindings.items() if node.op != "placeholder" else ():
        size = _key_get(result, path)
        if isinstance(size, torch.SymInt):
            formula = size.node._expr
            is_new = formula.is_Symbol and formula != env.unbacked_renamings.get(symbol, symbol)
            if not (is_new or isinstance(formula, sympy.Piecewise)):  # The latter is the item of a bool.
                continue
        meta = {"unbacked_bindings": {symbol: path}}
        original(env, types.SimpleNamespace(op=node.op, target=node.target, meta=meta), result)


def remembering_lines() -> contextlib.AbstractContextManager[Any]:
    """A node's stack trace has all of the model's functions, and not only those named ``forward``."""

    def kept(_: Any, frames: traceback.StackSummary) -> traceback.StackSummary:
        start = next((k for k, frame in enumerate(frames) if frame.name == "forward"), len(frames))
        own = [f for f in frames[start:] if f.name == "forward" or Place(f.filename, f.lineno).is_of_model]
        return traceback.StackSummary.from_list([f for f in own if not f.filename.startswith(_TRACERS)])

    return mock.patch(".".join(_FRAMES), kept)


SEGMENT_REDUCE_BACKWARD = _find("torch", "ops.aten._segment_reduce_backward.default")
check = _find("torch", "_check")
TOLIST = "torch._subclasses.fake_tensor:FakeTensor.tolist"
_find(*TOLIST.partition(":")[::2])
_make_fx = _find("torch.export._trace", "make_fx")
# Every way to take a derivative passes through one of these.
_DIFFERENTIATING = {
    f"{module}.{name}": _find(module, name)
    for module, name in (
        ("torch.autograd", "_engine_run_backward"),
        ("torch._functorch.eager_transforms", "grad_increment_nesting"),
        ("torch._functorch.eager_transforms", "jvp_increment_nesting"),
    )
}
SingleLevelFunction = _find("torch.autograd.function", "_SingleLevelFunction")
single_level_functions = _find("torch._functorch.utils", "enable_single_level_autograd_function")
transforms_are_active = _find("torch._C", "_are_functorch_transforms_active")
autograd_kernel = _find("torch._library.autograd", "make_autograd_impl", ("op", "info"))
_below_autograd = _find("torch._C", "_AutoDispatchBelowAutograd")
_AFTER_AUTOGRAD = _find("torch._C", "_after_autograd_keyset")
_ALL_DECOMPOSITIONS = _find("torch._decomp", "decomposition_table")
_COMPOSITE = _find("torch._C", "DispatchKey.CompositeImplicitAutograd")
_forward_mode = _find("torch.autograd.forward_ad", "_set_fwd_grad_enabled")


@contextlib.contextmanager
def instead_of_derivatives(call: Callable[..., Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name in _DIFFERENTIATING:
            stack.enter_context(mock.patch(name, call))
        yield


def tracing_below_autograd(
    decompositions: dict[Any, Callable[..., Any]], around: Callable[[Any], Any]
) -> contextlib.AbstractContextManager[Any]:
    """``torch.export`` records the operators that reach the kernels, and not those that the model calls.

    What is traced is ``around(model)``. The exporter would leave some backward operators undecomposed.
    """
    backward = {
        overload: parts for overload, parts in _ALL_DECOMPOSITIONS.items() if "backward" in str(overload)
    }

    def make_fx(function: Any, **options: Any) -> Any:
        options |= {"pre_dispatch": False, "decomposition_table": backward | decompositions}
        return _make_fx(around(function), **options)

    return mock.patch("torch.export._trace.make_fx", make_fx)


def call_composite(overload: Any, *args: Any, **kwargs: Any) -> Any:
    """The operator's own definition in other operators, even while a decomposition stands in for it."""
    return overload._op_dk(_COMPOSITE, *args, **kwargs)


def call_as_traced(function: Any, *args: Any, **kwargs: Any) -> Any:
    """From a replacement: with the changes that torch itself makes to the call while it traces."""
    function, args, kwargs = _override(None, function, args, kwargs)
    return function(*args, **kwargs)


def call_next_level(overload: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
    """From an operator's autograd kernel. An outer transform of ``torch.func`` may differentiate it again."""
    with torch.enable_grad(), _forward_mode(True), _below_autograd():
        return overload.redispatch(keys & _AFTER_AUTOGRAD, *args, **kwargs)


_without_tracing = _find("torch.utils._python_dispatch", "_disable_current_modes")
COO_TO_CSR = _find("torch", "_convert_indices_from_coo_to_csr")
GROUPED_MM = _find("torch", "_grouped_mm"), _find("torch", "ops.aten._grouped_mm.default")


def intercepting(choose: Callable[[Any, Any, Any], Any]) -> contextlib.AbstractContextManager[Any]:
    """While tracing, ``choose(function, args, kwargs)`` may give a function to call in place of any."""
    earlier = _find(*_HANDLER)

    def override(handler: Any, function: Any, args: Any, kwargs: Any) -> Any:
        chosen = choose(function, args, kwargs)
        return earlier(handler, function, args, kwargs) if chosen is None else (chosen, args, kwargs)

    return mock.patch(".".join(_HANDLER), override)


def untraced() -> contextlib.AbstractContextManager[Any]:
    """Within a trace, computes on real tensors."""
    return _without_tracing()  # type: ignore[no-any-return]


def is_real(tensor: torch.Tensor) -> bool:
    """Whether a tensor that a trace meets has values, as one does that is no input, parameter or buffer."""
    return type(tensor) in (torch.Tensor, torch.nn.Parameter)


def completing_arithmetic() -> contextlib.AbstractContextManager[Any]:
    """torch writes sizes from data into its graph again, and fails on ``n / 2`` and on ``int(n * 0.5)``."""

    def rounded(function: Any, x: Any, dtype: Any) -> Any:
        is_proxy = isinstance(x, torch.fx.Proxy)
        return x.tracer.create_proxy("call_function", function, (x,), {}) if is_proxy else function(x)

    added: dict[str, Any] = {"int_truediv": operator.truediv}
    for function in math.trunc, math.floor, math.ceil, round:
        added[f"{function.__name__}_to_int"] = functools.partial(rounded, function)
    methods: dict[str, Any] = {name: staticmethod(f) for name, f in added.items()}
    return mock.patch.multiple(_PYTHON, **methods)


def as_traced(condition: torch.SymBool) -> Any:
    """One that was computed inside an operator is not in the graph, so this computes it again."""
    tracer, expression = current_tracer(), condition.node.expr
    if condition in tracer.symnode_tracker:
        return condition
    sizes = {symbol: tracer.sympy_expr_tracker[symbol].value for symbol in expression.free_symbols}
    return _interpret(_PYTHON, sizes, expression)


def traced_size(expression: Any) -> Any:
    """A formula of sizes as a number of the running trace, or None if that lacks one of them."""
    known = current_tracer().sympy_expr_tracker
    if not expression.free_symbols <= known.keys():
        return None
    return _interpret(
        _PYTHON, {symbol: known[symbol].value for symbol in expression.free_symbols}, expression
    )


def node_of(tensor: torch.Tensor) -> torch.fx.Node | None:
    traced = current_tracer().tensor_tracker.get(tensor)
    return traced.proxy.node if traced else None


def register_mapping(kind: type, to_dict: Callable[[Any], Any], from_dict: Callable[[Any], Any]) -> None:
    """Makes torch take a class apart as it does a dict, unless it already knows how."""

    def flatten(value: Any) -> tuple[list[Any], list[Any]]:
        contents = to_dict(value)
        return list(contents.values()), list(contents)

    def with_keys(value: Any) -> tuple[list[Any], list[Any]]:
        values, keys = flatten(value)
        return list(zip(map(_MappingKey, keys), values, strict=True)), keys

    if kind not in _NODES:
        _register_node(
            kind,
            flatten,
            lambda values, keys: from_dict(dict(zip(keys, values, strict=True))),
            serialized_type_name=f"{kind.__module__}.{kind.__qualname__}",
            flatten_with_keys_fn=with_keys,
        )
