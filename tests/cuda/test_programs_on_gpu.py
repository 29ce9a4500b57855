"""GroupEdges and MessagePassing on the GPU: their costs, their ways to share work, and bad input."""

import numpy as np
import pytest

from onnx_segops import models
from tests.cuda.test_costs import counts_of
from tests.cuda.test_kernels import agrees
from tests.support.case import Case
from tests.support.gpu import Resident, by_route, counting, emulated, message_of, needs_gpu, session_on
from tests.support.known_answers import f, i
from tests.support.message_answers import ATTENTION
from tests.support.program_text import grouped, i32, program
from tests.support.runners import run_numpy, session

pytestmark = needs_gpu


def attention(lengths, seed=0):
    rng = np.random.default_rng(seed)
    index = rng.permutation(np.repeat(np.arange(len(lengths)), lengths))
    tensors = [f(rng.standard_normal((rows, 6))) for rows in (9, len(lengths))]
    inputs = [*grouped(index, rng.integers(9, size=len(index)), len(lengths)), *tensors]
    case = Case("attention", "MessagePassing", inputs, {"program": ATTENTION}, num_outputs=2)
    case.outputs = run_numpy(case)
    return case


@by_route
@emulated
@pytest.mark.parametrize("lengths", [[2, 0, 3], [7, 3000, *[2] * 200]], ids=["small", "hub"])
def test_a_program_is_one_launch(route, lengths):
    case = attention(lengths)
    counts = counts_of(route, case.model(), case.feeds)
    # The emulator counts a memset too. An output per edge needs one, and so may a long segment.
    assert (counts.launches, counts.sorts, counts.waits) == (2, 0, 1)
    case.attrs, case.num_outputs = {"program": ATTENTION.rsplit("\n", 1)[0]}, 1
    assert counts_of(route, case.model(), case.feeds).launches == 1 + (max(lengths) > 3)


@by_route
@emulated
@pytest.mark.parametrize(
    ("count", "attrs", "waits"),
    [(2, {}, 1), (2, {"add_loops": 1}, 1), (2, {"remove_loops": 1}, 2), (-1, {}, 2)],
)
def test_grouping_waits_only_for_a_size(route, count, attrs, waits):
    s = session_on(route, models.group_edges(num_segments=True, source=True, **attrs))
    resident = Resident(s, {"index": i([1, 0, 1]), "source": i([0, 1, 1]), "num_segments": i(count)})
    resident.binding.bind_cpu_input("num_sources", i(2))
    resident.run()
    with counting() as counts:
        resident.run()
    assert (counts.sorts, counts.waits) == (1, waits)


@by_route
def test_a_captured_program_follows_its_input(route):
    first, second = attention([2500, 3, 0]), attention([1, 2, 2500], seed=1)
    s = session_on(route, first.model(), captures=True)
    for case in (first, first, first, second):
        case.check(s.run(None, case.feeds))
    assert "cover every edge once" in message_of(s.run, None, first.feeds | {"in1": first.inputs[1] // 2})
    first.check(s.run(None, first.feeds))
    loops = models.group_edges(num_segments=True, source=True, remove_loops=1)
    assert "it removes loops" in message_of(session_on, route, loops, True)


@pytest.mark.parametrize("width", [1, 40, 700, 4096])
def test_segments_around_a_tile_and_a_window(width):
    """The wider rows do not fit shared memory, and their lists of columns no launch's parameters."""
    rng = np.random.default_rng(width)
    lengths = [0, 31, 32, 33, 256, 257, 1, 600] + [2048, 2049, 4500] * (width < 100)
    index = np.repeat(np.arange(len(lengths)), lengths)
    columns = " ".join(map(str, rng.permutation(width)))
    text = program(
        f"source $0 {width} 0; columns %0 {columns}; min %1; spread %2; sub %0 %3; sum %4; output %5 {width}"
    )
    graph = grouped(index, rng.integers(300, size=len(index)), len(lengths))
    agrees("MessagePassing", [*graph, f(rng.integers(-99, 99, (300, width)))], program=text)


@by_route
@pytest.mark.parametrize("seed", range(8))
def test_wild_graphs_stay_in_bounds(route, seed):
    """Under a sanitizer, any access beyond a tensor ends the test."""
    rng, case = np.random.default_rng(seed), attention([2500, *[3] * 300, 2500])
    for k in [(0,), (1,), (2,), (0, 1, 2)][seed % 4]:
        values = case.inputs[k]
        wild = rng.choice([-(2**31), -1, 2**31 - 1, 0, 2600, 5900], len(values))
        values[:] = np.where(rng.random(len(values)) < (0.02, 0.5)[seed // 4], wild, values)
    index, source = (i32(rng.integers(-2, 900, 3000)) << 20 * (seed % 2) for _ in range(2))
    grouping = Case("wild", "GroupEdges", [index, i(800), source, i(890)], {"remove_loops": seed // 4})
    for each in (case, grouping):
        expected = message_of(session(each.model()).run, None, each.feeds)
        assert message_of(session_on(route, each.model()).run, None, each.feeds) == expected
