"""Long runs, and a cap on memory. Each is a process of its own."""

import sys

import pytest

from support.runners import python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PRELUDE = """
import resource, numpy as np, onnx_segops as segops
from support.runners import session
def megabytes(field):
    return int(open("/proc/self/statm").read().split()[field]) * resource.getpagesize() >> 20
"""


def run(code):
    result = python(f"import sys; sys.path = {sys.path!r}\n{PRELUDE}{code}")
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_memory_is_flat_over_100000_good_and_bad_runs():
    refused, growth = run("""
s, refused = session(segops.models.scatter_reduce(), threads=2), 0
data, index = np.ones((700, 8), np.float32), np.arange(700)[::-1].copy()
for k in range(102_000):
    if k == 2000:
        before, refused = megabytes(1), 0
    try:
        s.run(None, {"data": data[: k % 700 + 1], "index": index[: k % 700 + 1] - 700 * (k % 10 == 0)})
    except segops.InvalidInputError:
        refused += 1
print(refused, megabytes(1) - before)
""")
    assert int(refused) == 10_000 and int(growth) <= 2


def test_a_failed_allocation_is_an_error():
    assert run("""
s = session(segops.models.segment_ids())
resource.setrlimit(resource.RLIMIT_AS, ((megabytes(0) + 500) << 20,) * 2)
try:
    s.run(None, {"segments": np.array([1 << 27])})
except MemoryError:
    print("refused")
print(s.run(None, {"segments": np.array([0, 1])})[0])
""") == ["refused", "[1]"]
