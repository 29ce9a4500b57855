"""The form of a known fault: a name, a pattern, conditions, what goes wrong, and perhaps a repair."""

import abc
from typing import ClassVar, Literal

import onnx_ir as ir

from onnx_segops.passes.analysis.origin import Converter, Origin
from onnx_segops.passes.rewrite.rule import Rewrite

EXPORT_AGAIN = "export with onnx_segops.torch.export"


class Hazard(Rewrite):
    """A sign that an export is wrong, or goes wrong on some inputs, in a file that ``converters`` wrote.

    ``replace`` is its repair. It may write opset 18, and gives the reason with ``require`` where the meaning
    cannot be told. Other repairs may have changed sizes, so it reads them from tensors, not from the facts.
    """

    converters: ClassVar[Converter] = Converter.ANY
    # The repair changes the shape of the result.
    resizes: ClassVar[bool] = False
    # It is reported only where no other hazard is.
    is_fallback: ClassVar[bool] = False
    # A plain ``optimize`` ends it too.
    ends_with_rewrite: ClassVar[bool] = False

    origin: Origin
    kind: Literal["wrong", "risk"] = "wrong"
    # What to do without the repair, and what the repair has done.
    advice: str = ""
    change: str = ""

    @property
    def culprit(self) -> ir.Node:
        """The node that the finding names."""
        return self.node

    @abc.abstractmethod
    def effect(self) -> str:
        """What goes wrong."""

    def replace(self) -> ir.Value:
        raise NotImplementedError

    @classmethod
    def has_repair(cls) -> bool:
        return cls.replace is not Hazard.replace
