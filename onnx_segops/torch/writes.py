"""Assignments such as ``out[g] = ...`` in a loop that stays one.

Each round gives the places that it writes and their values. The last round writes them all, which is right
unless something has used the tensor since the first.
"""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from onnx_segops.torch import internals


@dataclass
class Writes:
    """Those of one line to one tensor."""

    target: Tensor
    places: list[Tensor] = field(default_factory=list)
    values: list[Tensor] = field(default_factory=list)

    def add(self, places: Tensor, value: Any) -> None:
        kind: dict[str, Any] = {"dtype": self.target.dtype, "device": self.target.device}
        value = value.to(**kind) if isinstance(value, Tensor) else torch.full((), value, **kind)
        value, places = torch.broadcast_tensors(value, places)[0].flatten(), places.flatten()
        self.places.append(places)
        self.values.append(value[_count(places) + places * 0])  # So even a constant depends on its round.

    @property
    def is_target_used(self) -> bool:
        first: Any = internals.node_of(self.values[0])
        later = (node for node in first.graph.nodes if node > first)
        readers = (node for node in later if not isinstance(node.meta.get("val"), torch.SymInt))
        read = (source.meta.get("val") for node in readers for source in node.all_input_nodes)
        return any(isinstance(x, Tensor) and internals.share_memory(x, self.target) for x in read)

    def apply(self, places: Tensor, values: Tensor) -> None:
        """Given those of all rounds. Of several writes to one place, the last counts."""
        old = self.target.flatten()
        last = _count(old).scatter_reduce(0, places, _count(places) + old.shape[0], "amax")
        self.target.copy_(torch.cat([old, values])[last].view(self.target.shape))


@dataclass
class Additions(Writes):
    """Those of ``index_add_``, whose places are positions along ``dim``."""

    dim: int = 0

    def add(self, places: Tensor, value: Any) -> None:
        self.places.append(places := places.flatten())
        self.values.append(value.movedim(self.dim, 0).index_select(0, _count(places) + places * 0))

    def apply(self, places: Tensor, values: Tensor) -> None:
        self.target.index_add_(self.dim, places, values.movedim(0, self.dim))


def places_of(x: Tensor, index: Any) -> Tensor:
    """Where the elements of ``x[index]`` lie in the flattened ``x``."""
    places = torch.arange(x.numel(), device=x.device).view(x.shape)
    return internals.call_as_traced(Tensor.__getitem__, places, index)  # type: ignore[no-any-return]


def _count(vector: Tensor) -> Tensor:
    return torch.arange(vector.shape[0], device=vector.device)
