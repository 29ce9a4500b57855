"""Whatever a model file holds, a session gives a result or an error."""

import sys

import pytest

from onnx_segops import models
from tests.support.damaged_nodes import attempt_all
from tests.support.processes import in_a_child, spare_megabytes
from tests.support.runners import HOST_BACKENDS, session


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_seeded_damage():
    def check():
        with spare_megabytes(2000):  # onnxruntime allocates what a damaged initializer claims.
            outcomes = attempt_all(range(100))
        assert outcomes["ran"] > 20 and outcomes["refused"] > 80

    session(models.segment_ids(), HOST_BACKENDS[0])  # The child then has nothing to import.
    in_a_child(check)
