"""Cases of GroupEdges and MessagePassing, with answers that are written out or come from dense formulas."""

import math

import numpy as np

from tests.support.case import BFLOAT16
from tests.support.known_answers import INF, INT64_MAX, INT64_MIN, NAN, case, f, i, zeros
from tests.support.program_text import grouped, i32, program

NO_EDGES = [None] * 3
# Node 3 has no edges, and one edge is a loop.
SOURCE, TARGET = i([0, 1, 2, 3, 4, 4, 2, 0]), i([1, 2, 1, 1, 0, 2, 2, 4])
GRAPH = grouped(TARGET, SOURCE, 5)

GCN = program(
    "source $0 6 0; source $1 1 0; mul %0 %1; sum %2; segment $1 1; mul %3 %4; matmul %5 $2 3; shared $3 3;"
    "add %6 %7; relu %8; output %9 3"
)
ATTENTION = program(
    "source $0 6 0; segment $1 6; spread %1; mul %0 %2; fold_sum %3 3 1; max %4; spread %5; sub %4 %6;"
    "exp %7; sum %8; spread %9; div %8 %10; columns %11 0*3 1*3; mul %0 %12; sum %13;"
    "output %14 2 3; output %11 2"
)
PNA = program(
    "source $0 6 0; edge $1 6; add %0 %1; count; number 1; greater_of %3 %4; sum %2; div %6 %5; spread %7;"
    "sub %2 %8; mul %9 %9; sum %10; div %11 %5; sqrt %12; max %2; min %2; concat %7 %13; concat %14 %15;"
    "concat %16 %17; output %18 4 6"
)


def _grouping():
    def grouping(name, inputs, segments, order, sources=None, **attrs):
        sources = np.zeros((0, len(order))) if sources is None else sources
        return case(name, "GroupEdges", inputs, i(segments), i32(order), i32(sources), **attrs)

    index, source = i([2, 0, 2, 1, 0]), i([1, 0, 2, 2, 1])
    edges = [index, i(4), source, i(4)]
    yield grouping("stable", edges, [0, 2, 3, 5, 5], [1, 4, 3, 0, 2], [0, 1, 2, 1, 2])
    yield grouping("inferred", [i32(index)], [0, 2, 3, 5], [1, 4, 3, 0, 2])
    yield grouping("minus_one", [index, i(-1)], [0, 2, 3, 5], [1, 4, 3, 0, 2])
    yield grouping("sorted", [i([0, 0, 2]), i(3), i32([2, 1, 0]), i(3)], [0, 2, 2, 3], [0, 1, 2], [2, 1, 0])
    yield case("only_segments", "GroupEdges", edges, i([0, 2, 3, 5, 5]))
    yield case("no_sources", "GroupEdges", edges, i([0, 2, 3, 5, 5]), i32([1, 4, 3, 0, 2]))
    two = [i([1, -2]), i(2), i([[-1, 0], [-9, 8]]), i([3, 9])]
    yield grouping("two_rows_wrap", two, [0, 1, 2], [1, 0], [[0, 2], [8, 0]], wrap_negative=1)
    yield grouping("sources_wrap", [i([1, 0]), *two[1:]], [0, 1, 2], [1, 0], [[0, 2], [8, 0]], wrap_sources=1)
    yield grouping("removes", edges, [0, 1, 2, 3, 3], [2, 1, 0], [1, 2, 1], remove_loops=1)
    yield grouping(
        "adds", edges, [0, 3, 5, 8, 9], [1, 4, 5, 3, 6, 0, 2, 7, 8], [0, 1, 0, 2, 1, 1, 2, 2, 3], add_loops=1
    )
    both = {"remove_loops": 1, "add_loops": 1}
    yield grouping("replaces", edges, [0, 2, 4, 6, 7], [2, 3, 1, 4, 0, 5, 6], [1, 0, 2, 1, 1, 2, 3], **both)
    wild = i([INT64_MAX, 0, -7])
    removed = [wild, None, i([INT64_MAX, 1, -7]), i(2)]
    yield grouping("removed_loops_are_not_checked", removed, [0, 1], [0], [1], remove_loops=1)
    yield grouping("only_loops", [i([1, 0]), i(2), i([1, 0]), i(2)], [0, 0, 0], [], [], remove_loops=1)
    yield grouping("loops_without_source", [i([1]), i(2)], [0, 1, 3], [1, 0, 2], add_loops=1)
    some = i([1, -1, 0, INT64_MIN])
    yield grouping("drops", [some, i(2)], [2, 3, 4], [1, 3, 2, 0], drop_negative=1, wrap_negative=1)
    yield grouping(
        "drops_and_adds", [some, i(2)], [2, 4, 6], [1, 3, 2, 4, 0, 5], drop_negative=1, add_loops=1
    )
    yield grouping("drops_all", [i([-1, -2])], [2], [0, 1], drop_negative=1)
    yield grouping("no_edges", [i([]), i(2), i([]), i(0)], [0, 0, 0], [], [])
    yield grouping("no_edges_but_loops", [i([]), i(2), i([]), i(2)], [0, 1, 2], [0, 1], [0, 1], **both)
    yield grouping("nothing", [i([])], [0], [])


