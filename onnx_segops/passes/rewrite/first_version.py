"""Takes what the rewrites have written back to version 1 of the domain, for an older library."""

import onnx_ir as ir

from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.shapes import TO_THE_END
from onnx_segops.passes.patterns import scatters
from onnx_segops.passes.patterns.expressions import one_of
from onnx_segops.passes.rewrite.driver import Rewriter
from onnx_segops.passes.rewrite.rule import Rewrite, known
from onnx_segops.passes.rewrite.rules._writing import as_int64, changed
from onnx_segops.schemas import DOMAIN


class _SpareSegment(Rewrite):
    """Every id moves up by one, and the dropped rows go to a first segment that is then cut off.

    No rewrite gives a scatter both ``drop_negative`` and ``initial``.
    """

    name = "spare-segment"
    pattern = one_of(*scatters.OURS)(drop_negative=1)

    def replace(self) -> ir.Value:
        op, given = self.op, scatters.inputs_by_name(self.node)
        ids, count = as_int64(self, known(given["index"])), given["num_segments"]
        index = op.Where(op.Less(ids, 0), 0, op.Add(ids, 1))
        count = None if count is None else op.Add(count, 1)
        result = changed(self, self.node, index=index, num_segments=count, drop_negative=None)
        return op.Slice(result, [1], [TO_THE_END])


def keep_to_first_version(model: ir.Model, facts: Facts) -> None:
    Rewriter(model, facts).sweep([_SpareSegment])
    for imports in (model.opset_imports, *(function.opset_imports for function in model.functions.values())):
        if DOMAIN in imports:
            imports[DOMAIN] = 1
