"""Makers of random calls of GroupEdges and MessagePassing.

A program's values carry bounds on their size and on their rounding error. An instruction is only added if the
error stays within the tolerance, and only exact values are compared, so a mismatch is a fault.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from onnx_segops.schemas.program import FOLDS, UNARY, format_columns, format_number
from tests.support.case import BFLOAT16
from tests.support.program_text import grouped, program

WIDTHS = [1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65, 100, 128, 260]
TOLERANCE = 5e-4
_ROUNDING = 3e-7


def group_edges(d):
    edges = d.rows()[0]
    count, attrs = d.count(edges), {name: d.pick(0, 0, 1) for name in ("remove_loops", "add_loops")}
    has_loops, wrap, drops = any(attrs.values()), d.pick(0, 1), d.pick(0, 0, 1)
    stated = np.array(count) if attrs["add_loops"] else d.maybe(np.array(count))
    ids = d.ids(edges, count)
    index = d.index(ids - 2) if drops else d.wrapped(ids, count, wrap and stated is not None)
    sizes = count + d.rng.integers(3, size=() if has_loops else d.pick((), (), 0, 1, 3))
    source = d.rng.integers(sizes[..., None], size=(*sizes.shape, edges))
    source = np.where(d.rng.random(edges) < d.pick(0, 0.02, 0.5), ids, source)
    source = d.wrapped(source, sizes[..., None], wrap)
    ends = [source, np.asarray(sizes)] if attrs["remove_loops"] or d.pick(0, 1, 1) else []
    return "GroupEdges", [index, stated, *ends], attrs | {"wrap_negative": wrap, "drop_negative": drops}


@dataclass(frozen=True)
class _Value:
    number: int
    level: str
    width: int
    size: float
    error: float = 0
    is_given: bool = False  # Then it holds multiples of 1/16, whose sums are exact.

    def __str__(self):
        return f"%{self.number}"


class _Writer:
    def __init__(self, d, widest, rows, longest):
        self.d, self.widest, self.rows, self.longest = d, widest, rows, longest
        self.lines, self.values, self.tensors, self.read = [], [], [], set()

    def add(self, name, operands, rest, level, width, size, error=0, is_given=False):
        self.lines.append(" ".join(map(str, [name, *operands, *rest])))
        self.read.update(value.number for value in operands)
        self.values.append(_Value(len(self.values), level, width, size, error, is_given))
        return self.values[-1]

    def like(self, name, x, rest=(), **changes):
        y = replace(x, **changes)
        return self.add(name, [x], rest, y.level, y.width, y.size, y.error, y.is_given)

    def tensor(self, *shape):
        self.tensors.append(self.d.array(shape, np.dtype(np.float32)))
        return f"${len(self.tensors) - 1}"

    def width(self):
        return self.d.pick(self.widest, self.d.pick(*[w for w in WIDTHS if w <= self.widest]))

    def load(self, level, width):
        name = self.d.pick("edge", "source", "source") if level == "edge" else level
        row = [self.d.pick(*range(len(self.rows["source"])))] if name == "source" else []
        rows = self.rows["source"][row[0]] if row else self.rows[name]
        return self.add(name, [], [self.tensor(rows, width), width, *row], level, width, 2, 0, True)

    def number(self, value):
        return self.add("number", [], [format_number(value)], "shared", 1, abs(value))

    def usable(self):
        return [x for x in self.values if x.level != "shared" and x.error < TOLERANCE / 8 and x.size < 100]

    def partner(self, x, exact=False):
        width = self.d.pick(1, x.width, x.width) if x.width > 1 else self.d.pick(1, self.width())
        fitting = [
            y for y in self.usable() if (y.level, y.width) == (x.level, width) and not (exact and y.error)
        ]
        kind = self.d.pick("old", "old", "old", "shared", "number", "new", "spread")
        if kind == "old" and fitting:
            return self.d.pick(*fitting)
        if kind == "spread" and x.level == "edge":
            return self.like("spread", self.load("segment", width), level="edge")
        if kind == "number":
            return self.number(self.d.pick(0, 0.5, -1.25))
        return self.load("shared" if kind == "shared" else x.level, width)

    def elementwise(self, name, *xs):
        a, b = xs[0], xs[-1]
        size, error = sum(x.size for x in xs), sum(x.error for x in xs)
        if name in ("mul", "leaky_relu"):
            size, error = a.size * max(b.size, 1), a.error * max(b.size, 1) + b.error * a.size
        elif name == "div":  # By at least 1.
            size, error = a.size, a.error + b.error * a.size
        elif name == "exp":
            size, error = math.exp(size), error * math.exp(size)
        elif name in ("tanh", "sigmoid", "erf", "less", "less_equal", "equal"):
            size, error = 1, error * 1.2
        elif name == "softplus":
            size += 1
        if name not in (
            "neg",
            "abs",
            "relu",
            "greater_of",
            "lesser_of",
            "less",
            "less_equal",
            "equal",
            "where",
        ):
            error += _ROUNDING * size
        level = next(x.level for x in xs if x.level != "shared")
        return self.add(name, xs, [], level, max(x.width for x in xs), size, error)

    def at_least_1(self, x):
        return self.elementwise("add", self.elementwise("abs", x), self.number(1))

    def unary(self, x):
        name = self.d.pick(*UNARY)
        if name in ("sqrt", "log"):
            x = self.at_least_1(x)
        self.elementwise(name, self.elementwise("tanh", x) if name == "exp" and x.size > 2 else x)

    def binary(self, x):
        name = self.d.pick("add", "add", "sub", "mul", "mul", "div", "greater_of", "lesser_of", "leaky_relu")
        y = self.partner(x)
        self.elementwise(name, *((y, self.at_least_1(x)) if name == "div" else self.d.pick((x, y), (y, x))))

    def choose(self, x):
        a = self.load(x.level, x.width) if x.error else x
        condition = self.elementwise(self.d.pick("less", "less_equal", "equal"), a, self.partner(a, True))
        self.elementwise("where", condition, *self.d.pick(tuple, reversed)([x, self.partner(condition)]))

    def columns(self, x):
        rng, times, first = self.d.rng, self.d.pick(2, 3, 4, 8, 16), int(self.d.rng.integers(x.width))
        columns = self.d.pick(
            np.arange(first, x.width),
            np.repeat(np.arange(x.width), times),
            np.tile(np.arange(x.width), times),
            rng.integers(x.width, size=self.width()),
        )[: self.widest].tolist()
        return self.like("columns", x, list(format_columns(columns)), width=len(columns))

    def concat(self, x):
        y = self.load(x.level, self.width()) if self.d.pick(0, 1) else x
        if x.width + y.width <= 2 * self.widest:
            xs = self.d.pick((x, y), (y, x))
            self.add("concat", xs, [], x.level, x.width + y.width, max(x.size, y.size), x.error)

    def fold(self, x):
        def divisor(n):
            return self.d.pick(*[k for k in range(1, n + 1) if n % k == 0])

        name, count = self.d.pick("fold_sum", *FOLDS), divisor(x.width)
        terms, step = count if name == "fold_sum" else 1, self.d.pick(1, divisor(x.width // count))
        error = terms * x.error + (terms > 1 and not x.is_given) * _ROUNDING * x.size * terms
        self.like(name, x, [count, step], width=x.width // count, size=x.size * terms, error=error)

    def matmul(self, x):
        width = self.width()
        matrix = self.tensor(x.width, width)
        self.tensors[-1] /= 2 ** math.ceil(math.log2(x.width))
        size, error = 2 * x.size, 2 * x.error + 2 * _ROUNDING * x.size
        y = self.add("matmul", [x], [matrix, width], x.level, width, size, error)
        if self.d.pick(0, 1):
            self.elementwise("add", y, self.partner(y))

    def reduce(self, x):
        name = self.d.pick("sum", "sum", "max", "min")
        if x.level == "segment":
            self.like("spread", x, level="edge")
        elif name != "sum":
            self.like(name, x, level="segment")
        elif x.is_given and x.size * self.longest < 2**20:
            self.like(name, x, level="segment", size=x.size * self.longest)
        else:
            self.mean(x)

    def mean(self, x):
        total = self.like("sum", x, level="segment", error=math.inf)
        count = self.add("count", [], [], "segment", 1, self.longest)
        count = self.elementwise("greater_of", count, self.number(1))
        return self.add("div", [total, count], [], "segment", x.width, x.size, x.error + 1e-5 * x.size)

    def weigh(self, x):
        if x.level == "edge":
            weights = self.columns(x)
            self.mean(self.elementwise("mul", self.load("edge", weights.width), weights))

    def centre(self, x):
        """It takes another pass over the edges."""
        if x.level == "edge":
            middle = self.mean(x) if self.d.pick(0, 1) else self.like("max", x, level="segment")
            self.reduce(self.elementwise("sub", x, self.like("spread", middle, level="edge")))

    def finish(self, levels):
        """Gives out what nothing reads, and some of the rest."""
        good = [x for x in self.values if x.level in levels and x.error < TOLERANCE and x.size < 6e4]
        chosen = [x for x in good if x.number not in self.read or self.d.rng.random() < 0.05]
        for x in chosen or good[-1:]:
            self.lines.append(f"output {x} {x.width}")
        return program(";".join(self.lines))


def tolerance(dtype):
    return {"float32": 1e-5, "float16": 2e-3, "bfloat16": 1.6e-2}[dtype.name], TOLERANCE


def message_passing(d):
    widest = d.pick(*WIDTHS)
    most = min(d.scale, 200_000) // max(4, widest)
    edges = int(d.pick(most, most, d.rng.integers(most), d.rng.integers(min(most, 6))))
    count, sizes = min(d.count(edges), most), [d.pick(1, 5, 200) for _ in range(d.pick(1, 1, 3))]
    has_edges, drops = d.pick(*[True] * 7, False), d.pick(0, 0, 0, 1)
    source = np.array([d.ids(edges, size) for size in sizes])
    graph = grouped(d.ids(edges, count + drops) - drops, source if sizes[1:] else source[0], count)
    rows = {"shared": 1, "segment": count, "edge": edges, "source": sizes}
    w = _Writer(d, widest, rows, max(1, np.diff(graph[0]).max()))
    moves = [w.unary, w.unary, w.binary, w.binary, w.binary, w.choose, w.columns, w.concat, w.fold, w.matmul]
    moves += [w.reduce, w.reduce, w.weigh, w.centre] * has_edges
    w.load("segment", w.width())
    w.load("edge" if has_edges else "segment", widest)
    for _ in range(d.pick(2, 6, 12, 20)):
        d.pick(*moves)(d.pick(*w.usable()[d.pick(0, -1, -3) :]))
    gives_edges = not drops and d.pick(0, 1)
    for x in [x for x in w.values if x.level == "edge" and x.number not in w.read and not gives_edges]:
        w.reduce(x)
    text = w.finish(["segment", "edge"] if gives_edges else ["segment"])
    if (spoiled := d.pick(*w.tensors)).size and d.pick(0, 0, 0, 1):
        spoiled.flat[d.rng.integers(spoiled.size)] = np.nan
    dtype = d.pick(np.float32, np.float32, np.float32, np.float16, BFLOAT16)
    inputs = [*(graph if has_edges else [None] * 3), *(tensor.astype(dtype) for tensor in w.tensors)]
    return "MessagePassing", inputs, {"program": text}
