"""Compares an exported model with the module that it came from."""

import contextlib
import copy
import enum
import functools
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime as ort
import torch
from torch.export.graph_signature import ConstantArgument, InputKind

from onnx_segops.errors import InvalidInputError, InvalidModelError
from onnx_segops.runtime.session import InferenceSession
from onnx_segops.torch import internals
from onnx_segops.torch.inputs import Inputs, copied
from onnx_segops.torch.tensors import as_array, to_tensor

# Relative to an element, plus as much relative to a typical element, for those that cancel to nearly zero.
_TOLERANCE, _HALF_TOLERANCE = 1e-3, 4e-2
_NOISE = 1e-5


class Eager:
    """Calls a module, and leaves it, its arguments and the random generator as they were."""

    def __init__(self, module: Any) -> None:
        self._source = module

    @functools.cached_property
    def _module(self) -> Any:
        return (
            self._source.module() if isinstance(self._source, torch.export.ExportedProgram) else self._source
        )

    def __call__(self, inputs: Inputs) -> list[torch.Tensor]:
        args, kwargs = inputs.map(copied).call()
        # Gradients stay on, for a model that takes them itself.
        with torch.random.fork_rng([]), self._scratch_state():
            results = internals.tree_leaves(self._module(*args, **kwargs))
        results = [part for result in results for part in _dense(result)]
        return [_real(result) for result in results if isinstance(result, torch.Tensor | int | float)]

    def attempt(self, inputs: Inputs) -> list[torch.Tensor] | None:
        """None if the module does not take inputs that we made up."""
        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return self(inputs)
        return None

    @contextlib.contextmanager
    def _scratch_state(self) -> Iterator[None]:
        saved = [(vars(layer), dict(vars(layer))) for layer in self._module.modules()]
        gradients = [(weight, weight.grad) for weight in self._module.parameters()]
        try:
            for weight, _ in gradients:
                weight.grad = None
            for state, before in saved:
                state.update({k: copy.copy(v) for k, v in before.items() if isinstance(v, dict | list | set)})
                state["_buffers"].update(
                    internals.tree_map_only(torch.Tensor, torch.clone, state["_buffers"])
                )
            yield
        finally:
            for weight, gradient in gradients:
                weight.grad = gradient
            for state, before in saved:
                state.clear()
                state.update(before)


class Verdict(enum.Enum):
    AGREES = enum.auto()
    DIFFERS = enum.auto()
    REFUSED = enum.auto()
    INVALID = enum.auto()  # Eager does not take the input either.


def input_values(program: torch.onnx.ONNXProgram) -> dict[int, tuple[ir.Value, str]]:
    """By position among the leaves, each input of the model, and its name in torch's graph."""
    exported: Any = program.exported_program
    given = [spec.arg for spec in exported.graph_signature.input_specs if spec.kind is InputKind.USER_INPUT]
    kept = [(k, arg.name) for k, arg in enumerate(given) if not isinstance(arg, ConstantArgument)]
    return {k: (value, name) for (k, name), value in zip(kept, program.model.graph.inputs, strict=True)}


class Comparison(contextlib.AbstractContextManager["Comparison"]):
    """Opens a session only once it has something to run."""

    def __init__(self, program: torch.onnx.ONNXProgram, eager: Eager) -> None:
        self._program, self._eager = program, eager
        self._session: InferenceSession | None = None

    def __exit__(self, *_: object) -> None:
        if self._session is not None:
            self._session = None
            self._program.release()

    def judge(self, inputs: Inputs) -> Verdict:
        if (expected := self._eager.attempt(inputs)) is None:
            return Verdict.INVALID
        try:
            found = self.run(inputs)
        except Exception:  # onnxruntime's errors have no narrower base class.
            return Verdict.REFUSED
        return Verdict.DIFFERS if self._difference(found, expected) else Verdict.AGREES

    def reproduces(self, inputs: Inputs) -> bool:
        """Whether the model gives eager's results, or any if eager's are random."""
        if (verdict := self.judge(inputs)) is not Verdict.DIFFERS:
            return verdict is Verdict.AGREES
        return self._is_random(inputs)

    def fault(self, inputs: Inputs) -> str | None:
        """How the model differs from eager, if both take the inputs and eager's results are not random."""
        if self.judge(inputs) is not Verdict.DIFFERS or self._is_random(inputs):
            return None
        return self._difference(self.run(inputs), self._eager(inputs))

    def _is_random(self, inputs: Inputs) -> bool:
        with torch.random.fork_rng([]):
            first = self._eager(inputs)
            torch.rand(1)
            return self._difference(first, self._eager(inputs)) is not None

    def require_agreement(self, inputs: Inputs, label: str) -> None:
        try:
            expected = self._eager(inputs)
        except Exception as error:
            raise InvalidInputError(f"the module itself fails on {label}: {error}") from error
        try:
            found = self.run(inputs)
        except Exception as error:
            raise InvalidModelError(f"the exported model refuses {label}: {error}") from error
        if difference := self._difference(found, expected):
            raise InvalidModelError(f"the exported model differs from eager on {label}: {difference}")

    def _open(self, model: str | bytes) -> InferenceSession:
        options = ort.SessionOptions()
        options.log_severity_level = 4
        self._session = InferenceSession(model, options, providers=["CPUExecutionProvider"])
        return self._session

    def run(self, inputs: Inputs) -> list[torch.Tensor]:
        if self._session is None:
            self._program.initialize_inference_session(self._open)
        assert self._session is not None
        values = input_values(self._program).items()
        feeds = {str(value.name): as_array(_real(inputs.leaves[k])) for k, (value, _) in values}
        return [to_tensor(np.asarray(x), torch.device("cpu")) for x in self._session.run(None, feeds)]

    def _difference(self, found: list[torch.Tensor], expected: list[torch.Tensor]) -> str | None:
        if len(found) != len(expected):
            return f"it has {len(found)} outputs, and eager has {len(expected)}"
        for value, ours, theirs in zip(self._program.model.graph.outputs, found, expected, strict=False):
            if ours.shape != theirs.shape:
                return f"output '{value.name}' has shape {list(ours.shape)}, not {list(theirs.shape)}"
            if (wrong := ~_close(ours, theirs)).any():
                at = tuple(wrong.nonzero()[0].tolist())
                return (
                    f"{int(wrong.sum())} of {wrong.numel()} elements of output '{value.name}' are off, "
                    f"first at {list(at)}: {ours[at].item():.7g}, where eager has {theirs[at].item():.7g}"
                )
        return None


def _dense(result: Any) -> tuple[Any, ...]:
    is_jagged = isinstance(result, torch.Tensor) and result.layout == torch.jagged
    return (result.values(), result.offsets()) if is_jagged else (result,)


def _real(value: Any) -> torch.Tensor:
    """As ONNX holds it."""
    tensor = torch.as_tensor(value).detach().cpu()
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def _close(found: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    if not expected.is_floating_point():
        return found == expected
    tolerance = _TOLERANCE if expected.itemsize > 2 else _HALF_TOLERANCE
    found, expected = found.double(), expected.double()
    typical = float(expected[expected.isfinite() & (expected != 0)].abs().median().nan_to_num())
    return found.isclose(expected, tolerance, tolerance * typical + _NOISE, equal_nan=True)
