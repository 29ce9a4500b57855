"""Opens the models that a command has in memory."""

from pathlib import Path

import onnx
import onnxruntime as ort

from onnx_segops.graph.external import external_files, follow_links
from onnx_segops.graph.graphs import copy_of
from onnx_segops.runtime.options import EXTERNAL_DATA_ENTRY
from onnx_segops.runtime.session import InferenceSession


def open_session(
    model: onnx.ModelProto, source: Path, options: ort.SessionOptions, backend: str
) -> InferenceSession:
    """The model was made from the file ``source``, and finds its weights as that does."""
    if external_files(model):
        model = copy_of(model)
        options.add_session_config_entry(EXTERNAL_DATA_ENTRY, follow_links(model, source))
    return InferenceSession(model, options, backend=backend)
