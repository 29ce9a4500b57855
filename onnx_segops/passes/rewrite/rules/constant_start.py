"""A scatter of ours whose ``initial`` is one number that takes no part, into one that only knows N.

PyTorch models scatter into zeros. Dropping those saves building them, and lets the later fusions apply.
"""

import onnx_ir as ir

from onnx_segops.passes.patterns import scatters
from onnx_segops.passes.rewrite.rules._writing import changed, counted
from onnx_segops.passes.rewrite.site import Fusion, Site


def _rewrite(site: Site) -> ir.Value | None:
    found = scatters.read(site.facts, site.node)
    if found is None or found.initial is None or (fill := site.facts[found.initial].fill) is None:
        return None
    if found.include_initial and fill != {"sum": 0, "prod": 1}.get(found.reduction):
        return None
    empty = None if fill == int(found.reduction == "prod") else site.scalar(fill, found.initial)
    inputs = {"initial": None, "num_segments": site.size(found.count), "empty_value": empty}
    return counted(changed(site, site.node, None, include_initial=None, **inputs))


FUSION = Fusion(2, scatters.OURS, _rewrite)
