"""The builders, and the example models against the same arithmetic in plain numpy."""

import numpy as np
import onnx
import pytest

import onnx_segops as segops
from onnx_segops import models
from onnx_segops.schemas import SIGNATURES
from tests.support.runners import BACKENDS, session

RNG = np.random.default_rng(0)


def weights_of(model):
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-1e30))
    return powers / powers.sum(axis, keepdims=True)


def assert_runs(model, feeds, expected):
    for backend in BACKENDS:
        np.testing.assert_allclose(
            np.concatenate(session(model, backend).run(None, feeds)), expected, 1e-4, 1e-5
        )


@pytest.mark.parametrize("name", [*(s.function_name for s in SIGNATURES.values()), *models.EXAMPLES])
def test_builders_give_checked_reproducible_models(name):
    model = getattr(models, name)()
    onnx.checker.check_model(model, full_check=True)
    assert model.SerializeToString() == getattr(models, name)().SerializeToString()


def test_builders_refuse_bad_attributes():
    with pytest.raises(segops.InvalidInputError, match="max_length is -4"):
        models.pack_segments(max_length=-4)
    with pytest.raises(segops.InvalidInputError, match="table has type int32"):
        models.embedding_bag(dtype=np.int32)


def test_ragged_attention():
    model, events = models.ragged_attention(width=4, max_length=3), RNG.standard_normal((7, 4), np.float32)
    w = weights_of(model)
    histories = [events[:2], events[2:5]]
    expected = [softmax(h @ w["query"] @ (h @ w["key"]).T / 2, 1) @ h @ w["value"] for h in histories]
    assert_runs(model, {"lengths": np.array([2, 0, 5]), "events": events}, np.concatenate(expected))


def test_sparse_embedding_update():
    model, rows = models.sparse_embedding_update(height=8, width=3), np.array([5, 1, 5])
    table, gradients = weights_of(model)["table"].copy(), RNG.standard_normal((3, 3), np.float32)
    np.subtract.at(table, rows, 0.1 * gradients)
    assert_runs(model, {"rows": rows, "gradients": gradients}, table)
    assert session(model).fetch({"rows": rows, "gradients": gradients})[0].tolist() == [1, 5]


def test_feature_pyramid_follows_its_scale():
    model, image = models.feature_pyramid(channels=2), RNG.standard_normal((1, 3, 21, 30), np.float32)
    for scale, size in [(1, (11, 15)), (2.5, (27, 37))]:
        feeds = {"image": image, "scale": np.array(scale, np.float32)}
        (expected,) = segops.ReferenceEvaluator(model).run(None, feeds)
        assert expected.shape == (1, 2, *size)
        assert_runs(model, feeds, expected)


def test_graph_networks():
    source, target = np.array([0, 1, 2, 3]), np.array([1, 2, 1, 1])
    x, adjacency = RNG.standard_normal((5, 4), np.float32), np.eye(5)
    adjacency[target, source] = 1
    feeds, degree = {"x": x, "source": source, "target": target}, adjacency.sum(1)

    gcn = models.gcn(width=4, layers=1)
    assert_runs(gcn, feeds, adjacency / np.sqrt(np.outer(degree, degree)) @ x @ weights_of(gcn)["weight_0"])

    gat = models.gat(heads=2, head_width=2, layers=1)
    w = weights_of(gat)
    h = (x @ w["weight_0"]).reshape(5, 2, 2)
    scores = (h * w["attention_target_0"]).sum(2)[:, None] + (h * w["attention_source_0"]).sum(2)[None]
    attention = softmax(np.where(adjacency[..., None], np.maximum(scores, 0.2 * scores), -np.inf), 1)
    assert_runs(gat, feeds, np.einsum("tsh,shc->thc", attention, h).reshape(5, 4))
