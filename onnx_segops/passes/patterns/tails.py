"""paddle2onnx's scatters: a sum into zeros of the shape of ``start``, and a step that brings that in."""

from onnx_segops.passes.patterns.expressions import idiom, op, v
from onnx_segops.passes.patterns.terms import fill

_shaped = idiom(lambda facts, value: facts[value].shape)
_START = v.start & _shaped(v.dims)
_SUMS = op.ScatterND(_shaped(v.dims) & fill(0), v.index, v.updates, reduction="add").named("scatter")

ADDED = _START + _SUMS  # scatter_nd_add
PICKED = op.Where(op.Equal(_SUMS, 0), _START, _SUMS)  # scatter(overwrite=False)
