"""``export`` and ``options``."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from onnx_segops.graph.authoring import OPSET
from onnx_segops.graph.graphs import model_nodes, remove_where
from onnx_segops.graph.versions import import_domain
from onnx_segops.passes.optimize import optimize
from onnx_segops.schemas import DOMAIN, DOMAIN_VERSION, SIGNATURES
from onnx_segops.schemas.checker import check_model
from onnx_segops.tensorflow.operations import TRANSLATIONS
from onnx_segops.tensorflow.translation import handler


def options() -> dict[str, Any]:
    """The keywords that make any function of ``tf2onnx.convert`` write our operators, from opset 11 on."""
    return {
        "custom_op_handlers": {name: (handler(translate), []) for name, translate in TRANSLATIONS.items()},
        "extra_opset": [onnx.helper.make_opsetid(DOMAIN, DOMAIN_VERSION)],
    }


def _hold_captured(model: onnx.ModelProto, traced: Any) -> None:
    """tf2onnx makes an input of each tensor that the function reads from outside, unless it is a variable."""
    captured = {inner.name: outer for outer, inner in traced.graph.captures}
    names = [value.name for value in model.graph.input if value.name in captured]
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(captured[n]), n) for n in names)
    remove_where(model.graph.input, lambda value: value.name in captured)


def _on_components(function: Any, signature: Sequence[Any]) -> tuple[Any, Sequence[Any]]:
    """tf2onnx gives the names of later inputs to the parts of a sparse or ragged one, so it gets parts."""
    import tensorflow as tf

    if all(isinstance(spec, tf.TensorSpec) for spec in tf.nest.flatten(signature)):
        return function, signature
    parts = tf.nest.flatten(signature, expand_composites=True)
    traced = function.get_concrete_function(*signature).inputs[: len(parts)]
    named = [
        tf.TensorSpec.from_spec(spec, spec.name or x.op.name) for spec, x in zip(parts, traced, strict=True)
    ]

    def joined(*given: Any) -> Any:
        return function(*tf.nest.pack_sequence_as(signature, given, expand_composites=True))

    return tf.function(joined), named


def export(
    function: Any,
    input_signature: Sequence[Any],
    f: str | os.PathLike[str] | None = None,
    *,
    opset: int = OPSET,
    **keywords: Any,
) -> onnx.ModelProto:
    """Converts a ``tf.function``, a Keras model or any callable on tensors, and saves it to ``f`` if given.

    What TensorFlow spells in several operations, such as ``tf.repeat``, is then rewritten by ``optimize``.
    Other keywords go to ``tf2onnx.convert.from_function``; handlers among them win over ours.
    """
    import tensorflow as tf
    import tf2onnx

    if opset < 11:
        raise ValueError(f"opset is {opset}, expected at least 11")
    if taken := sorted(keywords.keys() & {"output_path", "large_model"}):
        raise TypeError(f"export() does not take {taken[0]}; pass options() to tf2onnx.convert instead")
    if not hasattr(function, "get_concrete_function"):
        function = tf.function(function)
    function, input_signature = _on_components(function, input_signature)
    ours = options()
    ours["custom_op_handlers"] |= keywords.pop("custom_op_handlers", None) or {}
    ours["extra_opset"] += keywords.pop("extra_opset", None) or []
    model, _ = tf2onnx.convert.from_function(function, input_signature, opset=opset, **ours, **keywords)
    _hold_captured(model, function.get_concrete_function(*input_signature))
    for node in model_nodes(model):  # tf2onnx forgets the domains of the nodes in a branch.
        if not node.domain and node.op_type in SIGNATURES:
            node.domain = DOMAIN
    remove_where(model.opset_import, lambda imported: imported.domain == DOMAIN)
    import_domain(model, model_nodes(model))
    # tf2onnx only logs what it cannot convert, and leaves TensorFlow's operation in the model.
    check_model(model)
    model = optimize(model)
    if f is not None:
        onnx.save(model, f)
    return model
