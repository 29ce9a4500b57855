"""``export`` and ``options``."""

import os
from collections.abc import Sequence
from typing import Any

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
    ours = options()
    ours["custom_op_handlers"] |= keywords.pop("custom_op_handlers", None) or {}
    ours["extra_opset"] += keywords.pop("extra_opset", None) or []
    model, _ = tf2onnx.convert.from_function(function, input_signature, opset=opset, **ours, **keywords)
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
