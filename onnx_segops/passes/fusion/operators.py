"""The standard operators that rearrange, reduce or multiply within each row, in terms of instructions."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto

from onnx_segops.graph.assumptions import held_back
from onnx_segops.passes.analysis.nodes import RESHAPES, kind, operands, optional
from onnx_segops.passes.analysis.shapes import slices
from onnx_segops.passes.fusion import elementwise
from onnx_segops.passes.fusion.reading import Dims, Reading, constant, positions, row_dims
from onnx_segops.passes.fusion.terms import Obstacle, Term
from onnx_segops.schemas.ops.message_passing import T

_MOST_PRODUCTS = 16


def read(reading: Reading) -> list[Term]:
    """A term for each of the node's outputs."""
    node, facts = reading.node, reading.facts
    if kind(node) not in _READERS or held_back(node):
        raise Obstacle(f"programs have no {node.op_type}")
    widths = [math.prod(row_dims(facts, value)) for value in node.outputs]
    types = [facts[value].element_type for value in (node.outputs[0], *operands(node))]
    reading.terms.type = next((found for found in types if found in T.types), TensorProto.FLOAT)
    found = _READERS[node.op_type](reading)
    terms = [found] if isinstance(found, Term) else found
    if len(terms) != len(widths) or any(term.is_shared for term in terms):
        raise Obstacle("programs do not have all its outputs")
    return [
        term if term.width == width else reading.terms.columns(term, np.zeros(width))
        for term, width in zip(terms, widths, strict=True)
    ]


def _rearranged(reading: Reading) -> Term:
    node, facts = reading.node, reading.facts
    term, dims = reading.rows()
    picks = positions(dims)
    if node.op_type == "Expand" and len(dims) == len(reading.dims):
        picks = np.broadcast_to(picks, reading.dims)
    elif node.op_type == "Tile" and reading.constant(1, "repeats")[0] == 1:
        picks = np.tile(picks, reading.constant(1, "repeats")[1:])
    elif node.op_type == "Transpose":
        order = reading.attribute("perm", range(len(dims), -1, -1))
        picks = picks.transpose([reading.axis(axis, dims) for axis in order[1:]])
    elif node.op_type == "Gather":
        axis, places = reading.axis(reading.attribute("axis", 0), dims), reading.constant(1, "index")
        if not ((-dims[axis] <= places) & (places < dims[axis])).all():
            raise Obstacle("its index is out of range")
        picks = picks.take(places, axis)
    elif node.op_type == "Slice":
        cuts = slices([facts[value] if value else None for value in node.inputs], len(dims) + 1)
        for axis, (start, end, step) in (cuts or {0: (0, 0, 0)}).items():
            if axis == 0 and (start, step) == (0, 1):
                continue
            if not (isinstance(start, int) and isinstance(end, int) and step > 0):
                raise Obstacle("it does not cut forwards between constant bounds")
            picks = picks[(slice(None),) * reading.axis(axis, dims) + (slice(start, end, step),)]
    elif node.op_type not in RESHAPES:
        raise Obstacle("it works across rows")
    if picks.size != math.prod(reading.dims):
        raise Obstacle("it works across rows")
    return reading.terms.columns(term, picks)


def _split(reading: Reading) -> list[Term]:
    term, dims = reading.rows()
    axis = reading.axis(reading.attribute("axis", 0), dims)
    bounds = np.cumsum([row_dims(reading.facts, value)[axis] for value in reading.node.outputs])
    return [reading.terms.columns(term, part) for part in np.split(positions(dims), bounds[:-1], axis)]


def _concat(reading: Reading) -> Term:
    parts = [reading.rows(position) for position in range(len(reading.node.inputs))]
    axis = reading.axis(reading.attribute("axis", 0), reading.dims)
    starts = np.cumsum([0, *(term.width for term, _ in parts)])
    picks = np.concatenate(
        [positions(dims) + start for (_, dims), start in zip(parts, starts, strict=False)], axis
    )
    return reading.terms.columns(reading.terms.concat([term for term, _ in parts]), picks)


