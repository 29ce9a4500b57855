import math

import numpy as np
from onnx import TensorProto

from onnx_segops.errors import InvalidInputError
from onnx_segops.schemas import segments
from onnx_segops.schemas.facts import (
    Dim,
    Fact,
    Shape,
    better_known,
    differ,
    format_shape,
    fresh,
    require_all,
    require_shape,
)
from onnx_segops.schemas.ops.group_edges import INT32
from onnx_segops.schemas.program import Instruction, Level, Program, parse
from onnx_segops.schemas.signature import INT64, Attribute, Call, Input, Output, Signature, data_type
from onnx_segops.schemas.types import HALF

T = data_type((TensorProto.FLOAT, *HALF))


def _shapes(call: Call) -> list[Shape | None]:
    program, tensors = parse(call.attrs["program"]), call.variadic("tensors")
    offsets, order, sources = (call.inputs.get(name) for name in ("segments", "order", "sources"))
    if call.num_outputs not in (None, len(program.results)):
        raise InvalidInputError(f"has {call.num_outputs} outputs, and its program {len(program.results)}")
    edges = None if order is None else order.dim(0)
    if sources is not None and sources.shape is not None:
        require_shape("sources", sources, (*sources.shape[:-1], edges), "one per element of order")
        edges = better_known(edges, sources.shape[-1])
    if offsets is not None and offsets.dim(0) == 0:
        segments.describe(offsets, "offsets")
    size = None if offsets is None else offsets.dim(0)
    rows = {Level.SEGMENT: size - 1 if isinstance(size, int) else None, Level.EDGE: edges}
    for number, instruction in enumerate(program.instructions):
        reader = f"%{number} = {instruction.name}"
        _check_needs(call, instruction, reader)
        if instruction.tensor is None:
            continue
        if instruction.tensor >= len(tensors):
            raise InvalidInputError(
                f"{reader} reads ${instruction.tensor}, and there are {len(tensors)} tensors"
            )
        tensor = tensors[instruction.tensor]
        _check_tensor(program, instruction, reader, tensor, rows.get(instruction.level))
        if instruction.name in ("segment", "edge"):
            rows[instruction.level] = better_known(rows[instruction.level], tensor.dim(0))
    if program.has_edge_results and order is None:
        raise InvalidInputError("input order is missing, and an output per edge needs it")
    _check_values(call, program, edges)
    known = {level: fresh() if count is None else count for level, count in rows.items()}
    return [(known[program.instructions[result.value].level], *result.dims) for result in program.results]


def _check_needs(call: Call, instruction: Instruction, reader: str) -> None:
    needs = ["segments"] if instruction.level is Level.EDGE or instruction.name == "count" else []
    needs += {"edge": ["order"], "source": ["sources"]}.get(instruction.name, [])
    needs += ["order"] if instruction.name == "spread" and "sources" not in call.inputs else []
    for name in needs:
        if name not in call.inputs:
            raise InvalidInputError(f"input {name} is missing, and {reader} needs it")
    if instruction.name == "source" and (shape := call.inputs["sources"].shape) is not None:
        count, row = shape[0] if len(shape) == 2 else 1, instruction.numbers[0]
        if isinstance(count, int) and row >= count:
            raise InvalidInputError(f"{reader} reads row {row} of sources, which has {count}")


def _check_tensor(program: Program, instruction: Instruction, reader: str, tensor: Fact, rows: Dim) -> None:
    name, width, shape = f"tensors[{instruction.tensor}]", instruction.width, tensor.shape
    if instruction.name == "matmul":
        depth = program.instructions[instruction.operands[0]].width
        require_shape(name, tensor, (depth, width), f"for {reader}")
    if instruction.name == "matmul" or shape is None:
        return
    is_shared, rows = instruction.name == "shared", None if instruction.name == "source" else rows
    dims = [dim for dim in shape[0 if is_shared else 1 :] if isinstance(dim, int)]
    found = f"{name} has shape {format_shape(shape)}, expected"
    if not (is_shared or shape) or (len(dims) == len(shape) - (not is_shared) and math.prod(dims) != width):
        raise InvalidInputError(f"{found} {'' if is_shared else 'rows of '}{width} elements (for {reader})")
    if not is_shared and differ(shape[0], rows):
        raise InvalidInputError(f"{found} {rows} rows, one {instruction.level.value} (for {reader})")


def _check_values(call: Call, program: Program, edges: Dim) -> None:
    offsets, order, sources = (call.inputs.get(name, Fact()) for name in ("segments", "order", "sources"))
    if offsets.value is not None:
        segments.describe(offsets, "offsets", edges, "the edges")
    if sources.value is not None:
        _check_sources(
            sources.value,
            source_limits(
                program, [fact.dim(0) if fact.shape else None for fact in call.variadic("tensors")]
            ),
        )
    if order.value is None or not isinstance(edges, int):
        return
    if program.has_edge_results or any(instruction.name == "edge" for instruction in program.instructions):
        require_all(
            "order", order.value, (order.value >= 0) & (order.value < edges), f"an index in [0, {edges})"
        )
    if program.has_edge_results and offsets.value is not None:
        is_whole = offsets.value[0] == 0 and offsets.value[-1] == edges
        if not is_whole or not np.bincount(order.value, minlength=edges).all():
            raise InvalidInputError("an output per edge needs segments and order to cover every edge once")


def source_limits(program: Program, rows: list[Dim]) -> dict[int, int]:
    """For each row of ``sources`` that is read, the rows of the shortest table that it indexes."""
    limits: dict[int, int] = {}
    for instruction in program.instructions:
        if instruction.name == "source" and isinstance(count := rows[instruction.tensor or 0], int):
            limits[instruction.numbers[0]] = min(count, limits.get(instruction.numbers[0], count))
    return limits


def _check_sources(values: np.ndarray, limits: dict[int, int]) -> None:
    for row, count in sorted(limits.items()):
        good, read = np.ones(values.shape, bool), np.atleast_2d(values)[row]
        np.atleast_2d(good)[row] = (read >= 0) & (read < np.int64(count))
        require_all("sources", values, good, f"an index in [0, {count})")


SIGNATURE = Signature(
    "MessagePassing",
    "Runs a [program](message-passing.md#the-program) over a graph's edges and segments: gathers, "
    "arithmetic, small matrix products and reductions, with no tensor in between. Its first three inputs are "
    "the outputs of GroupEdges. A program that has only values per segment needs none of them.",
    inputs=(
        Input("segments", INT64, "[N+1]: offsets into the P sorted edges.", rank=(1, 1), optional=True),
        Input(
            "order", INT32, "[P]: each edge's row in the tensors that are per edge.", (1, 1), optional=True
        ),
        Input("sources", INT32, "[P] or [S, P]: each edge's rows in tables.", rank=(1, 2), optional=True),
        Input("tensors", T, "What the program calls `$0`, `$1` and so on.", variadic=True),
    ),
    outputs=(Output("results", T, "[N, ...] or [P, ...]: one for each `output` line.", variadic=True),),
    attributes=(Attribute("program", "program", None, "The instructions, one a line.", required=True),),
    rule=_shapes,
    since_version=2,
)
