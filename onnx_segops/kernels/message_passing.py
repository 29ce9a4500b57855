import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from onnx_segops.kernels import engine
from onnx_segops.kernels.dispatch import kernel
from onnx_segops.schemas.ops.message_passing import SIGNATURE
from onnx_segops.schemas.program import FOLDS, REDUCTIONS, Instruction, Level, parse

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "neg": np.negative,
    "abs": np.abs,
    "relu": lambda x: np.maximum(x, 0),
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x.astype(np.float64))),
    "softplus": lambda x: np.logaddexp(0, x),
    "erf": np.vectorize(math.erf, [np.float32]),
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "greater_of": np.maximum,
    "lesser_of": np.minimum,
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "leaky_relu": lambda x, slope: np.where(x < 0, x * slope, x),
    "where": np.where,
    "concat": lambda *parts: np.concatenate(parts, 1),
}


@kernel(SIGNATURE)
def message_passing(
    segments: np.ndarray | None,
    order: np.ndarray | None,
    sources: np.ndarray | None,
    *tensors: np.ndarray,
    program: str,
) -> tuple[np.ndarray, ...]:
    """Runs the program, one whole instruction at a time."""
    parsed, graph = parse(program), _Graph(segments, order, sources)
    last_use = {value: k for k, step in enumerate(parsed.instructions) for value in step.operands}
    last_use |= {result.value: -1 for result in parsed.results}
    values: dict[int, np.ndarray] = {}
    for k, instruction in enumerate(parsed.instructions):
        found = _run(instruction, [values[value] for value in instruction.operands], tensors, graph)
        values[k] = np.asarray(found, np.float32)
        values = {value: array for value, array in values.items() if last_use.get(value, k) != k}
    results = []
    for result in parsed.results:
        rows = values[result.value].astype(tensors[0].dtype)
        if parsed.instructions[result.value].level is Level.EDGE:
            rows[graph.order] = rows.copy()
        results.append(rows.reshape(len(rows), *result.dims))
    return tuple(results)


class _Graph:
    """The edges that lie in a segment."""

    def __init__(self, segments: Any, order: Any, sources: Any) -> None:
        offsets = np.zeros(1, np.int64) if segments is None else segments
        covered = slice(offsets[0], offsets[-1])
        self.lengths = np.diff(offsets)
        self.order = None if order is None else order[covered]
        self.sources: Any = None if sources is None else np.atleast_2d(sources)[:, covered]


def _run(step: Instruction, given: list[np.ndarray], tensors: Sequence[np.ndarray], graph: _Graph) -> Any:
    name = step.name
    if step.tensor is not None:
        table = tensors[step.tensor].reshape(-1, step.width)
        if name == "matmul":
            return given[0] @ table.astype(np.float32)
        if name == "source":
            return table[graph.sources[step.numbers[0]]]
        return table[graph.order] if name == "edge" else table
    if name == "number":
        return [[step.number]]
    if name == "count":
        return graph.lengths[:, None]
    if name == "spread":
        return np.repeat(given[0], graph.lengths, 0)
    if name in REDUCTIONS:
        ids = np.repeat(np.arange(len(graph.lengths)), graph.lengths)
        return engine.reduce(given[0], np.arange(len(ids)), ids, len(graph.lengths), name)
    if name == "columns":
        return given[0][:, step.numbers]
    if name in FOLDS:
        groups = given[0].reshape(-1, *step.numbers)
        return getattr(np, name.removeprefix("fold_"))(groups, 1).reshape(-1, step.width)
    return FUNCTIONS[name](*given)