def _passing(name, inputs, text, *outputs):
    return case(name, "MessagePassing", inputs, *outputs, program=text)


def _layers():
    rng = np.random.default_rng(0)
    for dtype in (np.dtype(np.float32), np.dtype(np.float16), BFLOAT16):
        shapes = [(5, 6), (5, 2, 3), (8, 6), (5,), (6, 3), (3,)]
        given = [rng.standard_normal(shape).astype(dtype) for shape in shapes]
        x, query, features, scale, weight, bias = (array.astype(np.float64) for array in given)
        into = np.arange(5)[:, None] == TARGET

        found = np.maximum(scale[:, None] * (into @ (x * scale[:, None])[SOURCE]) @ weight + bias, 0)
        yield _passing(f"gcn_{dtype}", [*GRAPH, given[0], *given[3:]], GCN, found.astype(dtype))

        keys = x[SOURCE].reshape(8, 2, 3)
        powers = np.exp((keys * query[TARGET]).sum(2))
        shares = powers / (into @ powers)[TARGET]
        results = [np.einsum("ne,eh,ehc->nhc", into, shares, keys).astype(dtype), shares.astype(dtype)]
        yield _passing(f"attention_{dtype}", [*GRAPH, *given[:2]], ATTENTION, *results)

        groups = [(x[SOURCE] + features)[row] if row.any() else zeros(1, 6) for row in into]
        found = np.array([[rows.mean(0), rows.std(0), rows.max(0), rows.min(0)] for rows in groups])
        yield _passing(f"pna_{dtype}", [*GRAPH, given[0], given[2]], PNA, found.astype(dtype))


def _graphs():
    x, total = f([1, 2, 4]), program("source $0 1 0; sum %0; count; output %1; output %2")
    inside = [i([1, 3, 3]), None, i32([0, 1, 2, 2]), x]
    yield _passing("edges_outside", inside, total, f([6, 0]), f([2, 0]))
    yield _passing("no_edges", [i([0, 0]), None, i32([]), f([])], total, f([0]), f([0]))
    yield _passing("no_segments", [i([1]), None, i32([0]), x], total, f([]), f([]))
    nothing = [i([0]), i32([]), i32([]), zeros(0, 6), zeros(0, 2, 3)]
    yield _passing("nothing", nothing, ATTENTION, zeros(0, 2, 3), zeros(0, 2))
    yield _passing(
        "degrees", [i([2, 2, 2**40 + 2]), None, None, x], program("count; output %0"), f([0, 2**40])
    )
    text = program("source $0 1 0; source $1 1 2; sub %0 %1; output %2")
    ends = [i([0, 1, 3]), i32([2, 0, 1]), i32([[0, 1, 2], [-1, 99, 5], [1, 0, 0]]), x, f([10, 20])]
    yield _passing("an_unread_row_of_sources", ends, text, f([-8, -6, -19]))
    text = program("segment $0 1; spread %0; sum %1; edge $1 1; output %1 1; output %2; output %3; output %2")
    edges = [i([0, 2, 2, 3]), i32([2, 0, 1]), None, x, f([7, 8, 9])]
    yield _passing("plain_copies", edges, text, f([[1], [4], [1]]), f([2, 0, 4]), f([7, 8, 9]), f([2, 0, 4]))
    rows = f([[1, NAN, INF, -INF, INF], [2, 0, -INF, -INF, 1]])
    text = program("edge $0 5; sum %0; max %0; min %0; output %1 5; output %2 5; output %3 5")
    answers = [[3, NAN, NAN, -INF, INF], [2, NAN, INF, -INF, INF], [1, NAN, -INF, -INF, 1]]
    for times in (1, 1100):
        inputs = [i([0, 0, 2 * times]), i32(range(2 * times)), None, np.tile(rows, (times, 1))]
        results = [f([[0] * 5, row]) * scale for row, scale in zip(answers, (times, 1, 1), strict=True)]
        yield _passing(f"non_finite_{times}", inputs, text, *results)
    ones = [i([0, 3000]), None, i32([0] * 3000), np.ones(1, np.float16)]
    yield _passing("halves_add_in_float32", ones, total, np.float16([3000]), np.float16([3000]))


