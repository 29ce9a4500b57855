"""Records nodes in the graph that torch's exporter is building."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxscript
from onnx.defs import OpSchema

from onnx_segops.schemas import DOMAIN, SIGNATURES, Signature
from onnx_segops.schemas.signature import Input
from onnx_segops.schemas.types import DTYPES
from onnx_segops.torch.fake import count_outputs

# The exporter translates at opset 18, and converts the whole graph afterwards. It gives the translated
# operator's arguments a type and a shape; the values recorded here have neither.
op: Any = onnxscript.opset18
Value = Any

INT64 = ir.DataType.INT64
END = 2**63 - 1


def record(signature: Signature, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> list[Value]:
    """One node of the domain. Attributes at their defaults are left out."""
    parsed = signature.parse_attributes(attrs)
    stated = {a.name: a for a in signature.attributes if a.required or parsed[a.name] != a.parse(None)}
    inputs = list(inputs)
    while inputs[-1] is None:
        inputs.pop()
    count = count_outputs(signature, inputs, parsed)
    version, _ = signature.needed_version(len(inputs), count, stated)
    known = onnx.defs.get_schema(signature.name, version, DOMAIN)
    # Variadic ones are spelt out: the exporter makes one output per output of the schema, and gives a
    # variadic input the inputs before it too.
    specs, optional = (
        signature.inputs_for(len(inputs))[: len(inputs)],
        OpSchema.FormalParameterOption.Optional,
    )
    formal = [
        OpSchema.FormalParameter(s.name, s.type.name.split("[")[0], param_option=optional) for s in specs
    ]
    outputs = [OpSchema.FormalParameter(f"output_{k}", signature.output(k).type.name) for k in range(count)]
    schema = OpSchema(
        signature.name,
        DOMAIN,
        version,
        inputs=formal,
        outputs=outputs,
        type_constraints=[(c.type_param_str, c.allowed_type_strs, "") for c in known.type_constraints],
        attributes=[OpSchema.Attribute(a, known.attributes[a].type, required=False) for a in stated],
    )
    operator = onnxscript.values.Op(onnxscript.values.Opset(DOMAIN, version), signature.name, schema)
    results = operator(
        *map(_input, specs, inputs),
        **{k: ir.Attr(k, ir.AttributeType(a.onnx_type), parsed[k]) for k, a in stated.items()},
    )
    if signature.name == "Fetch":
        # A reader outside the graph, which is never saved, stops torch's passes from dropping the node.
        ir.Node("", "Identity", [results])
    return list(results) if len(outputs) > 1 else [results]


def segop(name: str, *inputs: Any, **attrs: Any) -> Value:
    return record(SIGNATURES[name].returning({}), inputs, attrs)[0]


def _input(spec: Input, given: Any) -> Value:
    if given is None or isinstance(given, ir.Value):
        return given
    if isinstance(given, Sequence) and any(isinstance(item, ir.Value) for item in given):
        return vector(*given)
    return op.Constant(value=ir.tensor(np.asarray(given, DTYPES[spec.type.types[0]])))


def constant(number: Any, dtype: ir.DataType) -> Value:
    """A 0-D tensor from one of torch's Scalars, which may be known only at run time."""
    if isinstance(number, ir.Value):
        return op.Cast(number, to=dtype)
    return op.Constant(value=ir.tensor(np.asarray(number).astype(dtype.numpy())))


def vector(*parts: Any) -> Value:
    """Joins ints, and int64 values of rank 0 or 1."""
    values = [op.Constant(value_ints=[p]) if isinstance(p, int) else op.Reshape(p, [-1]) for p in parts]
    return op.Concat(*values, axis=0)


def sizes(value: Value, start: int, end: int | None = None) -> Value:
    return op.Shape(value, start=start, end=end)


def size(value: Value, axis: int) -> Value:
    """One size, 0-D."""
    return op.Gather(op.Shape(value), axis)


def reshape(value: Value, *parts: Any) -> Value:
    """Takes every size in full: with an empty tensor, -1 is ambiguous and 0 would copy a size."""
    return op.Reshape(value, vector(*parts), allowzero=1)


def merge_axes(value: Value, count: int) -> Value:
    """Makes the first ``count`` axes one."""
    return value if count == 1 else reshape(value, op.ReduceProd(sizes(value, 0, count)), sizes(value, count))


def transpose(value: Value, order: Sequence[int]) -> Value:
    return value if list(order) == sorted(order) else op.Transpose(value, perm=list(order))


def inverse(order: Sequence[int]) -> list[int]:
    return np.argsort(order).tolist()


def cast(value: Value, have: ir.DataType, want: ir.DataType) -> Value:
    return value if have == want else op.Cast(value, to=want)


def arithmetic_type(dtype: ir.DataType) -> ir.DataType:
    """A type that holds ``dtype``, and that onnxruntime's standard operators compute in."""
    if dtype in (ir.DataType.FLOAT16, ir.DataType.BFLOAT16):
        return ir.DataType.FLOAT
    return dtype if dtype.is_floating_point() or dtype == ir.DataType.INT32 else INT64


def same_size(a: Any, b: Any) -> bool:
    """Whether two dimensions are equal on every run."""
    return a == b and (isinstance(a, int) or a.value is not None)
