"""What an export changes in torch and in other libraries, and puts back afterwards.

A module of ``adapters/`` registers a function with one of these decorators. An operator is an overload, or
its name: ``"torch_scatter::scatter_max"``, ``"aten::sort.stable"``. A name of a library that the process has
not imported is skipped, so registering never imports one.
"""

import contextlib
import functools
import inspect
import operator
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from unittest import mock

import torch

from onnx_segops.torch import internals

Function = TypeVar("Function", bound=Callable[..., Any])
Table = dict[Any, Callable[..., Any]]

_REPLACEMENTS: Table = {}
_FAKES: Table = {}
_DECOMPOSITIONS: Table = {}
_TRANSLATIONS: Table = {}
_SHORTCUTS: Table = {}
_INPUT_HOOKS: list[Callable[[Any], None]] = []
_EDITS: list[Callable[[torch.fx.GraphModule], None]] = []
_CONTEXTS: list[Callable[[], contextlib.AbstractContextManager[Any]]] = []
_PREPARATIONS: list[Callable[[Any], contextlib.AbstractContextManager[Any]]] = []


def _entering(table: Table, keys: tuple[Any, ...]) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        if taken := [key for key in keys if key in table]:
            raise ValueError(f"{taken[0]} is already registered, as {table[taken[0]]}")
        table.update(dict.fromkeys(keys, function))
        return function

    return register


def replaces(*functions: Any) -> Callable[[Function], Function]:
    """While the model is traced, a call goes to ``replacement(original, *args, **kwargs)``.

    Give the function itself if a ``TorchFunctionMode`` sees it: ``torch.sort``, ``torch.Tensor.sort``, an
    operator. The torch functions that such a replacement calls are not replaced in turn. Give any other
    Python function or method as ``"module:qualified.name"``; it is replaced wherever it has been imported to.
    """
    return _entering(_REPLACEMENTS, functions)


def fakes(*operators: Any) -> Callable[[Function], Function]:
    """The operator's fake kernel, as for ``torch.library.register_fake``."""
    return _entering(_FAKES, operators)


def decomposes(*operators: Any) -> Callable[[Function], Function]:
    """The operator in other torch operators, after the trace. It may return NotImplemented to keep it."""
    return _entering(_DECOMPOSITIONS, operators)


def translates(*operators: Any) -> Callable[[Function], Function]:
    """The operator in ONNX nodes; see ``translations/nodes.py``. torch then does not decompose it."""
    return _entering(_TRANSLATIONS, operators)


def settles(*functions: str) -> Callable[[Function], Function]:
    """For branches on data in these Python functions, of which one side is right for all input.

    The rule returns that side, or None. It is given the side that large sizes take, or None if that is open.
    """
    return _entering(_SHORTCUTS, functions)


def shortcut(function: str) -> Callable[[bool | None], bool | None] | None:
    return _SHORTCUTS.get(function)


def meets_input(hook: Function) -> Function:
    """``hook`` is shown each argument of the example, and may teach torch to take its class apart."""
    _INPUT_HOOKS.append(hook)
    return hook


def meet(arguments: Any) -> None:
    for leaf in internals.tree_leaves(arguments):
        for hook in _INPUT_HOOKS:
            hook(leaf)


def edits_graph(edit: Function) -> Function:
    """``edit`` is given the decomposed GraphModule that is about to be translated."""
    _EDITS.append(edit)
    return edit


def during_export(context: Function) -> Function:
    """``context()`` is entered around each export by torch. Calls of the module in eager mode lie outside."""
    _CONTEXTS.append(context)
    return context


def prepares_module(context: Function) -> Function:
    """``context(module)`` is entered around each export by torch, and may exchange the module's parts."""
    _PREPARATIONS.append(context)
    return context


@contextlib.contextmanager
def prepared(module: Any) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for context in _PREPARATIONS if isinstance(module, torch.nn.Module) else ():
            stack.enter_context(context(module))
        yield


def translations() -> Table:
    return _by_operator(_TRANSLATIONS)


@contextlib.contextmanager
def applied() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for name, replacement in _REPLACEMENTS.items():
            if isinstance(name, str) and (function := _python_function(name)):
                stack.enter_context(_diverted(function, replacement))
        named = _by_operator({k: f for k, f in _REPLACEMENTS.items() if isinstance(k, str) and "::" in k})
        packets = {overload.overloadpacket: function for overload, function in named.items()}
        stack.enter_context(internals.replacing_functions(_REPLACEMENTS | named | packets))
        stack.enter_context(internals.faking(_by_operator(_FAKES)))
        stack.enter_context(internals.decomposing(_by_operator(_DECOMPOSITIONS)))
        stack.enter_context(internals.before_translation(_edit))
        for context in _CONTEXTS:
            stack.enter_context(context())
        yield


def _python_function(name: str) -> Any:
    """None if its library has not been imported, or is a release without it."""
    module, _, path = name.partition(":")
    with contextlib.suppress(KeyError, AttributeError):
        return operator.attrgetter(path)(sys.modules[module])
    return None


def _edit(module: torch.fx.GraphModule) -> None:
    for edit in _EDITS:
        edit(module)


def _by_operator(table: Table) -> Table:
    def find(name: str) -> Any:
        namespace, _, rest = name.partition("::")
        packet, _, overload = rest.partition(".")
        return getattr(getattr(getattr(torch.ops, namespace), packet, None), overload or "default", None)

    found = {find(key) if isinstance(key, str) else key: function for key, function in table.items()}
    return {key: function for key, function in found.items() if key is not None}


@contextlib.contextmanager
def _diverted(function: Any, replacement: Callable[..., Any]) -> Iterator[None]:
    """Changes the function's code, since ``from library import function`` has left references anywhere."""
    function = getattr(function, "__func__", function)
    code = function.__code__
    original = types.FunctionType(
        code, function.__globals__, None, function.__defaults__, function.__closure__
    )
    functools.update_wrapper(original, function)
    original.__kwdefaults__ = function.__kwdefaults__
    with mock.patch.dict(vars(function), __signature__=inspect.signature(function)):
        function.__code__ = _forwarding_code(len(code.co_freevars))
        function.__kwdefaults__ = {"_segops_call": functools.partial(replacement, original)}
        try:
            yield
        finally:
            function.__code__, function.__kwdefaults__ = code, original.__kwdefaults__


@functools.cache
def _forwarding_code(cells: int) -> types.CodeType:
    """A function's new code must have as many free variables as its closure has cells."""
    names = ", ".join(f"cell{k}" for k in range(cells))
    body = f"_segops_call(*args, **kwargs) if True else [{names}]"
    source = f"lambda {names}: lambda *args, _segops_call, **kwargs: {body}"
    return eval(compile(source, __file__, "eval"))(*range(cells)).__code__  # type: ignore[no-any-return]
