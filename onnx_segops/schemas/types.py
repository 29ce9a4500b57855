"""Element types and the families of them that the operators accept."""

import ml_dtypes
import numpy as np
from onnx import TensorProto

DTYPES: dict[int, np.dtype] = {
    TensorProto.FLOAT: np.dtype(np.float32),
    TensorProto.DOUBLE: np.dtype(np.float64),
    TensorProto.FLOAT16: np.dtype(np.float16),
    TensorProto.BFLOAT16: np.dtype(ml_dtypes.bfloat16),
    TensorProto.INT8: np.dtype(np.int8),
    TensorProto.INT16: np.dtype(np.int16),
    TensorProto.INT32: np.dtype(np.int32),
    TensorProto.INT64: np.dtype(np.int64),
    TensorProto.UINT8: np.dtype(np.uint8),
    TensorProto.UINT16: np.dtype(np.uint16),
    TensorProto.UINT32: np.dtype(np.uint32),
    TensorProto.UINT64: np.dtype(np.uint64),
    TensorProto.BOOL: np.dtype(np.bool_),
}
ELEMENT_TYPES: dict[np.dtype, int] = {dtype: element_type for element_type, dtype in DTYPES.items()}

UNKNOWN = int(TensorProto.UNDEFINED)
HALF = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
FLOAT = (TensorProto.FLOAT, TensorProto.DOUBLE, *HALF)
INDEX = (TensorProto.INT32, TensorProto.INT64)
NUMBER = (*FLOAT, *INDEX)
ANY = tuple(DTYPES)

INT64_MAX = 2**63 - 1


def type_name(element_type: int) -> str:
    """The name used in messages and docs: numpy's where there is one."""
    if element_type in DTYPES:
        return DTYPES[element_type].name
    if element_type in TensorProto.DataType.values():
        return TensorProto.DataType.Name(element_type).lower()
    return f"element type {element_type}"


def tensor_type_string(element_type: int) -> str:
    """The spelling of onnx's schemas and onnxruntime's metadata, such as ``tensor(float)``."""
    return f"tensor({TensorProto.DataType.Name(element_type).lower()})"


def is_float(dtype: np.dtype) -> bool:
    return ELEMENT_TYPES[dtype] in FLOAT
