"""Reads our entries in ``onnxruntime.SessionOptions``."""

import onnxruntime as ort

from onnx_segops.errors import InvalidInputError
from onnx_segops.kernels.limits import LIMIT_ENTRY
from onnx_segops.schemas.types import INT64_MAX

EXTERNAL_DATA_ENTRY = "session.model_external_initializers_file_folder_path"
# Marks options that an earlier session gave our provider, which cannot be taken out again.
DEVICE_ENTRY = "segops.cuda_device"


def default_options() -> ort.SessionOptions:
    """onnxruntime plans a block of memory per set of input shapes. Ragged shapes seldom repeat, and
    where they do, that block comes on top of what the first run took."""
    options = ort.SessionOptions()
    options.enable_mem_pattern = False
    return options


def config_entry(options: ort.SessionOptions, key: str) -> str | None:
    try:
        return str(options.get_session_config_entry(key))
    except RuntimeError:
        return None


def holds_our_provider(options: ort.SessionOptions) -> bool:
    return config_entry(options, DEVICE_ENTRY) is not None


def output_limit(options: ort.SessionOptions) -> int | None:
    text = config_entry(options, LIMIT_ENTRY)
    if text is None:
        return None
    if not (text.isascii() and text.isdigit() and int(text) <= INT64_MAX):
        raise InvalidInputError(f"session config entry {LIMIT_ENTRY} is '{text}', expected a number of bytes")
    return int(text)
