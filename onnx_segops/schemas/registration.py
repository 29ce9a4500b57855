"""Turns signatures into onnx schemas with type and shape inference."""

import atexit
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import onnx
from onnx import helper, numpy_helper
from onnx.defs import OpSchema
from onnx.shape_inference import InferenceContext, InferenceError

from onnx_segops.schemas.facts import Fact, shape_of
from onnx_segops.schemas.signature import DOMAIN, DOMAIN_VERSION, Attribute, Input, Output, Signature
from onnx_segops.schemas.types import UNKNOWN, tensor_type_string

_ATTRIBUTE_TYPES = {
    "int": OpSchema.AttrType.INT,
    "flag": OpSchema.AttrType.INT,
    "ints": OpSchema.AttrType.INTS,
    "string": OpSchema.AttrType.STRING,
}


def register(signatures: Iterable[Signature]) -> None:
    for signature in signatures:
        # onnx raises on a second registration, which reloading the package would be.
        if not onnx.defs.has(signature.name, DOMAIN):
            onnx.defs.register_schema(_schema(signature))
            # Before onnx 1.23, a schema that still holds a Python function at exit crashes the process.
            atexit.register(_deregister, signature.name)


def _deregister(name: str) -> None:
    if onnx.defs.has(name, DOMAIN):
        onnx.defs.deregister_schema(name, DOMAIN_VERSION, DOMAIN)


def _schema(signature: Signature) -> OpSchema:
    specs: list[Input | Output] = [*signature.inputs, *signature.outputs]
    schema = OpSchema(
        signature.name,
        DOMAIN,
        DOMAIN_VERSION,
        signature.doc,
        inputs=[_parameter(spec) for spec in signature.inputs],
        outputs=[_parameter(spec) for spec in signature.outputs],
        type_constraints=[
            (variable.name, [tensor_type_string(t) for t in variable.types], "")
            for variable in dict.fromkeys(spec.type for spec in specs)
        ],
        attributes=[_attribute(attribute) for attribute in signature.attributes],
    )
    schema.set_type_and_shape_inference_function(partial(_infer, signature))
    return schema


def _parameter(spec: Input | Output) -> OpSchema.FormalParameter:
    options = OpSchema.FormalParameterOption
    option = options.Optional if spec.optional else options.Single
    if isinstance(spec, Output) and spec.variadic:
        option = options.Variadic
    return OpSchema.FormalParameter(spec.name, spec.type.name, spec.doc, param_option=option)


def _attribute(attribute: Attribute) -> OpSchema.Attribute:
    if attribute.default is None:
        kind = _ATTRIBUTE_TYPES[attribute.kind]
        return OpSchema.Attribute(attribute.name, kind, attribute.doc, required=False)
    default = helper.make_attribute(attribute.name, attribute.default)
    return OpSchema.Attribute(attribute.name, default, attribute.doc)


def _infer(signature: Signature, context: InferenceContext) -> None:
    try:
        _set_output_types(signature, context)
    except ValueError as error:  # Ours, or onnx's for a malformed attribute or constant.
        raise InferenceError(f"{context.get_display_name()}: {error}") from None


def _set_output_types(signature: Signature, context: InferenceContext) -> None:
    protos = {attribute.name: context.get_attribute(attribute.name) for attribute in signature.attributes}
    given = {name: helper.get_attribute_value(proto) for name, proto in protos.items() if proto is not None}
    specs = signature.inputs[: context.get_num_inputs()]
    inputs = [_input_fact(context, position, spec) for position, spec in enumerate(specs)]
    outputs = signature.infer(inputs, signature.parse_attributes(given), context.get_num_outputs())
    for position, fact in enumerate(outputs):
        if fact.element_type != UNKNOWN:
            context.set_output_type(position, helper.make_tensor_type_proto(fact.element_type, fact.shape))


def _input_fact(context: InferenceContext, position: int, spec: Input) -> Fact | None:
    if not context.has_input(position):
        # Older releases of onnx say the same of an input whose type is unknown.
        return None if spec.optional else Fact()
    proto = context.get_input_type(position)
    fact = Fact() if proto is None else Fact.of_type(proto)
    if spec.type.is_data or fact.element_type not in spec.type.types:
        return fact
    constant = context.get_input_data(position)
    if constant is not None and constant.data_location != onnx.TensorProto.EXTERNAL:
        return Fact.of_array(numpy_helper.to_array(constant))
    symbols = context.get_symbolic_input(position) if spec.host else None
    return fact if symbols is None else replace(fact, symbols=shape_of(symbols))
