"""What ``optimize`` and ``diagnose`` have to say."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    """One remark on one node.

    ``kind`` is ``rewrite`` (the message names its replacement), ``left`` (a near miss), ``wrong`` (a known
    faulty export), ``risk`` (it goes wrong on some inputs or settings, or may be a faulty export) or
    ``repaired`` (a fault that ``repair=True`` corrects). ``rule`` names the rewrite, or the rewrites that
    followed one another, or the known fault.
    """

    kind: Literal["rewrite", "left", "wrong", "risk", "repaired"]
    node: str
    message: str
    rule: str = ""

    def __str__(self) -> str:
        return f"{self.kind}: {self.node}: {self.message}" + (f" [{self.rule}]" if self.rule else "")
