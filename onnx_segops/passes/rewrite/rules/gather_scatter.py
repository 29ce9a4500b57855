"""A ScatterReduce of gathered, perhaps weighted, rows, into GatherScatterReduce."""

import onnx_ir as ir

from onnx_segops.passes.analysis.nodes import attribute, operands
from onnx_segops.passes.patterns import idioms
from onnx_segops.passes.rewrite.rules._writing import changed, weights
from onnx_segops.passes.rewrite.site import Fusion, Site


def _rewrite(site: Site) -> ir.Value | None:
    data = operands(site.node)[0]
    rows, count = idioms.weighted_lookup(site.facts, data), site.facts[data].rows
    if rows is None or count is None:
        return None
    source = site.vector(rows.index, count)
    # Gather counts negative indices from the end, and the one attribute covers both indices.
    return changed(
        site,
        site.node,
        "GatherScatterReduce",
        data=rows.table,
        source=source,
        weights=weights(site, rows, count),
        wrap_negative=1,
        reduction=attribute(site.node, "reduction", "sum"),
    )


FUSION = Fusion(5, ("ScatterReduce",), _rewrite)
