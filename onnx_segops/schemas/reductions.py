"""Declarations and checks that the reducing operators share."""

import numpy as np

from onnx_segops.errors import InvalidInputError
from onnx_segops.schemas.facts import (
    Dim,
    Fact,
    Shape,
    better_known,
    differ,
    fresh,
    require_all,
    require_shape,
)
from onnx_segops.schemas.signature import INT64, Attribute, Call, Input, Output, TypeVariable, index_type
from onnx_segops.schemas.types import INDEX, INT64_MAX, type_name

REDUCTION = Attribute(
    "reduction",
    "string",
    "sum",
    "How a segment's rows combine. NaN propagates through `max` and `min`. Integers refuse `mean`.",
    choices=("sum", "mean", "max", "min", "prod"),
)
WRAP_NEGATIVE = Attribute(
    "wrap_negative",
    "flag",
    0,
    "With 1, an index in [-n, 0) counts from the end, unless n is itself inferred from the indices.",
)
DROP_NEGATIVE = Attribute(
    "drop_negative",
    "flag",
    0,
    "With 1, a row whose `index` is negative belongs to no segment, as in TensorFlow, whatever "
    "`wrap_negative` says.",
    since_version=2,
)
INCLUDE_INITIAL = Attribute(
    "include_initial",
    "flag",
    1,
    "With 1, `initial` counts as one more row of each segment. With 0, it only fills the empty ones.",
)
ARG = Output(
    "arg",
    INT64,
    "[N, ...], under `max` and `min` only: the first row of `data` that holds the result, or T where no row "
    "of the segment does, as in torch_scatter.",
    optional=True,
    since_version=2,
)
INDEX_INPUT = Input("index", index_type("index"), "[T]: the segment of each row, in any order.", rank=(1, 1))
NUM_SEGMENTS = Input(
    "num_segments",
    INT64,
    "0-D: the number of segments, N. -1 counts as omitted.",
    rank=(0, 0),
    optional=True,
    host=True,
)


def empty_value(reduction: str) -> int:
    """The result for an empty segment, unless the input of that name gives another."""
    return int(reduction == "prod")


def empty_value_input(variable: TypeVariable) -> Input:
    doc = "0-D: the result for an empty segment. The default is 0, or 1 for `prod`."
    return Input("empty_value", variable, doc, rank=(0, 0), optional=True)


def initial_input(variable: TypeVariable) -> Input:
    doc = "[N, ...]: a starting row per segment; see `include_initial`."
    return Input("initial", variable, doc, rank=(1, None), optional=True)


def check_integer_data(call: Call) -> None:
    """Integers never pass through floats, so they have no mean and take no weights."""
    element_type = call.inputs["data"].element_type
    if element_type in INDEX and (call.attrs["reduction"] == "mean" or "weights" in call.inputs):
        use = "weights" if "weights" in call.inputs else "reduction mean"
        raise InvalidInputError(f"data has type {type_name(element_type)}, expected a float type with {use}")


def check_arg(call: Call) -> None:
    if call.has_output(1) and (reduction := call.attrs["reduction"]) not in ("max", "min"):
        raise InvalidInputError(f"attribute reduction is '{reduction}', expected max or min with output arg")


def check_indices(name: str, indices: Fact, count: Dim, wrap_negative: bool) -> None:
    """Checks constant indices into ``count`` rows or segments."""
    values = indices.value
    if values is None:
        return
    if isinstance(count, int):
        least = -count if wrap_negative else 0
        good = (values >= np.int64(least)) & (values < np.int64(count))
        require_all(name, values, good, f"an index in [{least}, {count})")
    elif not wrap_negative:
        require_all(name, values, values >= 0, "an index of at least 0")


def stated_segment_count(call: Call) -> Dim:
    """N as ``initial`` or ``num_segments`` gives it, with ``index`` checked. None if neither does."""
    count = given_segment_count(call.inputs.get("num_segments"))
    if "initial" in call.inputs:
        rows = call.inputs["initial"].dim(0)
        if differ(rows, count):
            raise InvalidInputError(f"num_segments is {count}, expected {rows} (the rows of initial)")
        count = better_known(rows, count)
        count = fresh() if count is None else count
    index = call.inputs["index"]
    if not call.attrs["drop_negative"]:
        check_indices("index", index, count, call.attrs["wrap_negative"] and count is not None)
    elif index.value is not None and isinstance(count, int):
        require_all("index", index.value, index.value < np.int64(count), f"an index in [0, {count})")
    return count


def scatter_shape(call: Call) -> Shape | None:
    """The [N, ...] result of reducing rows of ``data`` by ``index``."""
    count = stated_segment_count(call)
    if count is None:
        count = _inferred_segment_count(call.inputs["index"])
    shape = call.inputs["data"].with_leading(count)
    start = call.inputs.get("initial")
    if start is None or start.shape is None:
        return shape
    require_shape("initial", start, shape, "a row of data per segment")
    return start.with_leading(count) if shape is None else tuple(map(better_known, shape, start.shape))


def given_segment_count(fact: Fact | None) -> Dim:
    if fact is None:
        return None
    if fact.value is not None:
        require_all("num_segments", fact.value, fact.value >= -1, "at least -1")
        return None if fact.value == -1 else int(fact.value)
    known = fact.symbols[0] if fact.symbols else None
    return fresh() if known is None else known


def _inferred_segment_count(index: Fact) -> Dim:
    if index.value is None:
        return 0 if index.dim(0) == 0 else fresh()
    values = index.value.astype(np.int64)
    require_all("index", values, values < INT64_MAX, f"an index in [0, {INT64_MAX})")
    return int(values.max(initial=-1)) + 1
