"""The rewrites that start from lengths, and their near misses."""

import numpy as np
import pytest

from tests.support.rewrites import check_left, check_rewrite, normal, parse

FEEDS = {"x": normal(6, 3), "lengths": np.array([2, 0, 3, 1, 0])}
SPARE_ROWS = {**FEEDS, "x": np.concatenate([FEEDS["x"], np.full((1, 3), np.inf, np.float32)])}
LONGEST = "limit = ReduceMax<keepdims = 0>(lengths)"
STARTS = "ends = CumSum(lengths, zero) starts = Sub(ends, lengths)"
CLIP = "safe = Min(positions, top)"
WHERE = "y = Where(wide, rows, pad)"


def padding(limit=LONGEST, starts=STARTS, clamp=CLIP, masking=WHERE, test="Less(steps, sizes)"):
    body = f"""{limit} steps = Range(zero, limit, one) sizes = Unsqueeze(lengths, second) mask = {test}
        {starts} firsts = Unsqueeze(starts, second) positions = Add(steps, firsts)
        count = Shape<end = 1>(x) top = Sub(count, one) {clamp}
        rows = Gather(x, safe) wide = Unsqueeze(mask, last) {masking}"""
    signature = "(float[T, 3] x, int64[N] lengths) => (float[N, L, 3] y, bool[N, L] mask)"
    return parse(signature, body, "float pad = {-7}")


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"limit": "limit = Add(one, one)"},
        {"starts": "starts = CumSum<exclusive = 1>(lengths, zero)"},
        {"clamp": "safe = Where(mask, positions, zero)"},
        {"test": "GreaterOrEqual(steps, sizes)", "masking": "y = Where(wide, f0, rows)"},
        {"test": "Greater(sizes, steps)"},
    ],
)
def test_padding(changes):
    check_rewrite(
        padding(**changes), ["PackSegments"], FEEDS, SPARE_ROWS, {**FEEDS, "lengths": np.array([0, 0])}
    )


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"masking": "keep = Cast<to = 1>(wide) y = Mul(rows, keep)"}, "masks by multiplying"),
        ({"masking": "other = Neg(rows) y = Where(wide, rows, other)"}, "more than one value"),
        ({"starts": "starts = CumSum(lengths, zero)"}, "follow one another"),
        ({"clamp": "safe = Min(positions, one)"}, "start plus a step"),
        ({"limit": "limit = ReduceMin<keepdims = 0>(lengths)"}, "padded length"),
    ],
)
def test_what_is_nearly_padding_stays(changes, reason):
    check_left(padding(**changes), reason)


@pytest.mark.parametrize(
    "changes", [{"test": "LessOrEqual(steps, sizes)"}, {"masking": "y = Where(wide, pad, rows)"}]
)
def test_another_mask_is_not_padding(changes):
    check_rewrite(padding(**changes), [])


def repeat(result, use, total="Gather(ends, minus)", test="Less"):
    body = f"""ends = CumSum(lengths, zero) total = {total} steps = Range(zero, total, one)
        tall = Unsqueeze(ends, last) before = {test}(steps, tall) flags = Cast<to = 7>(before)
        later = ReduceSum<keepdims = 0>(flags, first) n = Shape(lengths) ids = Sub(n, later) {use}"""
    return parse(
        f"(float[T, 3] x, int64[N] lengths) => ({result})", body, "int64 minus = {-1}, int64[1] three = {3}"
    )


SUM = """full = Concat<axis = 0>(n, three) zeros = Expand(f0, full) rows = Unsqueeze(ids, last)
    y = ScatterND<reduction = "add">(zeros, rows, x)"""


def test_repeat_interleave():
    check_rewrite(repeat("int64[T] ids", ""), ["SegmentIds"], FEEDS)
    check_rewrite(repeat("float[N, 3] y", SUM), ["SegmentReduce"], FEEDS)
    gathered = "source = Neg(ids) picked = Gather(x, source) " + SUM.replace("rows, x", "rows, picked")
    check_rewrite(repeat("float[N, 3] y", gathered), ["SegmentIds", "EmbeddingBag"], FEEDS)
    softmax = "y = ai.segops.ScatterSoftmax(x, ids)"
    check_rewrite(repeat("float[T, 3] y", softmax), ["SegmentSoftmax"], FEEDS)


def test_a_sum_into_more_segments_than_there_are_lengths():
    use = "more = Add(n, one) " + SUM.replace("(n, three)", "(more, three)")
    check_rewrite(repeat("float[M, 3] y", use), ["SegmentIds", "ScatterReduce"], FEEDS)


def test_what_is_nearly_repeat_interleave_stays():
    check_left(repeat("int64[K] ids", "", total="Gather(ends, zero)"), "sum of the lengths")
    check_rewrite(repeat("int64[K] ids", "", test="LessOrEqual"), [])


@pytest.mark.parametrize("reducer", ["Sum", "Mean", "Max", "Min", "Prod"])
@pytest.mark.parametrize("opset", [13, 18])
def test_a_loop_over_slices(reducer, opset):
    axes = (
        ("<keepdims = 0>", ", first")
        if opset == 18 or reducer == "Sum"
        else ("<keepdims = 0, axes = [0]>", "")
    )
    body = f"""size = Size(offsets) turns = Sub(size, one)
        y = Loop(turns, yes) <body = turn (int64 i, bool go) => (bool on, float[3] row) {{
            at = Unsqueeze(i, first) after = Add(at, one) start = Gather(offsets, at)
            end = Gather(offsets, after)
            rows = Slice(x, start, end) row = Reduce{reducer}{axes[0]}(rows{axes[1]})
            on = Identity(go) }}>"""
    model = parse("(float[T, 3] x, int64[K] offsets) => (float[N, 3] y)", body, "bool yes = {1}", opset)
    check_rewrite(model, ["SegmentReduce"], {"x": FEEDS["x"], "offsets": np.array([1, 3, 3, 5])})


@pytest.mark.parametrize(
    ("test", "masking"),
    [
        ("Less(steps, sizes)", "rows, f0"),
        ("Greater(sizes, steps)", "rows, f0"),
        ("GreaterOrEqual(steps, sizes)", "f0, rows"),
        ("LessOrEqual(sizes, steps)", "f0, rows"),
    ],
)
def test_padding_from_offsets_and_constant_steps_under_any_comparison(test, masking):
    body = f"""starts = Slice(offsets, first, last) ends = Slice(offsets, second, end)
        lengths = Sub(ends, starts) sizes = Unsqueeze(lengths, second) mask = {test}
        firsts = Unsqueeze(starts, second) positions = Add(steps, firsts) rows = Gather(x, positions)
        wide = Unsqueeze(mask, last) y = Where(wide, {masking})"""
    constants = f"int64[2] steps = {{0, 1}}, int64[1] end = {{{2**63 - 1}}}"
    model = parse("(float[T, 3] x, int64[K] offsets) => (float[N, 2, 3] y)", body, constants)
    check_rewrite(model, ["PackSegments"], {"x": FEEDS["x"], "offsets": np.array([0, 1, 1, 4])})
