"""Writes small graphs as text, and checks what ``optimize`` makes of them."""

from collections import Counter
from unittest import mock

import numpy as np
import onnx

import onnx_segops as segops
from onnx_segops.graph.graphs import copy_of, model_nodes
from tests.support.runners import session
from tests.support.stock import run_stock

_CONSTANTS = """
    int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] second = {1}, int64[1] last = {-1},
    int64[2] column = {-1, 1}, float f0 = {0}, float f1 = {1}
"""


def parse(signature, body, constants="", opset=18, functions=""):
    """A model whose graph also has the constants above."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "ai.segops": 1, "local": 1]>'
    initializers = ", ".join(filter(None, [_CONSTANTS, constants]))
    return onnx.parser.parse_model(f"{header} test {signature} <{initializers}> {{ {body} }} {functions}")


def ours(model):
    return Counter(node.op_type for node in model_nodes(model) if node.domain == segops.DOMAIN)


def operators(model):
    return {node.op_type for node in model_nodes(model)}


def assert_same(found, expected, tolerance=1e-5):
    assert len(found) == len(expected)
    for a, b in zip(found, expected, strict=True):
        assert (np.shape(a), np.asarray(a).dtype) == (np.shape(b), np.asarray(b).dtype)
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)


def without_programs():
    """Within this, ``optimize`` stops after the rewrites, whose results programs would hide."""
    return mock.patch("onnx_segops.passes.fusion.driver.fuse", return_value=[])


def check_rewrite(model, expected, *feeds):
    """``expected`` lists our operators after the rewrites. The results must hold, with programs too."""
    with without_programs():
        optimized = segops.optimize(model)
        assert segops.optimize(optimized) == optimized
    assert sorted(ours(optimized).elements()) == sorted(expected)
    whole = segops.optimize(model)
    assert whole == optimized or segops.optimize(whole) == whole
    for result in [optimized] + [whole] * (whole != optimized):
        segops.check_model(result)
        for feed in feeds:
            before = session(model).run(None, feed) if ours(model) else run_stock(model, feed)
            assert_same(session(result).run(None, feed), before)
    return optimized


def check_left(model, reason):
    onnx.checker.check_model(model, full_check=True)
    assert segops.optimize(model) == model
    assert any(reason in text for text in messages(model, "left"))


def messages(model, kind):
    return [finding.message for finding in segops.diagnose(model) if finding.kind == kind]


def normal(*shape, dtype=np.float32):
    return (np.random.default_rng(shape).standard_normal(shape) * 3).astype(dtype)


def in_float16(model):
    """A copy that onnxruntime has converted, with the same types of inputs and outputs."""
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    half = convert_float_to_float16(copy_of(model), keep_io_types=True)
    OnnxModel(half).topological_sort()
    segops.check_model(half)
    return half
