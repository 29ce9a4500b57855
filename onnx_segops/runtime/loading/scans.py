"""Turns a Scan into a Loop, which can carry values whose size changes."""

import functools

import onnx
import onnx_ir as ir
from onnx import TensorProto, helper

from onnx_segops.graph.builder import Builder
from onnx_segops.graph.graphs import remove_where
from onnx_segops.schemas.types import INT64_MAX


def scan_to_loop(node: onnx.NodeProto, before: Builder, after: Builder, inside: Builder) -> None:
    """Edits the node and its body in place. The caller puts ``before`` and ``after`` around it."""
    attrs = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    body, states = attrs["body"], len(node.input) - attrs["num_scan_inputs"]

    def setting(name: str, position: int) -> int:
        return int(attrs[name][position - states]) if attrs.get(name) else 0

    step, condition = inside.value("step"), inside.value("condition")
    lengths = []
    for k in range(states, len(node.input)):
        scanned, axis = ir.Value(name=node.input[k]), setting("scan_input_axes", k)
        lengths.append(before.Gather(before.Shape(scanned), axis))
        position = inside.Sub(-1, step) if setting("scan_input_directions", k) else step
        inside.Gather(scanned, position, axis=axis).name = body.input[k].name
    # The Gather fails unless the lengths are equal.
    spread = functools.reduce(before.Add, [before.Abs(before.Sub(n, lengths[0])) for n in lengths])
    count = before.Gather(before.Reshape(lengths[0], [1]), spread)
    before.nodes[-1].name = before.value("the_inputs_of_a_Scan_must_be_equally_long").name

    for k in range(states, len(node.output)):
        name, result = node.output[k], after.value("stacked")
        if not name:
            continue
        node.output[k] = result.name or ""
        if setting("scan_output_directions", k):
            result = after.Slice(result, [-1], [-INT64_MAX], [0], [-1])
        after.Identity(_first_axis_moved(after, result, setting("scan_output_axes", k))).name = name

    node.op_type = "Loop"
    node.input[:] = [count.name or "", "", *node.input[:states]]
    remove_where(node.attribute, lambda attribute: attribute.name != "body")
    del body.input[states:]
    body.input.insert(0, helper.make_tensor_value_info(condition.name or "", TensorProto.BOOL, []))
    body.input.insert(0, helper.make_tensor_value_info(step.name or "", TensorProto.INT64, []))
    goes_on = inside.Identity(condition)
    body.output.insert(0, helper.make_tensor_value_info(goes_on.name or "", TensorProto.BOOL, []))
    for new in reversed(inside.protos()):
        body.node.insert(0, new)


def _first_axis_moved(op: Builder, value: ir.Value, axis: int) -> ir.Value:
    """Without knowing the rank."""
    if axis == 0:
        return value
    shape, cut = op.Shape(value), [INT64_MAX if axis == -1 else axis + 1]
    first, passed, rest = (op.Slice(shape, *span) for span in (([0], [1]), ([1], cut), (cut, [INT64_MAX])))
    merged = op.Concat(first, op.ReduceProd(passed), op.ReduceProd(rest), axis=0)
    moved = op.Transpose(op.Reshape(value, merged, allowzero=1), perm=[1, 0, 2])
    return op.Reshape(moved, op.Concat(passed, first, rest, axis=0), allowzero=1)
