"""Seeded random graph networks in standard operators, which nobody wrote a rewrite for.

``python -m tests.support.random_layers FIRST COUNT`` compares them with stock onnxruntime after ``optimize``.
"""

import copy
import math
import sys
from collections import Counter
from dataclasses import dataclass

import numpy as np
import onnxruntime as ort
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

import onnx_segops as segops
from tests.support.differential.compare import stock
from tests.support.differential.text import Text
from tests.support.graphs import parse
from tests.support.rewrites import ours
from tests.support.runners import session

_WIDTHS = (1, 2, 3, 4, 6, 8, 12, 16, 20, 33)
_UNARY = ["Relu", "Tanh", "Sigmoid", "Erf", "Neg", "Abs", "Softplus", "LeakyRelu", "Elu", "Selu", "Celu"]
_UNARY += ["Softsign", "HardSigmoid", "HardSwish", "Mish"]


@dataclass(frozen=True)
class Rows:
    name: str
    dims: tuple


class Network:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        g = self.g = Text(self.rng, 20)
        self.width, self.edge_width = g.pick(*_WIDTHS), g.pick(*_WIDTHS)
        self.count = g.Shape("x", end=1)
        self.source, self.target = g.Gather("edges", 0), g.Gather("edges", 1)
        self.nodes, self.edges = [Rows("x", (self.width,))], [Rows("attr", (self.edge_width,))]
        self.kinds = "kinds"
        if g.pick(0, 0, 1):
            self._edit_loops()
        for _ in range(g.pick(1, 1, 2, 3)):
            self._layer()
        self.outputs = [self.nodes[-1], *g.pick([], [], [self.edges[-1]], [g.pick(*self.nodes)])]

    def model(self):
        g, length = self.g, self.g.pick("E", "E", "F")
        outputs = ", ".join(
            f"float[{', '.join('?' * (len(x.dims) + 1))}] {g.Identity(x.name)}" for x in self.outputs
        )
        inputs = f"float[N, {self.width}] x, int64[2, E] edges, float[{length}, {self.edge_width}] attr"
        return parse(f"net ({inputs}, int64[E] kinds, float[1] gain) => ({outputs}) {{ {g} }}", 20)

    def feeds(self, nodes, edges):
        rng = self.rng
        pairs = rng.integers(-nodes * self.g.pick(0, 1), nodes, size=(2, edges))
        return {
            "x": rng.standard_normal((nodes, self.width), np.float32),
            "edges": pairs,
            "attr": rng.standard_normal((edges, self.edge_width), np.float32),
            "kinds": rng.integers(5, size=edges),
            "gain": np.float32([0.7]),
        }

    def _edit_loops(self):
        g, edges, attr = self.g, "edges", "attr"
        removes, adds = g.pick((1, 1), (1, 1), (1, 0), (0, 1))
        if removes:
            kept = g.Reshape(g.NonZero(g.Not(g.Equal(self.source, self.target))), [-1])
            edges, attr = g.Gather(edges, kept, axis=1), g.Gather(attr, kept)
            self.kinds = g.Gather(self.kinds, kept)
        if adds:
            loops = g.Range(0, g.scalar(self.count), 1)
            edges = g.Concat(edges, g.Tile(g.Unsqueeze(loops, [0]), [2, 1]), axis=1)
            attr = g.Concat(attr, g.Expand(0.5, g.Concat(self.count, [self.edge_width], axis=0)), axis=0)
            self.kinds = g.Concat(self.kinds, g.Mod(loops, 5), axis=0)
        self.source, self.target = g.Gather(edges, 0), g.Gather(edges, 1)
        self.edges = [Rows(attr, (self.edge_width,))]

    def _layer(self):
        g = self.g
        if g.pick(0, 1):
            self.nodes.append(self._step(self.nodes))
        ends = [self._gather(end) for end in (self.source, self.target, self.source)[: g.pick(1, 2, 2, 3)]]
        self.edges = self.edges[:1] + self.edges[1:][-1:] + ends
        if g.pick(0, 0, 0, 1):
            self.edges.append(Rows(g.Gather(self._weights(5, 4), self.kinds), (4,)))
        for _ in range(g.pick(0, 1, 2, 4, 7)):
            self.edges.append(g.pick(self._step, self._step, self._step, self._attend)(self.edges))
        index = g.pick(*[self.target] * 5, self.source)
        self.nodes += [self._reduce(self._recent(self.edges), index) for _ in range(g.pick(1, 1, 2, 3))]
        for _ in range(g.pick(0, 1, 2, 4)):
            self.nodes.append(self._step(self.nodes))

    def _weights(self, *shape):
        return (self.rng.standard_normal(shape) / math.sqrt(shape[0] if shape[1:] else 1)).round(3)

    def _recent(self, pool):
        return self.g.pick(pool[-1], pool[-1], self.g.pick(*pool))

    def _gather(self, index):
        table = self._recent(self.nodes)
        return Rows(self.g.Gather(table.name, index), table.dims)

    def _scatter(self, x, index, reduction, start):
        g = self.g
        base = (
            start
            if isinstance(start, str)
            else g.Expand(start, g.Concat(self.count, g.Shape(x.name, start=1), axis=0))
        )
        return g.ScatterND(base, g.Unsqueeze(index, [1]), x.name, reduction=reduction)

    def _reduce(self, x, index):
        g, kind = self.g, self.g.pick("add", "add", "mean", "max", "min")
        if kind == "mean":
            ones = Rows(g.Expand(1.0, g.Shape(index)), ())
            sizes = g.Reshape(g.Max(self._scatter(ones, index, "add", 0.0), 1.0), [-1, *[1] * len(x.dims)])
            return Rows(g.Div(self._scatter(x, index, "add", 0.0), sizes), x.dims)
        start = g.pick(0.0, 0.0, -1.5, self._shaped(g.pick(*self.nodes), x.dims).name)
        return Rows(self._scatter(x, index, kind, start), x.dims)

    def _attend(self, pool):
        g, x, index = self.g, self._recent(pool), self.target
        peaks = self._scatter(x, index, "max", g.pick(-math.inf, -math.inf, 0.0))
        powers = Rows(g.Exp(g.Sub(x.name, g.Gather(peaks, index))), x.dims)
        sums = g.Add(self._scatter(powers, index, "add", 0.0), g.pick(1e-16, 1e-16, 0.25))
        return Rows(g.Div(powers.name, g.Gather(sums, index)), x.dims)

    def _linear(self, x, width):
        g, depth = self.g, math.prod(x.dims)
        flat, matrix = g.Reshape(x.name, [-1, depth]), self._weights(depth, width)
        product = g.pick(
            lambda: g.MatMul(flat, matrix),
            lambda: g.Add(g.MatMul(flat, matrix), self._weights(width)),
            lambda: g.Gemm(flat, matrix.T, self._weights(width), transB=1, alpha=0.5, beta=2.0),
        )()
        return Rows(product, (width,))

    def _shaped(self, x, dims):
        x = x if math.prod(x.dims) == math.prod(dims) else self._linear(x, math.prod(dims))
        return Rows(self.g.Reshape(x.name, [-1, *dims]), dims)

    def _step(self, pool):
        g, x, other = self.g, self._recent(pool), self.g.pick(*pool)
        size, like = math.prod(x.dims), lambda name: Rows(name, x.dims)
        shaped = lambda: self._shaped(other, g.pick(x.dims, tuple(g.pick(1, d) for d in x.dims))).name  # noqa: E731
        binary = getattr(g, g.pick("Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"))
        heads = g.pick(*(k for k in range(1, size + 1) if size % k == 0))
        steps = [
            lambda: like(getattr(g, g.pick(*_UNARY))(x.name)),
            lambda: like(g.Gelu(x.name, approximate=g.pick("none", "tanh"))),
            lambda: like(binary(*[x.name, shaped()][:: g.pick(1, -1)])),
            lambda: like(binary(x.name, shaped())),
            lambda: like(binary(x.name, g.pick(0.3, self._weights(*x.dims[-1:]), *["gain"] * bool(x.dims)))),
            lambda: like(g.Div(x.name, g.Add(g.Abs(shaped()), 1.0))),
            lambda: like(g.Where(g.Greater(x.name, 0.0), x.name, g.Mul(x.name, shaped()))),
            lambda: like(g.Pow(g.Add(g.Abs(x.name), 1.0), g.pick(-0.5, 0.5, -2.0, 0.3))),
            lambda: like(g.Log(g.Clip(x.name, 0.5, 3.0))),
            lambda: like(g.Sin(x.name)),
            lambda: self._linear(x, g.pick(*_WIDTHS)),
            lambda: self._linear(x, g.pick(*_WIDTHS, 150)),
            lambda: self._joined([x, other, g.pick(*pool)][: g.pick(2, 3)]),
            lambda: self._linear(self._joined([x, like(g.Sub(shaped(), x.name))]), g.pick(*_WIDTHS)),
            lambda: self._within(self._shaped(x, (heads, size // heads)), other),
            lambda: self._within(self._shaped(x, (heads, size // heads)), other),
        ]
        return g.pick(*steps)() if size < 200 else self._linear(x, 130)

    def _joined(self, parts):
        widths = [math.prod(part.dims) for part in parts]
        flat = [self._shaped(part, (width,)).name for part, width in zip(parts, widths, strict=True)]
        return Rows(self.g.Concat(*flat, axis=-1), (sum(widths),))

    def _within(self, x, other):
        g, (heads, size), axis = self.g, x.dims, self.g.pick(1, 2)
        fold = getattr(g, "Reduce" + g.pick("Sum", "Sum", "Mean", "Max", "Min", "L2", "L1"))
        steps = [
            lambda: x,
            lambda: Rows(fold(x.name, [axis], keepdims=0), (x.dims[2 - axis],)),
            lambda: Rows(fold(x.name, [1, 2], keepdims=0), ()),
            lambda: Rows(g.pick(g.Softmax, g.LogSoftmax)(x.name, axis=axis), x.dims),
            lambda: Rows(g.Transpose(x.name, perm=[0, 2, 1]), (size, heads)),
            lambda: Rows(g.Slice(x.name, [0], [size], [2], [2]), (heads, (size + 1) // 2)),
            lambda: Rows(g.Gather(x.name, -1, axis=1), (size,)),
            lambda: Rows(g.Concat(x.name, g.Tanh(x.name), axis=2), (heads, 2 * size)),
            lambda: Rows(g.MatMul(x.name, self._weights(size, 3)), (heads, 3)),
            lambda: Rows(g.MatMul(x.name, self._shaped(other, (size, 2)).name), (heads, 2)),
            lambda: Rows(
                g.LayerNormalization(x.name, self._weights(size), self._weights(size), epsilon=0.1), x.dims
            ),
        ]
        return g.pick(*steps)()


def _in_float64(model, feeds):
    def widened(array):
        return array.astype(np.float64) if array.dtype == np.float32 else array

    model = copy.deepcopy(model)
    attributes = (given.t for node in model.graph.node for given in node.attribute if given.HasField("t"))
    for tensor in (*model.graph.initializer, *attributes):
        tensor.CopyFrom(numpy_helper.from_array(widened(numpy_helper.to_array(tensor)), tensor.name))
    return ReferenceEvaluator(model).run(None, {name: widened(array) for name, array in feeds.items()})


def compare(seed):
    network = Network(seed)
    model = network.model()
    optimized = segops.optimize(model)
    segops.check_model(optimized)
    assert segops.optimize(optimized) == optimized, "a second run changes the model"
    before, after = stock(model, ort.GraphOptimizationLevel.ORT_DISABLE_ALL), session(optimized)
    for nodes, edges in ((9, 40), (60, 20), (2, 1200), (1, 1)):
        feeds = network.feeds(nodes, edges)
        try:
            expected = before.run(None, feeds)
        except Exception:  # Some of onnxruntime's kernels refuse a tensor of no edges.
            assert edges == 1
            continue
        # Sums grow from layer to layer, and what follows may cancel them. Inputs an ulp away show how much.
        nearby = before.run(None, feeds | {name: np.nextafter(feeds[name], np.inf) for name in ("x", "attr")})
        for k, (found, wanted, near) in enumerate(zip(after.run(None, feeds), expected, nearby, strict=True)):
            assert found.shape == wanted.shape
            error, scale, spread = (np.abs(x).max(initial=0) for x in (found - wanted, wanted, near - wanted))
            if not error <= 2e-4 * max(1, scale) + 30 * spread:
                # onnxruntime adds a long segment up in float32, so it may be the one that is off.
                exact = _in_float64(model, feeds)[k]
                assert np.abs(found - exact).max() <= np.abs(wanted - exact).max(), (edges, error)
    return ours(optimized)


if __name__ == "__main__":
    counts = Counter()
    for seed in range(int(sys.argv[1]), int(sys.argv[1]) + int(sys.argv[2])):
        try:
            counts.update(["models", *compare(seed)])
        except Exception as error:
            counts["failed"] += 1
            print(f"seed {seed}: {type(error).__name__}: {str(error)[:300]}", flush=True)
    print(dict(counts))
    sys.exit(bool(counts["failed"]))
