"""Reads a Resize of the axes after the batch and the channels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from onnx_segops.graph.builder import Builder
from onnx_segops.passes.analysis import sizes
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import attribute, operands, optional
from onnx_segops.schemas.ops.interpolate import scaled_size


@dataclass(frozen=True)
class Resize:
    """``target`` holds scales or sizes, of which those from ``first`` on are for the spatial axes.

    With ``is_broken`` it is a 0-D scale, which the model tries to concatenate.
    """

    image: ir.Value
    target: ir.Value
    first: int
    by_scale: bool
    is_broken: bool = False


def resize(facts: Facts, node: ir.Node) -> Resize | None:
    image, given, axes = operands(node)[0], optional(node, 3), attribute(node, "axes")
    shape, target = facts[image].shape, given or optional(node, 2)
    if target is None or attribute(node, "keep_aspect_ratio_policy", "stretch") != "stretch":
        return None
    joined = facts.made_by(target, "Concat") if given is None and axes is None else None
    parts = operands(joined) if joined else []
    is_kept = len(parts) == 2 and facts[parts[0]].fill == 1 and facts[parts[0]].shape == (2,)
    if is_kept and facts[parts[1]].rank == 0:
        return Resize(image, parts[1], 0, True, is_broken=True)
    if shape is None or not 3 <= len(shape) <= 5:
        return None
    spatial, listed = list(range(2, len(shape))), [axis % len(shape) for axis in axes or range(len(shape))]
    if listed == spatial:
        return Resize(image, target, 0, given is None)
    if listed != [0, 1, *spatial]:
        return None
    if is_kept:
        return Resize(image, parts[1], 0, True)
    if given is not None:
        content = facts[given].content
        return Resize(image, given, 2, False) if content and content[:2] == shape[:2] else None
    scales = facts[target].array
    return Resize(image, target, 2, True) if scales is not None and scales[:2].tolist() == [1, 1] else None


def collapses(facts: Facts, found: Resize) -> bool | None:
    """Whether an axis of several elements shrinks to one, or None if that depends on the inputs."""
    target, before = facts[found.target], (facts[found.image].shape or ())[2:]
    wanted: Any = target.array if found.by_scale else target.content
    if wanted is None or found.is_broken or len(wanted[found.first :]) != len(before):
        return None
    answers = set[bool | None]()
    for old, new in zip(before, wanted[found.first :], strict=True):
        if not found.by_scale:
            # A multiple of the old size is 1 only if that is.
            grows = old == 1 or sizes.is_positive(new - 1) or sizes.never_negative(new - old)
            answers.add(False if grows else True if new == 1 else None)
        elif isinstance(old, int):
            answers.add(old > 1 and scaled_size(old, np.float32(new)) == 1)
        else:
            answers.add(False if np.float32(new) >= 1 else None)
    return True if True in answers else None if None in answers else False


def has_paddles_taps(node: ir.Node) -> bool:
    options = attribute(node, "antialias", 0), attribute(node, "exclude_outside", 0)
    return not any(options) and attribute(node, "cubic_coeff_a", -0.75) == -0.75


def spatial_inputs(facts: Facts, op: Builder, found: Resize) -> tuple[ir.Value | None, ir.Value | None]:
    """Interpolate's ``scale`` and ``size``."""
    target, tensor = found.target, facts[found.target]
    if found.first:
        known = tensor.array if found.by_scale else (tensor.content or ())
        rest = [] if known is None else list(known[found.first :])
        if all(isinstance(item, int | np.number) for item in rest):
            target = op.constant(rest, tensor.element_type)
        else:
            target = op.Slice(target, [found.first], [5])
    return (target, None) if found.by_scale else (None, target)
