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
Axis = tuple[ir.Value, int]


class Trust(enum.IntEnum):
    NOTHING = enum.auto()
    NUMBERS = enum.auto()  # Ranks and fixed sizes.
    WIDTHS = enum.auto()  # Also that rows of floats are as wide as an input's that has the same names.
    NAMES = enum.auto()  # Also that any dimension with the name of an input's is equal to it.


class Declarations:
    """``believed`` collects the tensors that were taken on ``trust``, and ``tempting`` the levels of trust
    that would have told more of one.
    """

    def __init__(self, graph: ir.Graph, trust: Trust) -> None:
        self.trust, self.inputs = trust, frozenset(graph.inputs)
        self.believed: set[ir.Value] = set()
        self.tempting: set[Trust] = set()
        # The first input and axis of each name, and of each name on a given axis of floats.
        self._first: dict[Hashable, Axis] = {}
        self._repeated: set[str | None] = set()
        self._names: dict[Hashable, Hashable] = {}
        for value in graph.inputs:
            names = [getattr(dim, "value", None) for dim in value.shape or ()]
            for axis, name in enumerate(names):
                if name not in _PLACEHOLDERS:
                    self._names[value, axis] = self._first.setdefault(name, (value, axis))
                    self._first.setdefault((name, axis, value.dtype in FLOAT), (value, axis))
                    self._repeated.update([name] if name in names[:axis] else ())

    def equal_axis(self, value: ir.Value, axis: int, trust: Trust) -> Axis | None:
        """The axis of an input that this one is declared equal to, if that is believed."""
        name = getattr((value.shape or ())[axis], "value", None)
        # One name on two axes of an input is mostly carelessness.
        if trust is Trust.NAMES and name not in self._repeated:
            return self._first.get(name)
        is_width = trust >= Trust.WIDTHS and axis > 0 and value.dtype in FLOAT
        return self._first.get((name, axis, True)) if is_width else None

    def of(self, value: ir.Value, checked: Trust = Trust.NOTHING) -> Inferred:
        element_type = int((value.dtype if isinstance(value.type, ir.TensorType) else None) or UNKNOWN)
        producer = value.producer()
        if value.shape is None or isinstance(value.type, ir.SequenceType):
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
                equal = self.equal_axis(value, axis, trust)
                dims.append(None if equal in (None, (value, axis)) else unknown(equal))
        return dims
