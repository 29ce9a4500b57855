"""Writes the signatures as C++: a header per operator, one per set of choices, and the table of them all."""

import json
import math

from onnx_segops.schemas import SIGNATURES, table_hash
from onnx_segops.schemas.signature import Attribute, Input, Output, Signature

_TYPES = {
    "int": "int64_t",
    "flag": "bool",
    "ints": "std::vector<int64_t>",
    "float": "float",
    "floats": "std::vector<float>",
    "string": "std::string",
    "program": "Program",
}


def headers() -> dict[str, str]:
    """By path under ``native``. Only the code that registers the operators includes the table."""
    declared = _declarations()
    operators = [path for path in declared if path.startswith("core/ops/")]
    table = [
        f'inline constexpr char kOpTableHash[] = "{table_hash()}";',
        f"#define SEGOPS_FOR_EACH_OP(X) {' '.join(f'X({name})' for name in SIGNATURES)}",
    ]
    return declared | {"core/op_table.h": _header(operators, table)}


def _declarations() -> dict[str, str]:
    """Attributes of one name share an enum, so that the engines can take it from any operator."""
    files: dict[str, str] = {}
    choices: dict[str, dict[str, None]] = {}
    for signature in SIGNATURES.values():
        includes = ["core/signature.h"]
        for attribute in (a for a in signature.attributes if a.choices):
            merged = choices.setdefault(attribute.name, {})
            merged.update(dict.fromkeys(attribute.choices))
            includes.append(f"core/choices/{attribute.name}.h")
            files[includes[-1]] = _header([], _enum(_camel(attribute.name), list(merged)))
        includes += [f"core/{a.name}.h" for a in signature.attributes if a.kind == "program"]
        files[f"core/ops/{signature.function_name}.h"] = _header(includes, _struct(signature))
    return files


def _header(includes: list[str], body: list[str]) -> str:
    lines = [
        "// clang-format off: generated from onnx_segops/schemas by tools/generate.py. Do not edit.",
        "#pragma once",
        *(f'#include "{path}"' for path in includes),
        "namespace segops {",
        *body,
        "}",
    ]
    return "\n".join(lines) + "\n"


def _enum(name: str, choices: list[str]) -> list[str]:
    return [
        f"enum class {name} {{ {', '.join(map(_constant, choices))} }};",
        f"inline constexpr const char* k{name}Names[] = {{{_literals(*choices)}}};",
    ]


def _struct(signature: Signature) -> list[str]:
    inputs, outputs = signature.inputs, signature.outputs
    first_with = {spec.type: k for k, spec in reversed(list(enumerate(inputs))) if spec.homogeneous}
    input_specs = [_input(spec, first_with[spec.type] if spec.homogeneous else -1) for spec in inputs]
    # An output of a fixed type must not take it from an input, which may be omitted.
    output_specs = [f"{{{_common(o, first_with[o.type] if o.type.types[1:] else -1)}}}" for o in outputs]
    reads = [f'reader.require("{a.name}");' for a in signature.attributes if a.required]
    reads += [f"reader.{_read(attribute)};" for attribute in signature.attributes]
    return [
        f"struct {signature.name} {{",
        f"  enum : size_t {{ {', '.join(_constant(spec.name) for spec in inputs)} }};",
        f"  static constexpr InputSpec kInputs[] = {{{', '.join(input_specs)}}};",
        f"  static constexpr OutputSpec kOutputs[] = {{{', '.join(output_specs)}}};",
        f'  static constexpr Signature kSignature{{"{signature.name}", {signature.since_version}, '
        f"kInputs, {len(inputs)}, kOutputs, {len(outputs)}}};",
        *(f"  {_member(attribute)};" for attribute in signature.attributes),
        f"  template <class Reader> void read([[maybe_unused]] Reader& reader) {{ {' '.join(reads)} }}",
        "};",
    ]


def _common(spec: Input | Output, like: int) -> str:
    types = sum(1 << element_type for element_type in spec.type.types)
    return f'"{spec.name}", {types:#x}, {_literals(like, spec.optional, spec.variadic)}'


def _input(spec: Input, like: int) -> str:
    least, most = spec.rank
    ranks = f"{least}, {'kAnyRank' if most is None else most}"
    return f"{{{_common(spec, like)}, {ranks}, {_literals(spec.type.is_data, spec.host)}}}"


def _member(attribute: Attribute) -> str:
    name, default = attribute.name, attribute.default
    cpp = _camel(name) if attribute.choices else _TYPES[attribute.kind]
    if default is None:
        return f"{cpp} {name}{{}}" if attribute.required else f"std::optional<{cpp}> {name}"
    value = bool(default) if attribute.kind == "flag" else default
    return f"{cpp} {name} = " + (f"{cpp}::{_constant(str(value))}" if attribute.choices else _literals(value))


def _read(attribute: Attribute) -> str:
    target, kind = f'"{attribute.name}", {attribute.name}', attribute.kind
    if attribute.choices:
        enum = _camel(attribute.name)
        allowed = ", ".join(f"{enum}::{_constant(choice)}" for choice in attribute.choices)
        return f"template choice<{enum}>({target}, k{enum}Names, {{{allowed}}})"
    if kind in ("flag", "string", "program"):
        return f"{'flag' if kind == 'flag' else 'string'}({target})"
    bounds = _literals(attribute.minimum, attribute.maximum)
    if "int" in kind:
        bounds = bounds.replace("-HUGE_VALF", "INT64_MIN").replace("HUGE_VALF", "INT64_MAX")
    method = "numbers" if kind.endswith("s") else "number"
    return f"template {method}<{_TYPES[kind.removesuffix('s')]}>({target}, {bounds})"


def _literals(*values: float | str) -> str:
    infinities: dict[float | str, str] = {math.inf: "HUGE_VALF", -math.inf: "-HUGE_VALF"}
    return ", ".join(infinities.get(value) or json.dumps(value) for value in values)


def _camel(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))


def _constant(name: str) -> str:
    return f"k{_camel(name)}"
