import itertools

import onnx_ir as ir

from onnx_segops.passes.analysis.nodes import RESHAPES, attribute, kind, readers
from onnx_segops.passes.patterns import idioms, scatters
from onnx_segops.passes.patterns.expressions import anything, op, v
from onnx_segops.passes.rewrite.editing import REPLACES
from onnx_segops.passes.rewrite.rule import Rewrite, Stage, only_if
from onnx_segops.passes.rewrite.rules._writing import DROPPING, changed

_COPIES = (*RESHAPES, "Cast", "Identity")
_MOST_READERS = 256


class DroppingSoftmax(Rewrite):
    """TensorFlow's attention drops a negative id in its sum, so its softmax does too.

    Both then see the same edges, and can be compiled together.
    """

    name = "dropping-softmax"
    stage = Stage.GATHERS
    pattern = op.ScatterSoftmax(anything, v.index, wrap_negative=0, drop_negative=0)
    since_version = 2
    index: ir.Value

    def check(self) -> None:
        only_if(REPLACES in self.node.meta)
        ids = idioms.elements(self.facts, self.index)
        nearby = itertools.islice(readers(ids, _COPIES), _MOST_READERS)
        others = (node for node in nearby if kind(node) in scatters.OURS)
        only_if(any(attribute(node, "drop_negative", 0) and self._index_of(node) is ids for node in others))

    def _index_of(self, node: ir.Node) -> ir.Value | None:
        found = scatters.read_any(self.facts, node)
        return None if found is None else found.index

    def replace(self) -> ir.Value:
        return changed(self, self.node, **DROPPING)
