"""What docs/migrating.md says of Paddle, against Paddle itself."""

import numpy as np
import pytest

from onnx_segops.kernels import gather_scatter_reduce, interpolate
from tests.support.rewrites import assert_same, normal

pytestmark = pytest.mark.exhaustive


@pytest.fixture(scope="module")
def paddle():
    return pytest.importorskip("paddle")


def test_area_takes_only_a_size_and_pools_the_last_axes(paddle):
    x, resize = normal(1, 5, 7, 6), paddle.nn.functional.interpolate
    for data_format in ("NCHW", "NHWC"):
        found = resize(paddle.to_tensor(x), [3, 4], mode="area", data_format=data_format).numpy()
        assert_same([found], [interpolate(x, size=[3, 4], mode="area")])
    with pytest.raises(ValueError, match="output size"):
        resize(paddle.to_tensor(x), scale_factor=2.0, mode="area")


@pytest.mark.parametrize(("theirs", "ours"), [((5,), (5,)), ((5, 3), (5, 1, 3)), ((5, 3, 1), (5, 3))])
def test_how_send_ue_recv_aligns_weights(paddle, theirs, ours):
    x, weights, source, target = (
        normal(4, 3, 3),
        normal(*theirs),
        np.int64([0, 1, 2, 3, 0]),
        np.int64([1, 1, 0, 2, 2]),
    )
    found = paddle.geometric.send_ue_recv(*map(paddle.to_tensor, (x, weights, source, target)), "mul", "sum")
    assert_same([found.numpy()], [gather_scatter_reduce(x, source, target, 4, weights=weights.reshape(ours))])
