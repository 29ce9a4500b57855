"""Bad input to GroupEdges and MessagePassing, and what the message must say."""

import numpy as np

from tests.support.known_answers import INT64_MAX, INT64_MIN, i, zeros
from tests.support.program_text import i32, program
from tests.support.refusals import bad


def _grouping():
    op, index, most = "GroupEdges", i([0, 1]), 2**31 - 2
    removes, adds = {"remove_loops": 1}, {"add_loops": 1}
    yield bad("past", op, [i([0, 2, 3]), i(2)], "index[1] is 2, expected an index in [0, 2)")
    yield bad("extreme", op, [i([INT64_MIN]), i(2)], "expected an index in [-2, 2)", wrap_negative=1)
    yield bad("past_when_dropping", op, [i([-9, 2]), i(2)], "index[1] is 2, expected", drop_negative=1)
    yield bad("inferred", op, [i([0, -1])], "is -1, expected an index of at least 0", wrap_negative=1)
    yield bad("greatest", op, [i([INT64_MAX])], f"expected an index in [0, {most})")
    yield bad("past_32_bits", op, [i([2**32] * 9), i(2)], "index[0] is 4294967296")
    yield bad("count", op, [index, i(-2)], "num_segments is -2, expected at least -1")
    yield bad("huge_count", op, [index, i(most + 1)], f"num_segments is {most + 1}, expected at most {most}")
    yield bad("many_edges", op, [index, i(most)], f"the number of edges is {most + 2}", **adds)
    yield bad(
        "source_first", op, [i([5, 0]), i(2), i([0, 3]), i(3)], "source[1] is 3, expected an index in [0, 3)"
    )
    rows = [index, None, i([[0, 8], [0, -3], [7, 0]]), i([9, 2, 1])]
    yield bad("source_rows", op, rows, "source[1, 1] is -3, expected an index in [-2, 2)", wrap_negative=1)
    yield bad("only_sources_wrap", op, [i([-1]), i(1), i([-1]), i(1)], "index[0] is -1", wrap_sources=1)
    yield bad("source_of_dropped", op, [i([-1]), i(1), i([-2]), i(1)], "source[0] is -2", drop_negative=1)
    yield bad("after_a_loop", op, [i([7, 7]), i(2), i([7, 0]), i(2)], "index[1] is 7", **removes)
    yield bad("no_num_sources", op, [index, None, index], "come together")
    yield bad("no_source", op, [index, None, None, i(2)], "come together")
    yield bad("removes_alone", op, [index], "source is missing, and remove_loops needs it", **removes)
    yield bad("adds_alone", op, [index, i(-1)], "num_segments is missing, and add_loops needs it", **adds)
    yield bad(
        "loops_of_rows", op, [index, i(2), index[None], i([2])], "with loops, the shape of index", **adds
    )
    yield bad("source_size", op, [index, None, i([0]), i(2)], "source has shape [1], expected [2]")
    yield bad(
        "counts_size", op, [index, None, index[None], i([2, 2])], "num_sources has shape [2], expected [1]"
    )
    yield bad("negative_sources", op, [index, None, index, i(-1)], f"num_sources is -1, expected 0 to {most}")
    yield bad("few_sources", op, [index, i(3), index, i(2)], "num_sources is 2, expected 3 to", **adds)


def _programs():
    def malformed(name, text, error):
        return bad(name, "MessagePassing", [None, None, None, zeros(1, 4)], error, program=text)

    yield malformed("empty", "", "program does not start with 'version 1'")
    yield malformed("version", "version 2\n%0 = count\noutput %0", "does not start with 'version 1'")
    yield malformed("no_output", program("count"), "program has no output")
    yield malformed("not_ascii", program("count; output\u00a0%0"), "not printable ASCII")
    yield malformed("null", program("count; output %0\0"), "not printable ASCII")
    yield malformed("too_much_text", " " * (2**20 + 1), "1048577 characters, expected at most 1048576")
    yield malformed(
        "too_long", program("count;" * 256 + "output %0"), "line 258 (output): a program has at most"
    )
    yield malformed("misnumbered", "version 1\n\n%1 = count", "line 3 (count): expected '%0 ='")
    yield malformed("unassigned", "version 1\ncount", "line 2 (count): expected '%0 ='")
    yield malformed("named_output", "version 1\n%0 = count\n%1 = output %0", "an output has no name")
    for name, (line, error) in {
        "unknown": ("x" * 50 + " %0", f"({'x' * 40}): there is no such instruction"),
        "ends_early": ("add %0", "line 7 (add): the line ends, expected an earlier value"),
        "ends_late": ("neg %0 %0", "found '%0', expected the end of the line"),
        "later_value": ("neg %5", "found '%5', expected an earlier value"),
        "tensor": ("segment %0 4", "found '%0', expected a tensor, such as $0"),
        "no_width": ("segment $0 0", "found '0', expected a width from 1 to 4096"),
        "too_wide": ("matmul %0 $0 4097", "found '4097', expected a width"),
        "long_integer": ("source $0 4 4294967296", "expected a row of sources from 0 to 256"),
        "number": ("number 0x10", "found '0x10', expected a number"),
        "mixed_levels": ("add %0 %1", "%1 is per edge, expected shared or per segment"),
        "mixed_widths": ("where %2 %0 %3", "%3 has width 3, expected 4 or 1"),
        "all_shared": ("add %2 %2", "all its operands are shared"),
        "sum_of_segments": ("sum %0", "%0 is per segment, expected per edge"),
        "spread_of_edges": ("spread %1", "%1 is per edge, expected per segment"),
        "shared_columns": ("columns %2 0", "%2 is shared, expected per segment or per edge"),
        "fold": ("fold_sum %0 3 1", "3 times 1 does not divide 4, the width of %0"),
        "fold_count": ("fold_max %0 5 1", "expected a count from 1 to 4"),
        "no_columns": ("columns %0", "the line ends, expected columns in [0, 4)"),
        "column": ("columns %0 0..4", "found '0..4', expected columns in [0, 4)"),
        "falling_columns": ("columns %0 2..1", "found '2..1'"),
        "no_repeats": ("columns %0 1*0", "found '1*0'"),
        "many_columns": ("columns %0 0 1*999999999", "its result is wider than 4096"),
        "wide_concat": ("concat %0 %4", "its result is wider than 4096"),
        "mixed_concat": ("concat %1 %0", "%0 is per segment, expected per edge"),
        "shared_output": ("output %2", "%2 is shared"),
        "output_sizes": ("output %0 2 3", "its sizes do not multiply to 4, the width of %0"),
        "output_overflow": ("output %0" + " 4096" * 8, "its sizes do not multiply to 4"),
        "output_axes": ("output %0" + " 1" * 8 + " 4", "found '4', expected the end of the line"),
    }.items():
        start = "segment $0 4; edge $0 4; number 1; segment $0 3; segment $0 4093"
        yield malformed(name, program(f"{start}; {line}"), error)


