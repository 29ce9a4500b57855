"""Fetch in a model that branches on its data."""

import numpy as np
import pytest
import torch

import onnx_segops.torch as st
from tests.support.runners import session
from tests.torch.exporting import Function


@pytest.mark.slow
def test_fetches_before_in_and_after_a_branch():
    def forward(x):
        st.fetch(x * 3, col=0)
        y = st.fetch(x + 1, col=1) if (x > 0).all() else x - 1
        return st.fetch(y, col=2) * 2

    running = session(st.export(Function(forward), (torch.ones(3),), verbose=False).model_proto)
    (given,) = running.get_inputs()
    for x, expected in ([1, 2], [[3, 6], [2, 3], [2, 3]]), ([-1], [[-3], None, [-2]]):
        feeds = {given.name: np.float32(x)}
        assert [slot if slot is None else slot.tolist() for slot in running.fetch(feeds)] == expected
        assert [y.tolist() for y in running.run(None, feeds)] == [[2 * y for y in expected[2]]]
