"""The idioms that ``optimize`` knows, with their spellings and near misses. Each gives a float matrix.

``t`` holds the tensors: rows ``x`` and ``weights`` by the ``index``, ``source`` rows of a ``table``, the
``lengths`` and ``offsets`` of segments of x, a ``base`` to scatter into, a ``count`` of segments,
and a matrix ``like`` the result.
"""

import math

END = 2**63 - 1


def filled(g, t, number, like):
    shape = g.Concat(t.count, g.pick([t.width], g.size(like, 1)), axis=0)
    return g.Expand(float(number), g.pick(shape, shape, shape, g.Shape(t.like)))


def scatter(g, base, index, data, reduction):
    if g.pick(0, 1):
        return g.ScatterND(base, g.column(index), data, reduction=reduction)
    return g.ScatterElements(base, g.Expand(g.column(index), g.Shape(data)), data, reduction=reduction)


def reduce_rows(g, t, data=None):
    data, reduction = data or t.x, g.pick("add", "add", "mul", *["max", "min"] * (g.opset >= 18))
    base = g.pick(lambda: t.base, lambda: filled(g, t, g.pick(0, 0, 1, -math.inf), data))()
    if g.pick(0, 0, 1) and g.opset >= 18:
        step, value = {"add": ("none", 0), "mul": ("none", 1), "max": ("min", -math.inf)}.get(
            reduction, ("max", 3.4028234663852886e38)
        )
        base = scatter(g, base, t.index, g.Expand(float(value), g.Shape(data)), step)
    return scatter(g, base, t.index, data, reduction)


def gathered(g, t):
    rows = g.Gather(t.table, t.source)
    for _ in range(g.pick(0, 1, 2)):
        rows = g.Mul(*[rows, g.column(t.weights)][:: g.pick(1, -1)])
    return rows


def message_passing(g, t):
    return reduce_rows(g, t, gathered(g, t))


def mean(g, t):
    data = g.pick(lambda: t.x, lambda: gathered(g, t))()
    total = scatter(g, filled(g, t, 0, data), t.index, data, "add")
    ones = g.Expand(1.0, g.size(g.pick(data, t.index)))
    counts = g.ScatterElements(
        g.Expand(0.0, t.count), g.pick(*[t.index] * 4, t.source), ones, reduction="add"
    )
    counts = g.pick(
        lambda: g.Max(counts, g.pick(1.0, 0.5, 2.0)),
        lambda: g.Clip(counts, 1.0),
        lambda: g.Where(g.Equal(counts, 0.0), 1.0, counts),
        lambda: g.Add(counts, 1.0),
        lambda: counts,
    )()
    return g.Div(total, g.column(counts))


def softmax(g, t):
    peaks = scatter(g, filled(g, t, g.pick(-math.inf, -math.inf, 0), t.x), t.index, t.x, "max")
    powers = g.Exp(g.Sub(t.x, g.Gather(peaks, t.index)))
    sums = scatter(g, filled(g, t, 0, powers), t.index, powers, "add")
    sums = g.pick(lambda: sums, lambda: g.Add(sums, g.pick(1e-16, 0.1)))()
    return g.Div(powers, g.Gather(sums, t.index))


def merge_rows(g, t):
    distinct, _, inverse = g.node("Unique", 3, t.index, sorted=g.pick(1, 1, 0))
    zeros = g.Expand(0.0, g.Concat(g.size(distinct), [t.width], axis=0))
    return g.Add(scatter(g, zeros, inverse, t.x, "add"), g.column(g.Cast(distinct, to=1)))


def pack(g, t):
    if g.pick(0, 1):
        starts = g.Slice(t.offsets, [0], [-1])
        lengths = g.Sub(g.Slice(t.offsets, [1], [END]), starts)
    else:
        lengths, starts = t.lengths, g.Sub(g.CumSum(t.lengths, 0), t.lengths)
    limit = g.pick(lambda: g.ReduceMax(lengths, keepdims=0), lambda: 2)()
    steps = g.Range(0, limit, 1)
    present = g.pick(lambda: g.Less(steps, g.column(lengths)), lambda: g.Greater(g.column(lengths), steps))()
    rows = g.Gather(t.x, g.Where(present, g.Add(g.column(starts), steps), 0))
    mask, padding = g.on_axes("Unsqueeze", present, [2]), g.pick(0.0, -7.0)
    packed = g.pick(lambda: g.Where(mask, rows, padding), lambda: g.Where(g.Not(mask), padding, rows))()
    return g.Flatten(packed, axis=2)


def repeated_ids(g, t):
    ends = g.CumSum(t.lengths, 0)
    before = g.Less(g.Range(0, g.Gather(ends, -1), 1), g.column(ends))
    later = g.on_axes("ReduceSum", g.Cast(before, to=7), [0], keepdims=0)
    return g.Sub(g.Shape(t.lengths), later)


def repeat(g, t):
    return g.Add(t.x, g.column(g.Cast(repeated_ids(g, t), to=1)))


def segment_sum(g, t):
    data = g.pick(lambda: t.x, lambda: gathered(g, t))()
    rows = g.pick(lambda: g.size(t.lengths), lambda: g.size(t.other), lambda: t.count)()
    zeros = g.Expand(0.0, g.Concat(rows, [t.width], axis=0))
    return scatter(g, zeros, repeated_ids(g, t), data, "add")


def bag_loop(g, t):
    body, i, go = g.inner(), g.name(), g.name()
    at = body.on_axes("Unsqueeze", i, [0])
    bounds = body.Gather(t.offsets, at), body.Gather(t.offsets, body.Add(at, [1]))
    rows = g.pick(
        lambda: body.Slice(t.x, *bounds), lambda: body.Gather(t.table, body.Slice(t.source, *bounds))
    )()
    row = body.on_axes(g.pick("ReduceSum", "ReduceMean", "ReduceMax"), rows, [0], keepdims=0)
    outputs = [f"bool {body.Identity(go)}", f"float[{t.width}] {row}"]
    count = g.pick(lambda: g.Sub(g.Size(t.offsets), 1), lambda: g.Size(t.lengths))()
    return g.Loop(count, True, body=body.graph([f"int64 {i}", f"bool {go}"], outputs))


# Each with the first opset that has what it takes.
IDIOMS = {
    reduce_rows: 16,
    message_passing: 16,
    mean: 16,
    softmax: 18,
    merge_rows: 16,
    pack: 12,
    repeat: 11,
    segment_sum: 16,
    bag_loop: 11,
}