def _rows():
    x = f([[1, 5, 2, 0, NAN, 3], [4, -1, 6, 8, 7, -INF]])
    for name, (line, answer) in {
        "fold_sum": ("fold_sum %0 2 1", [[6, 2, NAN], [3, 14, -INF]]),
        "fold_max": ("fold_max %0 3 1", [[5, NAN], [6, 8]]),
        "fold_min_apart": ("fold_min %0 3 2", [[NAN, 0], [4, -INF]]),
        "columns": ("columns %0 3 0..1 2*2", [[0, 1, 5, 2, 2], [8, 4, -1, 6, 6]]),
    }.items():
        text = program(f"segment $0 6; {line}; output %1 {len(answer[0])}")
        yield _passing(name, [*NO_EDGES, x], text, f(answer))
    text = program("segment $0 1; number -2.5e-1; number 1e39; mul %0 %1; div %0 %2; output %3; output %4")
    spaced = "\n \r\n" + text.replace(" ", " \t").replace("\n", "\r\n\n")
    yield _passing("numbers_and_spaces", [*NO_EDGES, f([8])], spaced, f([-2]), f([0]))
    text = program(f"segment $0 1; {'; '.join(f'neg %{k}' for k in range(254))}; output %254")
    yield _passing("longest", [*NO_EDGES, f([8, 1])], text, f([8, 1]))
    text = program("segment $0 1; columns %0 0*4096; fold_sum %1 2 2048; output %2 2 2 2 2 2 2 2 16")
    yield _passing("widest", [*NO_EDGES, f([3])], text, np.full((1, *[2] * 7, 16), 6, np.float32))


def _functions():
    a = f([NAN, -INF, -4, 0, 4, INF])
    e, tanh, erf = math.exp(4), math.tanh(4), math.erf(4)
    for name, answer in {
        "neg": [INF, 4, 0, -4, -INF],
        "abs": [INF, 4, 0, 4, INF],
        "relu": [0, 0, 0, 4, INF],
        "sqrt": [NAN, NAN, 0, 2, INF],
        "exp": [0, 1 / e, 1, e, INF],
        "log": [NAN, NAN, -INF, math.log(4), INF],
        "tanh": [-1, -tanh, 0, tanh, 1],
        "sigmoid": [0, 1 / (1 + e), 0.5, e / (1 + e), 1],
        "softplus": [0, math.log(1 + 1 / e), math.log(2), math.log(1 + e), INF],
        "erf": [-1, -erf, 0, erf, 1],
    }.items():
        yield _passing(
            name, [*NO_EDGES, a], program(f"segment $0 1; {name} %0; output %1"), f([NAN, *answer])
        )
    pairs = [f([NAN, -1, INF, -2, 0, 3]), f([1, NAN, INF, 4, 0, -1])]
    for line, answer in {
        "add %0 %1": [NAN, NAN, INF, 2, 0, 2],
        "sub %0 %1": [NAN, NAN, NAN, -6, 0, 4],
        "mul %0 %1": [NAN, NAN, INF, -8, 0, -3],
        "div %0 %1": [NAN, NAN, NAN, -0.5, NAN, -3],
        "greater_of %0 %1": [NAN, NAN, INF, 4, 0, 3],
        "lesser_of %0 %1": [NAN, NAN, INF, -2, 0, -1],
        "less %0 %1": [0, 0, 0, 1, 0, 0],
        "less_equal %0 %1": [0, 0, 1, 1, 1, 0],
        "equal %0 %1": [0, 0, 1, 0, 1, 0],
        "leaky_relu %0 %1": [NAN, NAN, INF, -8, 0, 3],
        "where %0 %1 %0": [1, NAN, INF, 4, 0, -1],
    }.items():
        text = program(f"segment $0 1; segment $1 1; {line}; output %2")
        yield _passing(line.split()[0], [*NO_EDGES, *pairs], text, f(answer))


CASES = [*_grouping(), *_layers(), *_graphs(), *_rows(), *_functions()]
