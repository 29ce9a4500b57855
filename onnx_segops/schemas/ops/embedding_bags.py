import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np
from onnx import TensorProto

from onnx_segops.errors import InvalidInputError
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
from onnx_segops.schemas.reductions import REDUCTION, WRAP_NEGATIVE
from onnx_segops.schemas.segments import ENCODING, SEGMENTS, describe, offsets_of
from onnx_segops.schemas.signature import (
    Attribute,
    Call,
    Input,
    Output,
    Signature,
    data_type,
    index_type,
    one_of_types,
)
from onnx_segops.schemas.types import HALF, INDEX, UNKNOWN, type_name

Tensor = TypeVar("Tensor")

FLOAT_TABLES = (TensorProto.FLOAT, *HALF)
# By the bits of a value, the type of the scale and of the bias that end a quantized row.
SCALE_TYPES: dict[int, np.dtype] = {8: np.dtype("<f4"), 4: np.dtype("<f2")}

T = data_type(FLOAT_TABLES)
_ANY_PART = data_type((*FLOAT_TABLES, TensorProto.UINT8, *INDEX), "Tpart")


@dataclass(frozen=True)
class Lookup(Generic[Tensor]):
    """One table's share of a call. A ``padding_row`` of -1 is none."""

    table: Tensor
    indices: Tensor
    segments: Tensor | None
    weights: Tensor | None
    reduction: str
    encoding: str
    wraps: int
    bits: int
    padding_row: int
    output: int


def lookups(inputs: Sequence[Any], attrs: Mapping[str, Any]) -> list[Lookup[Any]]:
    """Sorts a call's inputs, of whatever kind, by table. With joined indices, all have the same ones."""
    indices, segments, weights, _, *tensors = inputs
    if (indices is None) != (segments is None):
        raise InvalidInputError("has only one of indices and segments, expected both or neither")
    if indices is None and weights is not None:
        raise InvalidInputError("has weights without indices, expected each table's weights after it")
    flags = attrs["segmented"] or attrs["weighted"]
    if indices is not None and (flags or attrs["encodings"]):
        raise InvalidInputError("has segmented, weighted or encodings beside indices, expected none of them")
    count = len(tensors) if indices is not None else len(flags) if flags else (len(tensors) + 2) // 3

    def each(name: str, default: int) -> Sequence[int]:
        values = attrs[name] or [default] * count
        if len(values) != count:
            raise InvalidInputError(
                f"attribute {name} has {len(values)} values, expected {count} (the tables)"
            )
        return values

    segmented, weighted, bits = each("segmented", 1), each("weighted", 0), each("bits", 0)
    reductions = each("reductions", REDUCTION.choices.index(attrs["reduction"]))
    encodings = each("encodings", ENCODING.choices.index(attrs["encoding"]))
    wraps = each("wraps", attrs["wrap_negative"])
    padding, sections = each("padding_rows", -1), attrs["sections"] or [count]
    if indices is None and len(tensors) != (needed := 2 * count + sum(segmented) + sum(weighted)):
        raise InvalidInputError(f"has {len(tensors)} tensors, expected {needed} (tables and their inputs)")
    if sum(sections) != count:
        raise InvalidInputError(f"attribute sections sums to {sum(sections)}, expected {count} (the tables)")
    found, left = [], iter(tensors)
    for k, output in enumerate(k for k, size in enumerate(sections) for _ in range(size)):
        table, own = next(left), (indices, segments, weights)
        if indices is None:
            own = next(left), next(left) if segmented[k] else None, next(left) if weighted[k] else None
        choices = REDUCTION.choices[reductions[k]], ENCODING.choices[encodings[k]]
        found.append(Lookup(table, *own, *choices, wraps[k], bits[k], padding[k], output))
    return found


@contextlib.contextmanager
def _in_table(number: int) -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(f"table {number}: {error}") from None


def _require(name: str, fact: Fact | None, types: Sequence[int], rank: int, why: str = "") -> None:
    if fact is not None and fact.element_type not in (UNKNOWN, *types):
        found = type_name(fact.element_type)
        raise InvalidInputError(f"{name} has type {found}, expected {one_of_types(types)}{why}")
    if fact is not None and fact.shape is not None and len(fact.shape) != rank:
        raise InvalidInputError(f"{name} has shape {format_shape(fact.shape)}, expected rank {rank}")


