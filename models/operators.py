"""One-node models. Inputs and outputs have the names in the operator's schema.

``row_shape`` gives the axes after the first, each a size or a symbol. A flag named after an optional
input or output adds it. Other keywords are the node's attributes.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike

from onnx_segops.models.builder import ModelBuilder
from onnx_segops.schemas import SIGNATURES
from onnx_segops.schemas.facts import Dim
from onnx_segops.schemas.ops.interpolate import MODE_RANKS
from onnx_segops.schemas.program import parse
from onnx_segops.schemas.types import DTYPES

Axes = Sequence[Dim]
_ROW = ("width",)
_SUM_OF_NEIGHBOURS = "version 1\n%0 = source $0 8 0\n%1 = sum %0\noutput %1 8"


def _one_node(
    op: str,
    shapes: Sequence[Axes | None],
    attrs: dict[str, Any],
    dtype: DTypeLike = np.float32,
    index_dtype: DTypeLike = np.int64,
    outputs: Sequence[str] | None = None,
) -> onnx.ModelProto:
    signature = SIGNATURES[op]
    b = ModelBuilder(signature.function_name)
    inputs = []
    for spec, shape in zip(signature.inputs_for(len(shapes)), shapes, strict=True):
        fixed = DTYPES[spec.type.types[0]] if len(spec.type.types) == 1 else index_dtype
        inputs.append(
            None if shape is None else b.input(spec.name, dtype if spec.type.is_data else fixed, shape)
        )
    names = outputs or [spec.name for spec in signature.returning({}).outputs]
    return b.finish(*b.several(op, len(names), *inputs, out=names, **attrs))


def _scalar(present: bool) -> Axes | None:
    return () if present else None


def _segments(attrs: dict[str, Any]) -> Axes:
    return ["boundaries" if attrs.get("encoding") == "offsets" else "N"]


def pack_segments(
    *,
    dtype: DTypeLike = np.float32,
    index_dtype: DTypeLike = np.int64,
    row_shape: Axes = _ROW,
    pad_value: bool = False,
    presence_mask: bool = True,
    **attrs: Any,
) -> onnx.ModelProto:
    shapes = [_segments(attrs), ["T", *row_shape], _scalar(pad_value)]
    return _one_node("PackSegments", shapes, attrs, dtype, index_dtype, None if presence_mask else ["packed"])


def unpack_segments(
    *, dtype: DTypeLike = np.float32, index_dtype: DTypeLike = np.int64, row_shape: Axes = _ROW, **attrs: Any
) -> onnx.ModelProto:
    return _one_node("UnpackSegments", [_segments(attrs), ["N", "L", *row_shape]], attrs, dtype, index_dtype)


def split_by_ref(*, dtype: DTypeLike = np.float32, row_shape: Axes = _ROW, **attrs: Any) -> onnx.ModelProto:
    """The outputs are ``part_0``, ``part_1``, and so on. With no attributes, there are two equal parts."""
    attrs = SIGNATURES["SplitByRef"].parse_attributes(attrs or {"num": 2})
    parts = [f"part_{k}" for k in range(attrs["num"] or len(attrs["sections"] or [0]))]
    return _one_node("SplitByRef", [["T", *row_shape]], attrs, dtype, outputs=parts)


def interpolate(
    *,
    dtype: DTypeLike = np.float32,
    rank: int | None = None,
    size: bool = False,
    scale_per_axis: bool = False,
    **attrs: Any,
) -> onnx.ModelProto:
    """Takes a 0-D ``scale`` by default. The rank follows from the mode or the layout, or else is 4."""
    rank = rank or MODE_RANKS.get(attrs.get("mode", "")) or len(attrs.get("data_format") or "NCHW")
    axes = list(attrs.get("data_format") or "NC" + "DHW"[5 - rank :])
    scale = None if size else [rank - 2] if scale_per_axis else []
    return _one_node("Interpolate", [axes, scale, [rank - 2] if size else None], attrs, dtype)


def fetch(*, dtype: DTypeLike = np.float32, row_shape: Axes = _ROW, **attrs: Any) -> onnx.ModelProto:
    """With ``dims``, X has their rank."""
    dims = attrs.get("dims")
    shape = ["T", *row_shape] if dims is None else [f"axis_{axis}" for axis in range(len(dims))]
    return _one_node("Fetch", [shape], attrs, dtype)


def merge_selected_rows(
    *, dtype: DTypeLike = np.float32, index_dtype: DTypeLike = np.int64, row_shape: Axes = _ROW, **attrs: Any
) -> onnx.ModelProto:
    return _one_node("MergeSelectedRows", [["T"], ["T", *row_shape]], attrs, dtype, index_dtype)


def segment_reduce(
    *,
    dtype: DTypeLike = np.float32,
    index_dtype: DTypeLike = np.int64,
    row_shape: Axes = _ROW,
    empty_value: bool = False,
    arg: bool = False,
    **attrs: Any,
) -> onnx.ModelProto:
    shapes = [["T", *row_shape], _segments(attrs), _scalar(empty_value)]
    return _one_node("SegmentReduce", shapes, attrs, dtype, index_dtype, ["reduced", "arg"][: 1 + arg])


def segment_softmax(
    *, dtype: DTypeLike = np.float32, index_dtype: DTypeLike = np.int64, row_shape: Axes = _ROW, **attrs: Any
) -> onnx.ModelProto:
    return _one_node("SegmentSoftmax", [["T", *row_shape], _segments(attrs)], attrs, dtype, index_dtype)


def segment_mat_mul(
    *, dtype: DTypeLike = np.float32, index_dtype: DTypeLike = np.int64, bias: bool = False, **attrs: Any
) -> onnx.ModelProto:
    weights = ["N", "M", "K"] if attrs.get("transposed_weights") else ["N", "K", "M"]
    shapes = [["T", "K"], _segments(attrs), weights, ["N", "M"] if bias else None]
    return _one_node("SegmentMatMul", shapes, attrs, dtype, index_dtype)


def segment_ids(*, index_dtype: DTypeLike = np.int64, **attrs: Any) -> onnx.ModelProto:
    return _one_node("SegmentIds", [_segments(attrs)], attrs, index_dtype=index_dtype)


def embedding_bag(
    *,
    dtype: DTypeLike = np.float32,
    index_dtype: DTypeLike = np.int64,
    row_shape: Axes = _ROW,
    segments: bool = True,
    weights: bool = False,
    empty_value: bool = False,
    **attrs: Any,
) -> onnx.ModelProto:
    """Without ``segments``, the indices are [N, L]."""
    indices: Axes = ["T"] if segments else ["N", "L"]
    shapes: list[Axes | None] = [["V", *row_shape], indices, _segments(attrs) if segments else None]
    shapes += [indices if weights else None, _scalar(empty_value)]
    return _one_node("EmbeddingBag", shapes, attrs, dtype, index_dtype)


def embedding_bags(
    *,
    widths: Sequence[int] = (4, 8),
    dtype: DTypeLike = np.float32,
    index_dtype: DTypeLike = np.int64,
    joined: bool = True,
    weights: bool = False,
    empty_values: bool = False,
    **attrs: Any,
) -> onnx.ModelProto:
    """Takes ``table_0``, ``table_1`` and so on, which are uint8 where ``bits`` says so, and gives ``bags_0``.

    Unless the lookups are ``joined``, table k has its own ``indices_k``, ``segments_k`` and ``weights_k``.
    """
    b = ModelBuilder("embedding_bags")
    attrs = {"weighted": [1] * len(widths)} | attrs if weights and not joined else attrs
    parsed = SIGNATURES["EmbeddingBags"].parse_attributes(attrs)

    def own(name: str, k: int, default: int) -> int:
        return dict(enumerate(parsed[name] or ())).get(k, default)

    def lookup(suffix: str, is_segmented: int, is_weighted: int) -> list[Any]:
        shape = [f"T{suffix}"] if is_segmented else [f"N{suffix}", f"L{suffix}"]
        return [
            b.input(f"indices{suffix}", index_dtype, shape),
            b.input(f"segments{suffix}", index_dtype, [f"S{suffix}"]) if is_segmented else None,
            b.input(f"weights{suffix}", np.float32, shape) if is_weighted else None,
        ]

    inputs = lookup("", True, weights) if joined else [None] * 3
    inputs.append(b.input("empty_values", np.float32, [len(widths)]) if empty_values else None)
    for k, width in enumerate(widths):
        bits = own("bits", k, 0)
        columns = width * bits // 8 + bits if bits else width
        inputs.append(b.input(f"table_{k}", np.uint8 if bits else dtype, [f"V_{k}", columns]))
        if not joined:
            inputs += [
                value for value in lookup(f"_{k}", own("segmented", k, 1), own("weighted", k, 0)) if value
            ]
    names = [f"bags_{k}" for k in range(len(parsed["sections"] or [0]))]
    return b.finish(*b.several("EmbeddingBags", len(names), *inputs, out=names, **attrs))


def scatter_reduce(
    *,
    dtype: DTypeLike = np.float32,
    index_dtype: DTypeLike = np.int64,
    row_shape: Axes = _ROW,
    num_segments: bool = False,
    initial: bool = False,
    empty_value: bool = False,
    arg: bool = False,
    **attrs: Any,
) -> onnx.ModelProto:
    optional = [_scalar(num_segments), ["N", *row_shape] if initial else None, _scalar(empty_value)]
    shapes = [["T", *row_shape], ["T"], *optional]
    return _one_node("ScatterReduce", shapes, attrs, dtype, index_dtype, ["reduced", "arg"][: 1 + arg])


def gather_scatter_reduce(
    *,
    dtype: DTypeLike = np.float32,
    index_dtype: DTypeLike = np.int64,
    row_shape: Axes = _ROW,
    num_segments: bool = False,
    initial: bool = False,
    weights: bool = False,
    weight_row_shape: Axes = (),
    empty_value: bool = False,
    **attrs: Any,
) -> onnx.ModelProto:
    shapes: list[Axes | None] = [["V", *row_shape], ["T"], ["T"], _scalar(num_segments)]
    shapes += [["N", *row_shape] if initial else None, ["T", *weight_row_shape] if weights else None]
    return _one_node("GatherScatterReduce", [*shapes, _scalar(empty_value)], attrs, dtype, index_dtype)


def scatter_softmax(
    *,
    dtype: DTypeLike = np.float32,
    index_dtype: DTypeLike = np.int64,
    row_shape: Axes = _ROW,
    num_segments: bool = False,
    **attrs: Any,
) -> onnx.ModelProto:
    shapes: list[Axes | None] = [["T", *row_shape], ["T"], _scalar(num_segments)]
    return _one_node("ScatterSoftmax", shapes, attrs, dtype, index_dtype)


def search_sorted(
    *, dtype: DTypeLike = np.float32, leading_shape: Axes = (), **attrs: Any
) -> onnx.ModelProto:
    """``leading_shape`` gives the axes before the last, in both inputs."""
    return _one_node("SearchSorted", [[*leading_shape, "N"], [*leading_shape, "M"]], attrs, dtype)


def neighbors(
    *,
    dtype: DTypeLike = np.float32,
    index_dtype: DTypeLike = np.int64,
    width: Dim = "D",
    segments: bool = False,
    **attrs: Any,
) -> onnx.ModelProto:
    """With neither ``k`` nor ``radius``, k is 16."""
    clouds = _segments(attrs) if segments else None
    attrs = attrs if attrs.keys() & {"k", "radius"} else {"k": 16, **attrs}
    return _one_node("Neighbors", [["P", width], ["Q", width], clouds, clouds], attrs, dtype, index_dtype)


def farthest_points(
    *,
    dtype: DTypeLike = np.float32,
    index_dtype: DTypeLike = np.int64,
    width: Dim = "D",
    segments: bool = False,
    counts: bool = False,
    **attrs: Any,
) -> onnx.ModelProto:
    shapes: list[Axes | None] = [
        ["P", width],
        _segments(attrs) if segments else None,
        ["N"] if counts else None,
    ]
    return _one_node("FarthestPoints", shapes, attrs, dtype, index_dtype)


def group_edges(
    *,
    index_dtype: DTypeLike = np.int64,
    num_segments: bool = False,
    source: bool = False,
    source_rows: Dim = None,
    **attrs: Any,
) -> onnx.ModelProto:
    """``source`` brings ``num_sources`` with it. It is [E], or with ``source_rows`` [S, E]."""
    rows = [] if source_rows is None else [source_rows]
    ends: list[Axes | None] = [[*rows, "E"], rows] if source else [None, None]
    return _one_node("GroupEdges", [["E"], _scalar(num_segments), *ends], attrs, index_dtype=index_dtype)


def message_passing(*, dtype: DTypeLike = np.float32, program: str | None = None) -> onnx.ModelProto:
    """The inputs are those that the program reads, and the outputs ``result_0``, ``result_1``, and so on.

    The default program sums each node's neighbours, in rows of 8.
    """
    program = _SUM_OF_NEIGHBOURS if program is None else program
    parsed = parse(program)
    steps, tensors = parsed.instructions, dict[int, Axes]()
    for step in steps:
        rows: dict[str, Axes] = {"segment": ["N"], "edge": ["P"], "source": [f"V{step.tensor}"], "shared": []}
        if step.tensor is not None:
            leading = [steps[step.operands[0]].width] if step.name == "matmul" else rows[step.name]
            tensors.setdefault(step.tensor, [*leading, step.width])
    names = {step.name for step in steps}
    source_rows = max((step.numbers[0] + 1 for step in steps if step.name == "source"), default=0)
    has_order = parsed.has_edge_results or "edge" in names or ("spread" in names and not source_rows)
    shapes: list[Axes | None] = [
        ["boundaries"] if has_order or names & {"source", "count"} else None,
        ["P"] if has_order else None,
        [source_rows, "P"] if source_rows > 1 else ["P"] if source_rows else None,
        *(tensors.get(k, ()) for k in range(max(tensors, default=0) + 1)),
    ]
    results = [f"result_{k}" for k in range(len(parsed.results))]
    return _one_node("MessagePassing", shapes, {"program": program}, dtype, outputs=results)
