"""The values that a trace's symbols have on the example. A trace has only fake tensors, so this runs it."""

import concurrent.futures
import contextlib
import itertools
from typing import Any

import sympy
import torch

from onnx_segops.torch import internals


class ExampleValues:
    """Runs nothing until it is asked, and each node once."""

    def __init__(self) -> None:
        self.tracer: Any = None
        self.originals: list[tuple[torch.Tensor, torch.Tensor]] = []  # Each fake input, and the real one.
        self._results: dict[torch.fx.Node, Any] = {}
        self._done = 0
        self._symbols: dict[Any, Any] = {}

    def of(self, expression: Any) -> Any:
        """A sympy constant, or None if the trace so far fails on the example."""
        self.tracer = self.tracer or internals.current_tracer()
        if expression.free_symbols - self._symbols.keys():
            with concurrent.futures.ThreadPoolExecutor(1) as outside_the_trace:  # Modes are per thread.
                outside_the_trace.submit(self._catch_up).result()
        value = expression.xreplace(self._symbols)
        return None if sympy.sympify(value).free_symbols else value

    def _catch_up(self) -> None:
        with torch.no_grad(), torch.random.fork_rng([]):
            for node in itertools.islice(self.tracer.graph.nodes, self._done, None):
                self._done += 1
                with contextlib.suppress(Exception):  # Its readers fail in turn.
                    self._results[node] = self._run(node)
                    self._note(node.meta.get("val"), self._results[node])

    def _run(self, node: torch.fx.Node) -> Any:
        if node.op == "placeholder":
            return self._real(node.meta["val"])
        if node.op == "get_attr":
            return self._real(getattr(self.tracer.root, str(node.target)))
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), self._results.__getitem__)
        return node.target(*args, **kwargs)  # type: ignore[operator]

    def _real(self, value: Any) -> Any:
        if internals.is_fake(value):
            value = next(real for fake, real in self.originals if internals.is_same_view(fake, value))
        is_copied = isinstance(value, torch.Tensor) and not isinstance(value, torch.nn.Parameter)
        return value.detach().clone() if is_copied else value

    def _note(self, traced: Any, real: Any) -> None:
        if isinstance(traced, torch.Tensor):
            self._note(tuple(traced.shape), tuple(real.shape))
        elif isinstance(traced, list | tuple):
            for pair in zip(traced, real, strict=True):
                self._note(*pair)
        elif isinstance(traced, torch.SymInt | torch.SymFloat | torch.SymBool):
            own = internals.symbolic(traced)[1]
            if isinstance(traced, torch.SymBool) and isinstance(own, sympy.Eq) and own.rhs == 1:
                own, real = own.lhs, int(real)  # An item of a bool tensor. Any other symbol is known by now.
            if own.is_Symbol:
                self._symbols.setdefault(own, sympy.sympify(real))