def _width(lookup: Lookup[Fact]) -> Dim:
    table, bits = lookup.table, lookup.bits
    if bits not in (0, *SCALE_TYPES):
        raise InvalidInputError(f"bits is {bits}, expected 0, 4 or 8")
    _require("table", table, [TensorProto.UINT8] if bits else FLOAT_TABLES, 2, f" (bits is {bits})")
    rows, columns = table.dim(0), table.dim(1)
    if isinstance(rows, int) and lookup.padding_row >= rows:
        raise InvalidInputError(f"padding_rows is {lookup.padding_row}, expected -1 or a row in [0, {rows})")
    if not bits or not isinstance(columns, int):
        return None if bits else columns
    if columns < (tail := 2 * SCALE_TYPES[bits].itemsize):
        raise InvalidInputError(
            f"table has rows of {columns} bytes, expected at least {tail} (scale and bias)"
        )
    return (columns - tail) * 8 // bits


def _check_own_inputs(lookup: Lookup[Fact], result_type: int) -> None:
    rank = 2 if lookup.segments is None else 1
    _require("indices", lookup.indices, INDEX, rank)
    _require("segments", lookup.segments, INDEX, 1)
    _require("weights", lookup.weights, T.types if result_type == UNKNOWN else [result_type], rank)
    if lookup.weights is not None:
        require_shape("weights", lookup.weights, lookup.indices.shape, "the shape of indices")


def _count(lookup: Lookup[Fact]) -> Dim:
    if lookup.segments is None:
        return lookup.indices.dim(0)
    return describe(Fact(shape=lookup.segments.shape), lookup.encoding).count


def _check_values(tables: Sequence[Lookup[Fact]], is_joined: bool) -> None:
    """Every table's segments, and then the indices that lie in its bags."""
    bounds: list[np.ndarray | None] = []
    for k, lookup in enumerate(tables[:1] if is_joined else tables):
        segments, total = lookup.segments, lookup.indices.dim(0)
        if segments is not None:
            with contextlib.nullcontext() if is_joined else _in_table(k):
                describe(segments, lookup.encoding, total, "indices")
        given = None if segments is None or not isinstance(total, int) else segments.value
        bounds.append(None if given is None else offsets_of(given, lookup.encoding, int(total or 0)))
    for k, lookup in enumerate(tables):
        values, rows, offsets = lookup.indices.value, lookup.table.dim(0), bounds[0 if is_joined else k]
        if values is None or not isinstance(rows, int) or (offsets is None and lookup.segments is not None):
            continue
        read = slice(None)
        if offsets is not None:
            count = (len(offsets) - 1) // (len(tables) if is_joined else 1)
            first = k * count if is_joined else 0
            read = slice(offsets[first], offsets[first + count])
        least = -rows if lookup.wraps else 0
        if not (good := (values[read] >= np.int64(least)) & (values[read] < np.int64(rows))).all():
            everywhere = np.ones(values.shape, bool)
            everywhere[read] = good
            with _in_table(k):
                require_all("indices", values, everywhere, f"an index in [{least}, {rows})")


def _shapes(call: Call) -> list[Shape | None]:
    joined = [call.inputs.get(name) for name in ("indices", "segments", "weights", "empty_values")]
    tables = lookups([*joined, *call.variadic("tensors")], call.attrs)
    is_joined, outputs = joined[0] is not None, tables[-1].output + 1
    if call.num_outputs not in (None, outputs):
        raise InvalidInputError(
            f"has {call.num_outputs} outputs, expected {outputs} (the length of sections)"
        )
    if joined[3] is not None:
        require_shape("empty_values", joined[3], (len(tables),), "one per table")
    result_type = next((fact.element_type for fact in joined[2:] if fact is not None), TensorProto.FLOAT)
    shared: Dim = None
    if is_joined:
        _check_own_inputs(tables[0], result_type)
        if isinstance(total := _count(tables[0]), int) and total % len(tables):
            raise InvalidInputError(
                f"segments describes {total} bags, expected a multiple of {len(tables)} (the tables)"
            )
        shared = total // len(tables) if isinstance(total, int) else total if len(tables) == 1 else fresh()

    shapes: list[Shape | None] = []
    for _, section in itertools.groupby(enumerate(tables), lambda pair: pair[1].output):
        count, widths = shared, []
        for k, lookup in section:
            with _in_table(k):
                widths.append(_width(lookup))
                if not is_joined:
                    _check_own_inputs(lookup, result_type)
                    if differ(own := _count(lookup), count):
                        raise InvalidInputError(f"has {own} bags, expected {count} (as the table before it)")
                    count = better_known(count, own)
        known = [width for width in widths if isinstance(width, int)]
        width = sum(known) if known == widths else widths[0] if len(widths) == 1 else None
        shapes.append(tuple(fresh() if dim is None else dim for dim in (count, width)))
    _check_values(tables, is_joined)
    return shapes