def _calls():
    def call(name, inputs, lines, error, num_outputs=None):
        return bad(name, "MessagePassing", inputs, error, num_outputs, program=program(lines))

    segments, order, sources, x = i([0, 1, 3]), i32([2, 0, 1]), i32([0, 1, 1]), zeros(2, 4)
    graph, gather = [segments, order, sources], "source $0 4 0; sum %0; output %1 4"
    copy, per_edge = "source $0 4 0; output %0 4", "edge $0 4; sum %0; output %1 4"
    yield call("outputs", [*graph, x], gather, "has 2 outputs, and its program 1", 2)
    yield call("doubles", [*graph, np.float64(x)], gather, "tensors[0] has type float64")
    yield call(
        "few_tensors", [*graph, x], "segment $1 4; output %0 4", "%0 = segment reads $1, and there are 1"
    )
    yield call("no_segments", [None, order, sources, x], gather, "input segments is missing, and %0 = source")
    yield call("count_alone", [None, None, None, x], "count; output %0", "input segments is missing")
    yield call("no_sources", [segments, order, None, x], gather, "input sources is missing, and %0 = source")
    yield call("no_order", [segments, None, sources, x], per_edge, "input order is missing, and %0 = edge")
    yield call(
        "spread_alone", [segments, None, None, x], "count; spread %0; sum %1; output %2", "%1 = spread needs"
    )
    yield call("unordered_output", [segments, None, sources, x], copy, "an output per edge needs it")
    yield call("row", [*graph, x], "source $0 4 1; output %0 4", "reads row 1 of sources, which has 1")
    yield call(
        "sources_size", [segments, order, sources[:2], x], gather, "sources has shape [2], expected [3]"
    )
    yield call("width", [*graph, zeros(2, 3)], gather, "has shape [2, 3], expected rows of 4 elements")
    yield call("scalar", [*graph, zeros()], "segment $0 1; output %0", "has shape [], expected rows of 1")
    yield call(
        "shared", [*graph, x], "shared $0 4; count; output %1", "expected 4 elements (for %0 = shared)"
    )
    yield call(
        "matrix", [*graph, x], "count; matmul %0 $0 4; output %1 4", "expected [1, 4] (for %1 = matmul)"
    )
    yield call("edge_rows", [*graph, x], per_edge, "expected 3 rows, one per edge")
    yield call(
        "segment_rows", [*graph, zeros(3)], "segment $0 1; output %0", "expected 2 rows, one per segment"
    )
    two = "segment $0 4; segment $1 1; output %1"
    yield call(
        "rows_disagree", [None, None, None, x, zeros(3)], two, "tensors[1] has shape [3], expected 2 rows"
    )
    yield call("no_offsets", [i([]), order, sources, x], gather, "segments is empty")
    yield call(
        "falling", [i([0, 2, 1]), order, sources - 1, x], gather, "segments[2] is 1, expected at least 2"
    )
    yield call(
        "past", [i([0, 4]), order, sources, x], gather, "is 4, expected at most 3 (the rows of the edges)"
    )
    yield call("below", [i([INT64_MIN, INT64_MAX]), None, None, x], "count; output %0", "expected at least 0")
    yield call(
        "source", [segments, order - 1, sources + 1, x], copy, "sources[1] is 2, expected an index in [0, 2)"
    )
    yield call("source_outside", [i([0]), None, sources - 1, x], gather, "sources[0] is -1")
    yield call("empty_table", [*graph, x[:0]], gather, "sources[0] is 0, expected an index in [0, 0)")
    lines = "source $0 4 2; source $0 4 1; source $1 1 1; sum %0; output %3 4"
    rows = [segments, None, i32([[9, 9, 9], [0, 0, 1], [5, 0, 0]]), x, zeros(1)]
    yield call("shortest_table", rows, lines, "sources[1, 2] is 1, expected an index in [0, 1)")
    yield call(
        "order", [segments, order + 1, None, zeros(3, 4)], per_edge, "order[0] is 3, expected an index in"
    )
    yield call("order_of_output", [segments, order - 1, sources, x], copy, "order[1] is -1")
    for name, given in {
        "repeated_edge": [segments, i32([2, 0, 2])],
        "dropped_edge": [i([1, 1, 3]), order],
        "edge_after": [i([0, 1, 2]), order],
        "edges_without_segments": [i([0]), order],
    }.items():
        yield call(name, [*given, sources, x], copy, "needs segments and order to cover every edge once")


CASES = [*_grouping(), *_programs(), *_calls()]
