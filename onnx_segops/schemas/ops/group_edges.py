from dataclasses import replace

import numpy as np
from onnx import TensorProto

from onnx_segops.errors import InvalidInputError
from onnx_segops.schemas import reductions
from onnx_segops.schemas.facts import Dim, Fact, Shape, better_known, fresh, require_all, require_shape
from onnx_segops.schemas.signature import (
    INT64,
    Attribute,
    Call,
    Input,
    Output,
    Signature,
    TypeVariable,
    index_type,
)

INT32 = TypeVariable("Tint32", (TensorProto.INT32,))
# Positions and rows are int32, which halves what every layer reads.
MOST = 2**31 - 2


def _shapes(call: Call) -> list[Shape | None]:
    index, source = call.inputs["index"], call.inputs.get("source")
    removes, adds = call.attrs["remove_loops"], call.attrs["add_loops"]
    edges = _check_source(call)
    count = reductions.given_segment_count(call.inputs.get("num_segments"))
    if adds and count is None:
        raise InvalidInputError("num_segments is missing, and add_loops needs it")
    _check_limit("num_segments", count)
    added = count if adds else 0
    if isinstance(edges, int) and isinstance(added, int):
        _check_limit("the number of edges", edges + added)
    if source is not None:
        _check_source_counts(call.inputs["num_sources"], added)

    kept: np.ndarray | None = np.array(True)
    if removes and source is not None:
        kept = None if index.value is None or source.value is None else index.value != source.value
    if kept is None:
        return _outputs(count, fresh(), source)
    if source is not None:
        _check_sources(call, kept)
    if index.value is not None:
        _check_index(call, index.value.astype(np.int64), kept, count)
        if count is None:
            count = int(index.value.max(initial=-1, where=kept)) + 1
    edges = int(kept.sum()) if removes else edges
    if added != 0:
        edges = edges + added if isinstance(edges, int) and isinstance(added, int) else None
    return _outputs(count, fresh() if edges is None else edges, source)


def _outputs(count: Dim, edges: Dim, source: Fact | None) -> list[Shape | None]:
    sources = (0, edges) if source is None else source.shape and (*source.shape[:-1], edges)
    return [(count + 1 if isinstance(count, int) else fresh(),), (edges,), sources]


def _check_source(call: Call) -> Dim:
    """Returns the number of edges that are given."""
    edges, source = call.inputs["index"].dim(0), call.inputs.get("source")
    if (source is None) != ("num_sources" not in call.inputs):
        raise InvalidInputError("source and num_sources come together, and one is missing")
    if source is None:
        if call.attrs["remove_loops"]:
            raise InvalidInputError("source is missing, and remove_loops needs it")
        return edges
    if call.attrs["remove_loops"] or call.attrs["add_loops"]:
        require_shape("source", source, (edges,), "with loops, the shape of index")
    if source.shape is None:
        return edges
    require_shape("source", source, (*source.shape[:-1], edges), "one per element of index")
    require_shape("num_sources", call.inputs["num_sources"], source.shape[:-1], "one per row of source")
    return better_known(edges, source.shape[-1])


def _check_source_counts(counts: Fact, loops: Dim) -> None:
    if (values := counts.value) is not None:
        least = loops if isinstance(loops, int) else 0
        require_all("num_sources", values, (values >= least) & (values <= MOST), f"{least} to {MOST}")


def _check_limit(what: str, size: Dim) -> None:
    if isinstance(size, int) and size > MOST:
        raise InvalidInputError(f"{what} is {size}, expected at most {MOST}")


def _check_sources(call: Call, kept: np.ndarray) -> None:
    values, counts = call.inputs["source"].value, call.inputs["num_sources"].value
    if values is None or counts is None:
        return
    lowest = -counts * (call.attrs["wrap_negative"] or call.attrs["wrap_sources"])
    good = ~kept | ((values >= lowest[..., None]) & (values < counts[..., None]))
    if not good.all():
        row = np.unravel_index(np.argmin(good), good.shape)[:-1]
        require_all("source", values, good, f"an index in [{lowest[row]}, {counts[row]})")


def _check_index(call: Call, values: np.ndarray, kept: np.ndarray, count: Dim) -> None:
    if isinstance(count, str):
        return
    drops, limit = call.attrs["drop_negative"], MOST if count is None else count
    least = -limit if count is not None and call.attrs["wrap_negative"] and not drops else 0
    good = ~kept | ((values < limit) & (drops | (values >= least)).astype(bool))
    is_open = count is None and not good.all() and values[np.argmin(good)] < 0
    require_all(
        "index", values, good, "an index of at least 0" if is_open else f"an index in [{least}, {limit})"
    )


SIGNATURE = Signature(
    "GroupEdges",
    "Sorts a graph's edges by the segment that they lead to, stably, for any number of MessagePassing nodes. "
    f"Loops are removed first, and then added, which leaves P edges. Each count is at most {MOST:,}.",
    inputs=(
        Input("index", index_type("index"), "[E]: the segment of each edge, in any order.", rank=(1, 1)),
        reductions.NUM_SEGMENTS,
        Input(
            "source",
            index_type("source"),
            "[E] or [S, E]: the rows of tables that each edge reads.",
            rank=(1, 2),
            optional=True,
        ),
        Input(
            "num_sources",
            INT64,
            "0-D or [S]: how many rows those tables have. It comes with `source`.",
            rank=(0, 1),
            optional=True,
            host=True,
        ),
    ),
    outputs=(
        Output(
            "segments", INT64, "[N+1]: offsets into the sorted edges. Dropped edges lie before the first."
        ),
        Output("order", INT32, "[P]: where each sorted edge stood, once loops were edited.", optional=True),
        Output("sources", INT32, "[P] or [S, P]: `source`, sorted and never negative.", optional=True),
    ),
    attributes=(
        reductions.WRAP_NEGATIVE,
        replace(reductions.DROP_NEGATIVE, since_version=1),
        Attribute(
            "remove_loops", "flag", 0, "With 1, an edge whose `source` equals its `index` is left out."
        ),
        Attribute(
            "add_loops", "flag", 0, "With 1, an edge from i to i follows the others, for each i below N."
        ),
        Attribute("wrap_sources", "flag", 0, "With 1, `wrap_negative` holds for `source` in any case."),
    ),
    rule=_shapes,
    since_version=2,
)