def _folded(reading: Reading, reduction: str, term: Term, dims: Dims, axes: Sequence[int]) -> Term:
    axes = sorted(set(axes))
    count, step = math.prod(dims[axis] for axis in axes), math.prod(dims[axes[-1] + 1 :]) if axes else 1
    if axes and axes[-1] - axes[0] >= len(axes):
        kept = [axis for axis in range(len(dims)) if axis not in axes]
        term, step = reading.terms.columns(term, positions(dims).transpose(*axes, *kept)), term.width // count
    return reading.terms.fold(reduction, term, count, step)


def _beside(reading: Reading, reduction: str, term: Term, dims: Dims, axes: Sequence[int]) -> Term:
    """A fold, broadcast back."""
    kept = tuple(1 if axis in axes else dim for axis, dim in enumerate(dims))
    return reading.stretched(_folded(reading, reduction, term, dims, axes), kept, dims)


def _reduction(reading: Reading) -> Term:
    f, name = reading.terms.apply, reading.node.op_type.removeprefix("Reduce")
    term, dims = reading.rows()
    axes = [reading.axis(axis, dims) for axis in reading.facts.ints(reading.node, 1, "axes") or [0]]
    given = f("mul", term, term) if name in ("L2", "SumSquare") else f("abs", term) if name == "L1" else term
    result = _folded(reading, name.lower() if name in ("Max", "Min") else "sum", given, dims, axes)
    return (
        f("sqrt", result)
        if name == "L2"
        else f("div", result, term.width // result.width if name == "Mean" else 1)
    )


def _softmax(reading: Reading) -> Term:
    f, (term, dims) = reading.terms.apply, reading.rows()
    axis = reading.axis(reading.attribute("axis", 1 if reading.opset < 13 else -1), dims)
    axes = range(axis, len(dims) if reading.opset < 13 else axis + 1)
    shifted = f("sub", term, _beside(reading, "max", term, dims, axes))
    total = _beside(reading, "sum", f("exp", shifted), dims, axes)
    if reading.node.op_type == "LogSoftmax":
        return f("sub", shifted, f("log", total))
    return f("div", f("exp", shifted), total)


def _layer_normalization(reading: Reading) -> Term:
    f, (term, dims) = reading.terms.apply, reading.rows()
    axes = range(reading.axis(reading.attribute("axis", -1), dims), len(dims))
    count, kept = math.prod(dims[axes[0] :]), dims[: axes[0]] + (1,) * len(axes)

    def mean(x: Term) -> Term:
        return f("div", _folded(reading, "sum", x, dims, axes), count)

    if reading.node.op_type == "LayerNormalization":
        term = f("sub", term, reading.stretched(mean(term), kept, dims))
    scale = f("div", 1, f("sqrt", f("add", mean(f("mul", term, term)), reading.attribute("epsilon", 1e-5))))
    term = f(
        "mul",
        f("mul", term, reading.stretched(scale, kept, dims)),
        reading.broadcast(operands(reading.node)[1]),
    )
    return term if (bias := optional(reading.node, 2)) is None else f("add", term, reading.broadcast(bias))


def _batch_normalization(reading: Reading) -> Term:
    f, (term, dims) = reading.terms.apply, reading.rows()
    given = [reading.constant(position, "statistics").astype(np.float64) for position in range(1, 5)]
    if not dims or any(array.shape != dims[:1] for array in given) or reading.attribute("training_mode", 0):
        raise Obstacle("it works across rows")
    scale, bias, mean, variance = (np.repeat(array, math.prod(dims[1:])) for array in given)
    with np.errstate(all="ignore"):
        scale = scale / np.sqrt(variance + reading.attribute("epsilon", 1e-5))
    row = reading.terms.constant
    return f("add", f("mul", f("sub", term, row(mean)), row(scale)), row(bias))


def _gemm(reading: Reading) -> Term:
    if reading.attribute("transA", 0):
        raise Obstacle("it works across rows")
    term, matrix = reading.rows()[0], reading.constant(1, "matrix").astype(np.float64)
    matrix = (matrix.T if reading.attribute("transB", 0) else matrix) * reading.attribute("alpha", 1)
    addend, scale = optional(reading.node, 2), reading.attribute("beta", 1)
    if len(matrix) != term.width:
        raise Obstacle("its shapes do not fit")
    if addend is None or scale == 0:
        return reading.terms.linear(term, matrix)
    bias = reading.broadcast(addend)
    if bias.name in ("number", "constant"):
        return reading.terms.linear(term, matrix, reading.terms.constant(bias.detail * scale))
    bias = bias if scale == 1 else reading.terms.apply("mul", bias, scale)
    return reading.terms.apply("add", reading.terms.linear(term, matrix), bias)


def _matmul(reading: Reading) -> Term:
    left, right = (reading.facts[value] for value in operands(reading.node))
    if left.rank == right.rank and (left.rank or 0) > 2:
        batch = "bcdefghlm"[: (left.rank or 0) - 2]
        return _contraction(reading, [f"{batch}ik", f"{batch}kj"], f"{batch}ij")
    (term, dims), matrix = reading.rows(), reading.constant(1, "matrix")
    if (
        not dims
        or matrix.ndim not in (1, 2)
        or len(matrix) != dims[-1]
        or term.width > _MOST_PRODUCTS * dims[-1]
    ):
        raise Obstacle(f"it is not at most {_MOST_PRODUCTS} products of a row with one matrix")
    parts = (reading.terms.columns(term, part) for part in positions(dims).reshape(-1, dims[-1]))
    return reading.terms.concat([reading.terms.linear(part, matrix.reshape(dims[-1], -1)) for part in parts])


def _einsum(reading: Reading) -> Term:
    given, _, result = reading.attribute("equation", "").replace(" ", "").partition("->")
    return _contraction(reading, given.split(","), result)


def _contraction(reading: Reading, given: list[str], result: str) -> Term:
    """Products and a sum within a row. The axes that are summed come first, so that the sum adds vectors."""
    values, sizes = operands(reading.node), dict[str, int]()
    is_plain = result.isalpha() and len(set(result)) == len(result) and len(given) == len(values)
    if not is_plain or any(not x.isalpha() or len(set(x)) != len(x) or result[0] in x[1:] for x in given):
        raise Obstacle("its equation does not keep the rows apart")
    factors: list[tuple[str, Term | None, np.ndarray]] = []
    for position, letters in enumerate(given):
        array = constant(reading.facts, values[position])
        if letters[0] == result[0] and (array is None or len(array) != 1):
            term, dims = reading.rows(position)
            factors.append((letters[1:], term, positions(dims)))
        else:
            array = reading.constant(position, "shared factor")
            factors.append(
                (letters[1:], None, array[0]) if letters[0] == result[0] else (letters, None, array)
            )
        for letter, size in zip(factors[-1][0], factors[-1][2].shape, strict=False):
            sizes[letter] = max(size, sizes.get(letter, 1))
    order = [letter for letter in sizes if letter not in result] + list(result[1:])
    if (
        any(len(x) != a.ndim for x, _, a in factors)
        or not sizes.keys() >= set(order)
        or math.prod(sizes.values()) > 1024
    ):
        raise Obstacle("it has more than 1,024 products in a row")
    product = reading.terms.constant(1)
    for letters, rows, array in sorted(factors, key=lambda factor: factor[1] is None):
        turned = array.transpose([letters.index(letter) for letter in order if letter in letters])
        lacking = [axis for axis, letter in enumerate(order) if letter not in letters]
        full = np.broadcast_to(np.expand_dims(turned, lacking), [sizes[letter] for letter in order])
        factor = reading.terms.constant(full) if rows is None else reading.terms.columns(rows, full)
        product = reading.terms.apply("mul", factor, product)
    width = math.prod(reading.dims)
    return reading.terms.fold("sum", product, product.width // width, width)


_READERS: dict[str, Callable[[Reading], Term | list[Term]]] = {
    **elementwise.READERS,
    **dict.fromkeys([*RESHAPES, "Expand", "Tile", "Transpose", "Gather", "Slice"], _rearranged),
    **{f"Reduce{name}": _reduction for name in ("Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare")},
    "BatchNormalization": _batch_normalization,
    "Concat": _concat,
    "Einsum": _einsum,
    "Gemm": _gemm,
    "LayerNormalization": _layer_normalization,
    "LogSoftmax": _softmax,
    "MatMul": _matmul,
    "RMSNormalization": _layer_normalization,
    "Softmax": _softmax,
    "Split": _split,
}