SIGNATURE = Signature(
    "EmbeddingBags",
    "EmbeddingBag on each of F tables, with the results side by side. They accumulate in float32, and have "
    "the type of `weights` and `empty_values`, or float32 without those.\n\n"
    "With `indices` and `segments`, the lookups are joined as in a KeyedJaggedTensor: `segments` describes "
    "F × N bags, the first table's N first, and `tensors` holds the tables. Without them, each table in "
    "`tensors` is followed by its own indices, segments and weights, as `segmented` and `weighted` say. "
    "Indices in no bag are not read.\n\n"
    "A table is [V, width] floats, or uint8 rows in FBGEMM's row-wise layouts, where a value stands for "
    "`value * scale + bias`. An 8-bit row has a byte per value, then a float32 scale and bias. A 4-bit row "
    "has two values per byte, the first in the low bits, then a float16 scale and bias. Both are "
    "little-endian.",
    inputs=(
        Input("indices", index_type("indices"), "[T]: those of all tables.", rank=(1, 1), optional=True),
        replace(SEGMENTS, doc="The F × N bags, as `encoding` says.", optional=True),
        Input("weights", T, "[T]: one per index.", rank=(1, 1), optional=True),
        Input(
            "empty_values",
            T,
            "[F]: each table's result for an empty bag. The default is 0, or 1 for `prod`.",
            rank=(1, 1),
            optional=True,
        ),
        Input(
            "tensors",
            _ANY_PART,
            "The tables, with any inputs of their own. A table may be given several times.",
            rank=(1, 2),
            variadic=True,
            homogeneous=False,
        ),
    ),
    outputs=(Output("bags", T, "[N, the sum of the widths]: one per section.", variadic=True),),
    attributes=(
        REDUCTION,
        ENCODING,
        WRAP_NEGATIVE,
        Attribute(
            "reductions",
            "ints",
            None,
            "Per table, in place of `reduction`: 0 is sum, 1 mean, 2 max, 3 min and 4 prod.",
            minimum=0,
            maximum=4,
        ),
        Attribute(
            "encodings",
            "ints",
            None,
            "Per table with its own inputs, in place of `encoding`: 0 is lengths, 1 offsets and 2 starts.",
            minimum=0,
            maximum=2,
        ),
        Attribute("wraps", "ints", None, "Per table, in place of `wrap_negative`.", minimum=0, maximum=1),
        Attribute(
            "bits",
            "ints",
            None,
            "Per table: 8 or 4 for quantized rows, and 0, the default, for floats.",
            minimum=0,
            maximum=8,
        ),
        Attribute(
            "padding_rows",
            "ints",
            None,
            "Per table: the row whose entries are skipped and not counted, or -1, the default, for none.",
            minimum=-1,
        ),
        Attribute(
            "segmented",
            "ints",
            None,
            "Per table: 1, the default, if segments follow its [T] indices; 0 if those are [N, L].",
            minimum=0,
            maximum=1,
        ),
        Attribute(
            "weighted",
            "ints",
            None,
            "Per table: 1 if its own inputs end with weights, of the results' type and its indices' shape.",
            minimum=0,
            maximum=1,
        ),
        Attribute(
            "sections",
            "ints",
            None,
            "How many tables each output holds; by default one holds all. Unless the lookups are joined, "
            "outputs may differ in N.",
            minimum=1,
            maximum=2**31 - 1,
        ),
    ),
    rule=_shapes,
    since_version=2,
)
