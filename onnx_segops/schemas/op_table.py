"""Writes the signatures as the C++ op table, ``native/core/op_table.h``."""

import functools
import hashlib

from onnx_segops.schemas import DOMAIN, DOMAIN_VERSION, MOST_INPUTS, SIGNATURES
from onnx_segops.schemas.signature import Attribute, Input, Output, Signature
from onnx_segops.schemas.types import INT64_MAX

_NO_RANK_LIMIT = "kAnyRank"


def header() -> str:
    return "\n".join(
        [
            "// Generated from onnx_segops/schemas by tools/generate.py. Do not edit.",
            "// clang-format off",
            "#pragma once",
            "",
            '#include "core/signature.h"',
            "",
            "namespace segops {",
            "",
            f'inline constexpr char kDomain[] = "{DOMAIN}";',
            f"inline constexpr int kDomainVersion = {DOMAIN_VERSION};",
            f"inline constexpr size_t kMostInputs = {MOST_INPUTS};",
            f'inline constexpr char kOpTableHash[] = "{table_hash()}";',
            "",
            _declarations(),
            "",
            "}  // namespace segops",
            "",
        ]
    )


@functools.cache
def table_hash() -> str:
    """Compiled into the library, so that one built from other signatures is recognised."""
    return hashlib.sha256(_declarations().encode()).hexdigest()[:16]


def _declarations() -> str:
    choices: dict[str, list[str]] = {}
    for attribute in (a for signature in SIGNATURES.values() for a in signature.attributes if a.choices):
        merged = choices.setdefault(attribute.name, [])
        merged.extend(choice for choice in attribute.choices if choice not in merged)
    enums = [_enum(_camel(name), values) for name, values in choices.items()]
    each = " \\\n".join(["#define SEGOPS_FOR_EACH_OP(X)", *(f"  X({name})" for name in SIGNATURES)])
    return "\n\n".join(["\n".join(enums), *map(_struct, SIGNATURES.values()), each])


def _enum(name: str, choices: list[str]) -> str:
    quoted = ", ".join(f'"{choice}"' for choice in choices)
    return (
        f"enum class {name} {{ {', '.join(map(_constant, choices))} }};\n"
        f"inline constexpr const char* k{name}Names[] = {{{quoted}}};"
    )


def _struct(signature: Signature) -> str:
    specs: list[Input | Output] = [*signature.inputs, *signature.outputs]
    first_with = {spec.type: position for position, spec in reversed(list(enumerate(signature.inputs)))}
    like = {spec: first_with.get(spec.type, -1) for spec in specs}
    lines = [
        f"struct {signature.name} {{",
        f"  enum : size_t {{ {', '.join(_constant(spec.name) for spec in signature.inputs)} }};",
        "  static constexpr InputSpec kInputs[] = {",
        *(f"      {{{_input(spec, like[spec])}}}," for spec in signature.inputs),
        "  };",
        "  static constexpr OutputSpec kOutputs[] = {",
        *(f"      {{{_common(spec, like[spec])}, {_bool(spec.variadic)}}}," for spec in signature.outputs),
        "  };",
        f'  static constexpr Signature kSignature{{"{signature.name}", kInputs, {len(signature.inputs)}, '
        f"kOutputs, {len(signature.outputs)}}};",
        *(f"  {_member(attribute)};" for attribute in signature.attributes),
        "  template <class Reader>",
        "  void read(Reader& reader) {",
        *(f"    reader.{_read(attribute)};" for attribute in signature.attributes),
        "  }",
        "};",
    ]
    return "\n".join(lines)


def _common(spec: Input | Output, like: int) -> str:
    types = sum(1 << element_type for element_type in spec.type.types)
    return f'"{spec.name}", {types:#x}, {like}, {_bool(spec.optional)}'


def _input(spec: Input, like: int) -> str:
    least, most = spec.rank
    ranks = f"{least}, {_NO_RANK_LIMIT if most is None else most}"
    return f"{_common(spec, like)}, {ranks}, {_bool(spec.type.is_data)}, {_bool(spec.host)}"


def _member(attribute: Attribute) -> str:
    kind, default = attribute.kind, attribute.default
    cpp = {"int": "int64_t", "flag": "bool", "ints": "std::vector<int64_t>"}.get(kind, _camel(attribute.name))
    if default is None:
        return f"std::optional<{cpp}> {attribute.name}"
    value = f"{cpp}::{_constant(default)}" if isinstance(default, str) else default
    return f"{cpp} {attribute.name} = {_bool(bool(default)) if kind == 'flag' else value}"


def _read(attribute: Attribute) -> str:
    target = f'"{attribute.name}", {attribute.name}'
    if attribute.kind == "flag":
        return f"flag({target})"
    if attribute.kind == "string":
        enum = _camel(attribute.name)
        allowed = ", ".join(f"{enum}::{_constant(choice)}" for choice in attribute.choices)
        return f"template choice<{enum}>({target}, k{enum}Names, {{{allowed}}})"
    least = "INT64_MIN" if attribute.minimum < -INT64_MAX else attribute.minimum
    most = "INT64_MAX" if attribute.maximum == INT64_MAX else attribute.maximum
    return f"{'integer' if attribute.kind == 'int' else 'integers'}({target}, {least}, {most})"


def _camel(name: str) -> str:
    return "".join(word.capitalize() for word in name.split("_"))


def _constant(name: str) -> str:
    return f"k{_camel(name)}"


def _bool(value: bool) -> str:
    return str(value).lower()
