"""``check_model``."""

from pathlib import Path

import onnx

from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.analysis import analyse
from onnx_segops.graph.embedded import is_embedded
from onnx_segops.graph.external import check_external_data, external_files, relocate
from onnx_segops.graph.files import ModelFile, ModelSource, path_of, read_model
from onnx_segops.graph.functions import check_expansion, local_functions
from onnx_segops.graph.graphs import STANDARD_DOMAINS, copy_of, import_opset, standard_opset, walk_nodes
from onnx_segops.graph.inference import has_many_subgraphs, infer_shapes
from onnx_segops.graph.inlining import inline_functions, inline_users

# onnxruntime writes these of its own into the standard domain. ONNX has LayerNormalization from opset 17.
_ONNXRUNTIMES = ("MemcpyFromHost", "MemcpyToHost", "LayerNormalization", "SimplifiedLayerNormalization")
_ITS_DOMAIN = "com.microsoft"


def check_model(model: ModelSource) -> None:
    """Runs onnx's checker in full, and refuses unknown ``ai.segops`` operators, which it lets pass.

    Give a path for a model with external data. Raises InvalidModelError.
    """
    path = path_of(model)
    is_read = path is None or isinstance(model, ModelFile)
    proto = read_model(model) if is_read else ModelFile(Path(model)).model  # type: ignore[arg-type]
    given = model if isinstance(model, bytes) else proto
    if (files := external_files(proto)) and (path or any(map(is_embedded, files))):
        check_external_data(proto, path)
        given = proto = _without_files(proto)
    if _onnxruntimes_nodes(proto):
        given = proto = copy_of(proto)
        import_opset(proto, _ITS_DOMAIN, 1)
        for node in _onnxruntimes_nodes(proto):  # There, the checker lets unknown operators pass.
            node.domain = _ITS_DOMAIN
    in_batches = has_many_subgraphs(node for part in (proto.graph, *proto.functions) for node in part.node)
    if in_batches:
        check_expansion(proto := copy_of(proto))
        inline_functions(proto, local_functions(proto))
    analyse(inline_users(proto))
    try:
        onnx.checker.check_model(given, full_check=not in_batches)
        if in_batches:
            infer_shapes(proto, strict=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise InvalidModelError(str(error).strip()) from None
    except (ValueError, RuntimeError) as error:  # onnx's C++ exceptions, beside those of its own.
        raise InvalidModelError(f"onnx's checker refuses the model: {error}") from None


def _onnxruntimes_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    version = min(standard_opset(model), onnx.defs.onnx_opset_version())
    nodes = (n for n in walk_nodes(model.graph.node) if n.op_type in _ONNXRUNTIMES)
    return [n for n in nodes if n.domain in STANDARD_DOMAINS and not onnx.defs.has(n.op_type, version)]


def _without_files(model: onnx.ModelProto) -> onnx.ModelProto:
    """onnx's checker refuses data files that are links. It looks for none whose name begins with "#"."""
    model = copy_of(model)
    relocate(model, lambda location: "#checked")
    return model
