"""What a model declares of its tensors' shapes, and how much of that is believed.

onnxruntime checks the ranks and the numbers on the model's inputs, and nothing else. Exporters write wrong
shapes on other tensors, and users give one name, such as "batch", to sizes that differ.
"""

import enum
import itertools
from collections.abc import Hashable

import onnx_ir as ir

from onnx_segops.passes.analysis.inference import Inferred
from onnx_segops.passes.analysis.nodes import kind
from onnx_segops.passes.analysis.sizes import Size, renamed, unknown
from onnx_segops.schemas.types import FLOAT, UNKNOWN

_PLACEHOLDERS = (None, "", "?", "*", "-1", "None", "unk", "dynamic")


class Trust(enum.IntEnum):
    NOTHING = enum.auto()
    NUMBERS = enum.auto()  # Ranks and fixed sizes.
    NAMES = enum.auto()  # Also that dimensions with the name of an input's are equal to it.


class Declarations:
    """``believed`` collects the tensors that were taken on ``trust``, and ``tempting`` the levels of trust
    that would have told more of one.
    """

    def __init__(self, graph: ir.Graph, trust: Trust) -> None:
        self.trust, self.inputs = trust, frozenset(graph.inputs)
        self.believed: set[ir.Value] = set()
        self.tempting: set[Trust] = set()
        self.first_named: dict[str | None, tuple[ir.Value, int]] = {}
        self._names: dict[Hashable, Hashable] = {}
        for value in graph.inputs:
            for axis, dim in enumerate(value.shape or ()):
                if not isinstance(dim, int) and dim.value not in _PLACEHOLDERS:
                    self.first_named.setdefault(dim.value, (value, axis))
                    self._names[value, axis] = dim.value

    def of(self, value: ir.Value, checked: Trust = Trust.NOTHING) -> Inferred:
        element_type = int((value.dtype if isinstance(value.type, ir.TensorType) else None) or UNKNOWN)
        producer = value.producer()
        if value.shape is None:
            return element_type, None
        if value in self.inputs:
            checked = Trust.NUMBERS
        elif element_type not in FLOAT and (producer is None or kind(producer) == "Loop"):
            # torch's bags hold loops over counters and lists of ids, where a check would hide the idiom.
            return element_type, [None] * len(value.shape)
        shapes = {level: self._shape(value, value.shape, max(level, checked)) for level in Trust}
        self.tempting.update(more for less, more in itertools.pairwise(Trust) if shapes[less] != shapes[more])
        if shapes[self.trust] != shapes[Trust.NOTHING]:
            self.believed.add(value)
        return element_type, shapes[self.trust]

    def are_named_alike(self, a: Size | None, b: Size | None) -> bool:
        """Whether two sizes are equal if the inputs' dimensions that share a name are."""
        return a is not None and b is not None and renamed(a, self._names) == renamed(b, self._names)

    def _shape(self, value: ir.Value, shape: ir.Shape, trust: Trust) -> list[Size | None] | None:
        if trust is Trust.NOTHING:  # A subgraph's input has its rank.
            return [None] * len(shape) if value.producer() is None else None
        dims: list[Size | None] = []
        for axis, dim in enumerate(shape):
            if isinstance(dim, int):
                dims.append(dim if dim >= 0 else None)
            else:
                first = self.first_named.get(dim.value)
                dims.append(
                    unknown(dim.value) if first and (trust is Trust.NAMES or first == (value, axis)) else None
                )
        return dims
