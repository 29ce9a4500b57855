"""The arguments of one call of a model."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from onnx_segops.errors import InvalidInputError
from onnx_segops.torch import internals, registry

# The position of a tensor among the leaves, and an axis of it.
Axis = tuple[int, int]


def copied(tensor: torch.Tensor) -> torch.Tensor:
    """A leaf, by which a model can take a gradient if it can by the original."""
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


@dataclass(frozen=True)
class Inputs:
    leaves: list[Any]
    structure: Any

    @staticmethod
    def exactly(args: Any, kwargs: Mapping[str, Any] | None) -> "Inputs":
        inputs = Inputs(*internals.tree_flatten((tuple(args), dict(kwargs or {}))))
        if any(tensor.is_nested for tensor in inputs.tensors().values()):
            raise InvalidInputError(
                "a nested tensor cannot be an input: take its values and offsets, and call "
                "torch.nested.nested_tensor_from_jagged in forward"
            )
        return inputs

    @staticmethod
    def of(args: Any, kwargs: Mapping[str, Any] | None, module: Any) -> "Inputs":
        """A last dict holds keywords, as for ``torch.onnx.export``, if the module takes them as such."""
        args = _as_tuple(args)
        registry.meet((args, kwargs))
        if not kwargs and args and isinstance(args[-1], dict) and _takes(module, args[:-1], args[-1]):
            args, kwargs = args[:-1], args[-1]
        return Inputs.exactly(args, kwargs)

    def like(self, args: Any, label: str) -> "Inputs":
        """Another call, with its keywords in the order of this one's."""
        args, kwargs = _as_tuple(args), {}
        if len(args) > len(self.call()[0]) and isinstance(args[-1], dict):
            args, kwargs = args[:-1], args[-1]
        try:
            return replace(self, leaves=self.structure.flatten_up_to((args, kwargs)))
        except (TypeError, ValueError) as error:
            raise InvalidInputError(f"{label} does not have the example's arguments: {error}") from None

    def call(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, kwargs = self.structure.unflatten(self.leaves)
        return args, kwargs

    def tensors(self) -> dict[int, torch.Tensor]:
        return {k: leaf for k, leaf in enumerate(self.leaves) if isinstance(leaf, torch.Tensor)}

    def size(self, axis: Axis) -> int:
        return int(self.leaves[axis[0]].shape[axis[1]])

    def map(self, function: Any) -> "Inputs":
        return replace(self, leaves=internals.tree_map_only(torch.Tensor, function, self.leaves))

    def distinct(self) -> "Inputs":
        """Copies a tensor that is given twice, which torch would export as one input and an ignored one."""
        seen: set[int] = set()

        def distinct(tensor: torch.Tensor) -> torch.Tensor:
            is_repeated = id(tensor) in seen
            seen.add(id(tensor))
            return copied(tensor) if is_repeated else tensor

        return self.map(distinct)

    def resized(self, sizes: Mapping[Axis, int]) -> "Inputs":
        """Cuts or repeats along each axis, and fills an empty one with zeros.

        Every tensor is a new object: torch marks dynamic axes on them, and leaves the marks if it fails.
        """
        leaves = self.map(torch.Tensor.detach).leaves
        for (position, axis), size in sizes.items():
            tensor = leaves[position]
            if had := tensor.shape[axis]:
                leaves[position] = tensor.index_select(axis, torch.arange(size, device=tensor.device) % had)
            else:
                leaves[position] = tensor.new_zeros(*tensor.shape[:axis], size, *tensor.shape[axis + 1 :])
        for position, tensor in self.tensors().items():
            leaves[position].requires_grad_(tensor.requires_grad)
        return replace(self, leaves=leaves)


def _as_tuple(args: Any) -> tuple[Any, ...]:
    return tuple(args) if isinstance(args, tuple | list) else (args,)


def _takes(module: Any, args: tuple[Any, ...], keywords: dict[Any, Any]) -> bool:
    if not isinstance(module, torch.nn.Module):
        return True
    try:
        inspect.signature(module.forward).bind(*args, **keywords)
    except TypeError:
        return False
    return True
