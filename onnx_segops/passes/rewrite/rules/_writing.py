"""Writes the operators that several rewrites end in."""

import functools
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.passes.analysis.shapes import COUNTED
from onnx_segops.passes.analysis.sizes import Size, product
from onnx_segops.passes.patterns.idioms import Lookup
from onnx_segops.passes.patterns.scatters import inputs_by_name
from onnx_segops.passes.rewrite.site import Site
from onnx_segops.schemas import SIGNATURES
from onnx_segops.schemas.reductions import empty_value

# A scatter that takes in a gather wraps its sources. With that flag on all, those of one index read alike.
DROPPING: dict[str, Any] = {"drop_negative": 1, "wrap_negative": 1}


def changed(site: Site, node: ir.Node, op_type: str | None = None, /, **changes: Any) -> ir.Value:
    """One of our nodes again, with other inputs and attributes, each given by name."""
    signature = SIGNATURES[op_type or node.op_type]
    given = {**inputs_by_name(node), **{a.name: a.value for a in node.attributes.values()}, **changes}
    result = site.op.call(
        signature.name,
        *(given.get(spec.name) for spec in signature.inputs),
        **{spec.name: given.get(spec.name) for spec in signature.attributes},
    )
    return counted(result) if node.meta.get(COUNTED) else result


def counted(result: ir.Value) -> ir.Value:
    result.producer().meta[COUNTED] = True  # type: ignore[union-attr]
    return result


def empty_input(site: Site, number: float, reduction: str, like: ir.Value) -> ir.Value | None:
    """The input ``empty_value``, unless the number is its default."""
    return None if number == empty_value(reduction) else site.scalar(number, like)


def has_one_weight_per_row(site: Site, rows: Lookup) -> bool:
    return all(product((site.facts[weight].shape or ())[1:]) == 1 for weight in rows.weights)


def weights(site: Site, rows: Lookup, count: Size) -> ir.Value | None:
    """The product of the lookup's weights, with ``count`` rows: a vector if each row has one."""
    if not rows.weights:
        return None
    if has_one_weight_per_row(site, rows):
        vectors = [site.vector(site.facts.flat(weight), count) for weight in rows.weights]
        return functools.reduce(site.op.Mul, vectors)
    whole = functools.reduce(site.op.Mul, rows.weights)
    shapes = [site.facts[weight].shape or () for weight in rows.weights]
    if any(site.facts.declared.are_named_alike(shape[0], count) for shape in shapes):
        return whole
    return site.op.Expand(whole, site.shape([count, *[1] * (len(shapes[0]) - 1)]))


def embedding_bag(
    site: Site, rows: Lookup, count: Size, segments: ir.Value, empty: ir.Value | None, **attributes: Any
) -> ir.Value:
    index = site.vector(rows.index, count)
    return site.op.EmbeddingBag(
        rows.table, index, segments, weights(site, rows, count), empty, wrap_negative=1, **attributes
    )


def ones_like(site: Site, value: ir.Value) -> ir.Value:
    """int64 ones, whose scattered sum counts rows."""
    return site.op.ConstantOfShape(site.op.Shape(value), value=ir.Tensor(np.ones(1, np.int64)))


def at_most(site: Site, value: ir.Value, limit: ir.Value) -> ir.Value:
    """Min takes no integers before opset 12."""
    return site.op.Where(site.op.Less(value, limit), value, limit)


def as_int64(site: Site, value: ir.Value) -> ir.Value:
    is_wide = site.facts[value].element_type == TensorProto.INT64
    return value if is_wide else site.op.Cast(value, to=TensorProto.INT64)
