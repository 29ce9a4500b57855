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
from onnx_segops.schemas.signature import DOMAIN, Attribute, Input, Output, Signature
from onnx_segops.schemas.types import INDEX, UNKNOWN, tensor_type_string


def register(signatures: Iterable[Signature]) -> None:
    """One schema for each version of each operator."""
    for signature in signatures:
        # onnx raises on a second registration, which reloading the package would be.
        for version in () if onnx.defs.has(signature.name, DOMAIN) else signature.versions:
            schema = _schema(signature.at(version))
            # The rule is the newest version's, so it also gets the defaults of the newer attributes.
            schema.set_type_and_shape_inference_function(partial(_infer, signature))
            onnx.defs.register_schema(schema)
            # Before onnx 1.23, a schema that still holds a Python function at exit crashes the process.
            atexit.register(_deregister, signature.name, version)


def _deregister(name: str, version: int) -> None:
    if onnx.defs.has(name, version, DOMAIN):
        onnx.defs.deregister_schema(name, version, DOMAIN)


def _schema(signature: Signature) -> OpSchema:
    specs: list[Input | Output] = [*signature.inputs, *signature.outputs]
    return OpSchema(
        signature.name,
        DOMAIN,
        signature.since_version,
        signature.doc,
        inputs=[_parameter(spec, spec.homogeneous) for spec in signature.inputs],
        outputs=[_parameter(spec) for spec in signature.outputs],
        type_constraints=[
            (variable.name, [tensor_type_string(t) for t in variable.types], "")
            for variable in dict.fromkeys(spec.type for spec in specs)
        ],
        attributes=[_attribute(attribute) for attribute in signature.attributes],
    )


def _parameter(spec: Input | Output, homogeneous: bool = True) -> OpSchema.FormalParameter:
    options = OpSchema.FormalParameterOption
    option = options.Variadic if spec.variadic else options.Optional if spec.optional else options.Single
    return OpSchema.FormalParameter(
        spec.name, spec.type.name, spec.doc, param_option=option, is_homogeneous=homogeneous
    )


def _attribute(attribute: Attribute) -> OpSchema.Attribute:
    if attribute.default is None:
        kind = getattr(OpSchema.AttrType, onnx.AttributeProto.AttributeType.Name(attribute.onnx_type))
        return OpSchema.Attribute(attribute.name, kind, attribute.doc, required=attribute.required)
    default = helper.make_attribute(attribute.name, attribute.parse(attribute.default))
    return OpSchema.Attribute(attribute.name, default, attribute.doc)


def _infer(signature: Signature, context: InferenceContext) -> None:
    try:
        _set_output_types(signature, context)
    except ValueError as error:  # Ours, or onnx's for a malformed attribute or constant.
        raise InferenceError(f"{context.get_display_name()}: {error}") from None


def _set_output_types(signature: Signature, context: InferenceContext) -> None:
    protos = {attribute.name: context.get_attribute(attribute.name) for attribute in signature.attributes}
    given = {name: helper.get_attribute_value(proto) for name, proto in protos.items() if proto is not None}
    specs = signature.inputs_for(context.get_num_inputs())[: context.get_num_inputs()]
    inputs = [_input_fact(context, position, spec) for position, spec in enumerate(specs)]
    count = context.get_num_outputs()
    omitted = [position for position in range(count) if not context.has_output(position)]
    outputs = signature.infer(inputs, signature.parse_attributes(given), count, omitted)
    for position, fact in enumerate(outputs):
        if fact.element_type != UNKNOWN:
            context.set_output_type(position, helper.make_tensor_type_proto(fact.element_type, fact.shape))


def _input_fact(context: InferenceContext, position: int, spec: Input) -> Fact | None:
    if not context.has_input(position):
        # Older releases of onnx say the same of an input whose type is unknown.
        return None if spec.optional else Fact()
    proto = context.get_input_type(position)
    fact = Fact() if proto is None else Fact.of_type(proto)
    # Tensors of mixed types may have indices among them.
    is_data = spec.type.is_data and (spec.homogeneous or fact.element_type not in INDEX)
    if is_data or fact.element_type not in spec.type.types:
        return fact
    constant = context.get_input_data(position)
    if constant is not None and constant.data_location != onnx.TensorProto.EXTERNAL:
        return Fact.of_array(numpy_helper.to_array(constant))
    symbols = context.get_symbolic_input(position) if spec.host else None
    return fact if symbols is None else replace(fact, symbols=shape_of(symbols))
