"""Reads our entries in ``onnxruntime.SessionOptions``."""

import onnxruntime as ort

from onnx_segops.errors import InvalidInputError
from onnx_segops.kernels.limits import LIMIT_ENTRY
from onnx_segops.schemas.types import INT64_MAX

EXTERNAL_DATA_ENTRY = "session.model_external_initializers_file_folder_path"


def config_entry(options: ort.SessionOptions, key: str) -> str | None:
    try:
        return str(options.get_session_config_entry(key))
    except RuntimeError:
        return None


def set_config_entry(options: ort.SessionOptions, key: str, value: str) -> None:
    """onnxruntime warns whenever an entry is set again, even to the same value."""
    if config_entry(options, key) != value:
        options.add_session_config_entry(key, value)


def output_limit(options: ort.SessionOptions) -> int | None:
    text = config_entry(options, LIMIT_ENTRY)
    if text is None:
        return None
    if not (text.isascii() and text.isdigit() and int(text) <= INT64_MAX):
        raise InvalidInputError(f"session config entry {LIMIT_ENTRY} is '{text}', expected a number of bytes")
    return int(text)
