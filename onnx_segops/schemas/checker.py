"""``check_model``."""

import os

import onnx

from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.analysis import analyse
from onnx_segops.graph.files import ModelSource, read_model
from onnx_segops.graph.functions import check_expansion, key_of
from onnx_segops.graph.graphs import copy_of
from onnx_segops.graph.inference import has_many_subgraphs, infer_shapes
from onnx_segops.graph.inlining import inline_functions, inline_users
from onnx_segops.schemas import DOMAIN


def check_model(model: ModelSource) -> None:
    """Runs onnx's checker in full, and refuses unknown ``ai.segops`` operators, which it lets pass.

    Give a path for a model with external data. Raises InvalidModelError.
    """
    proto = read_model(model)
    given = os.fspath(model) if isinstance(model, os.PathLike) else model
    in_batches = has_many_subgraphs(node for part in (proto.graph, *proto.functions) for node in part.node)
    if in_batches:
        check_expansion(proto := copy_of(proto))
        inline_functions(
            proto, {key_of(function) for function in proto.functions if function.domain != DOMAIN}
        )
    analyse(inline_users(proto))
    try:
        onnx.checker.check_model(given, full_check=not in_batches)
        if in_batches:
            infer_shapes(proto, strict=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise InvalidModelError(str(error).strip()) from None
    except (ValueError, RuntimeError) as error:  # onnx's C++ exceptions, beside those of its own.
        raise InvalidModelError(f"onnx's checker refuses the model: {error}") from None
