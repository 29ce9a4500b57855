import numpy as np

from onnx_segops.kernels.dispatch import kernel
from tests.ops.probes import signatures


@kernel(signatures.probe_scale)
def probe_scale(X, first=None, *, factor=0.1, shift=0.0, return_position=False):
    Y = X * factor + shift
    return (Y, np.arange(len(X)) + (first or 0)) if return_position else Y


@kernel(signatures.probe_sum)
def probe_sum(start, extra, *tables, weights, signs=""):
    total = start + (0 if extra is None else extra)
    for table, weight, sign in zip(tables, weights, signs.ljust(len(tables)), strict=False):
        total += table.astype(start.dtype) * (-weight if sign == "-" else weight)
    return total


@kernel(signatures.probe_reverse)
def probe_reverse(X, *parts):
    return X, *parts[::-1]
