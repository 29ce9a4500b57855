"""Writes the signatures as docs/operators.md."""

from onnx_segops.schemas import DOMAIN, DOMAIN_VERSION, SIGNATURES
from onnx_segops.schemas.signature import Attribute, Input, Output, Signature, one_of, one_of_types
from onnx_segops.schemas.types import ANY, FLOAT, NUMBER

_FAMILIES = {ANY: "any", FLOAT: "float", NUMBER: "number"}

_RULES = """\
## Rules for every operator

- **Types.** *Float* is float32, float64, float16 or bfloat16; the half types accumulate in at least
  float32. *Number* adds int32 and int64, which reduce exactly, wrap on overflow, and refuse a mean and
  weights. *Any* adds the other integers of 8 to 64 bits, and bool. An operator's inputs and outputs of such
  a family share one type, unless the table says otherwise.
- **Versions.** A later version of the domain only adds operators, and optional inputs, outputs and
  attributes. A node means the same in every version that has it, and a model is written with the lowest
  version that has all of its nodes.
- **Shapes.** `...` is any number of axes, none included. Zero rows, zero segments, zero-width rows and
  tensors past 2^31 elements all work.
- **Determinism.** On one machine and backend, an input gives the same bits on every run and at every thread
  count. SegmentMatMul is the exception.
- **Accuracy.** A float32 sum is within 1e-5 × Σ|x| of the exact one, at any segment length.
- **Bad input**, such as an index out of range, raises an error that names the operator, the node, the
  input, the position and the value. What the graph alone shows also fails in
  `onnx.checker.check_model(full_check=True)`.
- **Size.** An output larger than the machine's memory, or than the session config entry
  `segops.max_output_bytes`, is refused before it is allocated.
"""


def page() -> str:
    links = " · ".join(f"[{name}](#{name.lower()})" for name in SIGNATURES)
    head = (
        "<!-- Generated from onnx_segops/schemas by tools/generate.py. Do not edit. -->\n"
        f"# Operators of `{DOMAIN}`, version {DOMAIN_VERSION}\n\n{links}\n"
    )
    return "\n".join([head, _RULES, *map(_section, SIGNATURES.values())])


def _section(signature: Signature) -> str:
    lines = [
        f"## {signature.name}",
        "",
        signature.doc + _since(signature),
        "",
        "| | Name | Type | Meaning |",
        "| --- | --- | --- | --- |",
    ]
    lines += [_tensor_row("input", spec) for spec in signature.inputs]
    lines += [_tensor_row("output", spec) for spec in signature.outputs]
    lines += [_attribute_row(attribute) for attribute in signature.attributes]
    return "\n".join(lines) + "\n"


def _tensor_row(role: str, spec: Input | Output) -> str:
    types = _FAMILIES.get(spec.type.types) or one_of_types(spec.type.types)
    if isinstance(spec, Input) and not spec.homogeneous:
        types += ", each its own"
    elif spec.type.is_data and spec.type.name != "T":
        types += f" ({spec.type.name})"
    role = f"{'optional ' * spec.optional}{'variadic ' * spec.variadic}{role}"
    return f"| {role} | `{spec.name}` | {types} | {spec.doc}{_since(spec)} |"


def _attribute_row(attribute: Attribute) -> str:
    kinds = {
        "int": "int",
        "flag": "0 or 1",
        "ints": "list of ints",
        "float": "float",
        "floats": "list of floats",
    }
    kind = kinds.get(attribute.kind) or one_of([f"`{choice}`" for choice in attribute.choices] or ["text"])
    absence = "required" if attribute.required else "optional"
    default = absence if attribute.default is None else f"default `{attribute.default}`"
    return f"| attribute | `{attribute.name}` | {kind}; {default} | {attribute.doc}{_since(attribute)} |"


def _since(part: Signature | Input | Output | Attribute) -> str:
    return f" Since version {part.since_version}." if part.since_version > 1 else ""
