"""Random standard operators, subgraphs and declarations around an idiom."""

from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import onnx

from tests.support.differential.idioms import END, IDIOMS
from tests.support.differential.text import Text

# Each input's type and axes. Equal letters are equal sizes in most feeds.
INPUTS = {
    "other": ("float", "AW"),
    "extra": ("float", "BW"),
    "x": ("float", "TW"),
    "index": ("int64", "T"),
    "weights": ("float", "T"),
    "source": ("int64", "T"),
    "table": ("float", "VW"),
    "base": ("float", "NW"),
    "lengths": ("int64", "S"),
    "offsets": ("int64", "K"),
}


@dataclass
class Trial:
    """Each feed comes with whether it may break what the model declares."""

    model: onnx.ModelProto
    feeds: list
    idiom: str


def same_shape(g, x, declare):
    """A step that keeps the shape, though some make that hard to see."""
    return g.pick(
        lambda: x,
        lambda: x,
        lambda: getattr(g, g.pick("Neg", "Relu", "Identity", "Tanh", "Softsign"))(x),
        lambda: getattr(g, g.pick("Softmax", "LogSoftmax", "Hardmax"))(x, axis=g.pick(0, 1)),
        lambda: g.Reshape(x, g.pick([0, 0], g.Shape(x))),
        lambda: g.Transpose(g.Transpose(x)),
        lambda: g.Cast(g.Cast(x, to=11), to=1),
        lambda: g.Slice(x, [-1], [-END], [0], [-1]),
        lambda: g.Add(x, g.on_axes("ReduceSum", x, [0])),
        lambda: declare(getattr(g, "com.microsoft.Gelu")(x), x),
    )()


def any_rows(g, a, b, declare):
    """A matrix whose rows are easy to miscount."""

    def through(kind, *inputs, **attributes):
        tall = g.on_axes("Unsqueeze", g.Transpose(a), [0])
        return g.Transpose(g.on_axes("Squeeze", getattr(g, kind)(tall, *inputs, **attributes), [0]))

    def pooled():
        fixed = g.Add(g.on_axes("ReduceSum", a, [1]), [0.0] * g.pick(4, 5, 7))
        tall, stride = g.on_axes("Unsqueeze", fixed, [1]), g.pick(2, 3)
        kind, pads = g.pick("MaxPool", "AveragePool"), g.pick([0, 0], [0, 1], [1, 1])
        kernel = g.pick(1, 2) if pads == [0, 0] else 2
        return g.Transpose(
            getattr(g, kind)(tall, kernel_shape=[kernel], strides=[stride], pads=pads, ceil_mode=1)
        )

    return g.pick(
        lambda: a,
        lambda: g.Concat(a, b, axis=0),
        lambda: g.Add(a, g.pick(b, g.on_axes("ReduceSum", b, [0]))),
        lambda: g.Tile(a, [g.pick(0, 2), 1]),
        lambda: g.Slice(
            a, [g.pick(-2, 0, 1, 9)], [g.pick(-1, 2, END, 2**31 - 1)], [0], [g.pick(1, 1, 2, -1)]
        ),
        lambda: g.Slice(g.Transpose(a), [g.pick(-1, 1)], [g.pick(END, -END, 0)], [0], [-1]),
        lambda: g.Slice(a, [0], g.size(b)),
        lambda: g.Pad(a, [g.pick(0, 1), 0, g.pick(0, 2), 0]),
        lambda: g.Reshape(a, g.Concat(g.Mul(g.size(b), [g.pick(0, 1)]), g.size(a, 1), axis=0)),
        lambda: g.Reshape(a, g.Concat(g.size(b), [-1], axis=0)),
        lambda: g.PRelu(g.on_axes("ReduceSum", b, [0]), a),
        lambda: g.Expand(g.on_axes("ReduceSum", a, [0]), g.Shape(b)),
        lambda: g.column(g.Range(0.0, g.pick(0.3, 0.7, 2.1), g.pick(0.1, 0.7))),
        lambda: g.column(g.Range(g.scalar(g.size(b)), g.scalar(g.size(a)), 1)),
        lambda: through("Resize", g.constant(np.float32([])), [1.0, 1.0, g.pick(0.7, 1.5)]),
        lambda: declare(
            g.node("com.microsoft.Unique", 3, g.on_axes("ReduceSum", a, [1], keepdims=0))[0], a, 1
        ),
        lambda: (
            g.Einsum(g.on_axes("ReduceSum", b, [0]), g.Pad(a, [1, 0, 0, 0]), equation="ij,ij->ij")
            if g.opset >= 12
            else a
        ),
        pooled,
    )()


def in_a_branch(g, t, write):
    taken, other = g.inner(), g.inner()
    constants = ""
    if name := g.pick(None, None, "other", "base"):  # A table of its own, under an outer tensor's name.
        hidden = {key: g.Identity(name) for key, given in vars(t).items() if given == name}
        t = SimpleNamespace(**vars(t) | hidden | {"table": name})
        constants = f"<float[2, {t.width}] {name} = {{{', '.join(map(str, range(2 * t.width)))}}}>"
    branches = [taken.graph([], [f"float[?, ?] {write(taken, t)}"], constants)]
    branches.append(other.graph([], [f"float[?, ?] {other.Neg(t.extra)}"]))
    test = g.pick(
        lambda: g.Greater(g.size(t.x), [g.pick(-1, 2)]),
        lambda: g.Equal(g.size(t.x, 1), [t.width]),
        lambda: g.Equal(g.size(t.other), g.size(t.extra)),
        lambda: g.Less(g.size(t.index), g.Add(g.size(t.table), g.size(t.x))),
    )()
    return g.If(test, then_branch=branches[0], else_branch=branches[1])


def in_a_loop(g, t, write):
    """The rows are carried, perhaps under the name of an outer tensor that gave the count."""
    body, i, go = g.inner(), g.name(), g.name()
    x = g.pick("other", "extra", "x", g.name())
    hidden = {key: g.Identity(name) for key, name in vars(t).items() if name == x}
    result = write(body, SimpleNamespace(**vars(t) | hidden | {"x": x}))
    inputs = [f"int64 {i}", f"bool {go}", f"float[?, {g.pick('?', t.width)}] {x}"]
    outputs = [f"bool {body.Identity(go)}", f"float[?, ?] {body.Neg(x)}", f"float[?, ?] {result}"]
    return g.Gather(g.node("Loop", 2, 2, True, t.x, body=body.graph(inputs, outputs))[1], 1)


def in_a_function(g, t, write):
    body, names = g.inner(), [name for name in vars(t) if name != "width"]
    result = write(body, SimpleNamespace(**{name: name for name in names}, width=t.width))
    header = f'<domain: "local", opset_import: ["": {g.opset}]>'
    g.functions = f"{header} Idiom ({', '.join(names)}) => ({result}) {{\n{body}\n}}"
    return getattr(g, "local.Idiom")(*(getattr(t, name) for name in names))


def feed(rng, width):
    sizes = {letter: rng.choice([0, 1, 1, 2, 3, 4, 6]) for letter in "AB"}
    sizes |= {"V": rng.integers(2, 6), "N": rng.integers(2, 6), "W": width}
    lengths = rng.integers(0, rng.choice([1, 3, 4, 4]), rng.choice([1, 2, 3, sizes["A"]]))
    sizes["T"] = lengths.sum()
    arrays = {"lengths": lengths, "offsets": np.concatenate([[0], lengths.cumsum()])}
    for name, (kind, axes) in INPUTS.items():
        if name not in arrays:
            shape = [sizes[letter] for letter in axes]
            whole = rng.integers(-2 * (rng.random() < 0.3), 2, shape)
            arrays[name] = whole if kind == "int64" else np.float32(rng.integers(-8, 9, shape) / 4)
    if is_broken := rng.random() < 0.2:  # One size of 1, which the original may well broadcast.
        name = rng.choice(["x", "table", "base", "index", "weights", "source"])
        arrays[name] = arrays[name][..., :1]
    return arrays, is_broken


def trial(seed):
    rng = np.random.default_rng(seed)
    idiom = list(IDIOMS)[seed % len(IDIOMS)]
    g = Text(rng, max(IDIOMS[idiom], int(rng.choice([11, 12, 13, 16, 17, 18, 18, 21]))))
    width, style = g.pick(1, 2, 3), g.pick("true", "true", "apart", "unnamed", "lazy", "some")
    dims, is_open = {}, g.pick(0, 1)
    for name, (_, axes) in INPUTS.items():
        first = {"apart": name.upper(), "unnamed": "?", "lazy": "batch", "some": g.pick(axes[0], "A")}
        dims[name] = [first.get(style, axes[0]), *[g.pick(width, "W") if is_open else width] * len(axes[1:])]
    declared, lies = [], [style in ("lazy", "some")]

    def declare(name, like, rank=2):
        shape = [*dims.get(like, ["?", width])][:rank]
        lies.append(rank == 1)
        declared.append(f"float[{', '.join(map(str, shape))}] {name}")
        return name if rank == 2 else g.column(name)

    t = SimpleNamespace(**{name: name for name in INPUTS}, width=width)
    t.x, t.table = same_shape(g, "x", declare), same_shape(g, "table", declare)
    t.count = g.size(g.pick(lambda: "base", *[lambda: any_rows(g, "other", "extra", declare)] * 3)())
    t.count = g.pick(lambda: t.count, lambda: g.Add(t.count, [2]))()
    t.like = g.pick(lambda: "base", lambda: g.Concat("base", "other", axis=0), lambda: g.Neg("table"))()
    around = g.pick(None, None, in_a_branch, in_a_loop, in_a_function)
    result = around(g, t, idiom) if around else idiom(g, t)
    result = g.pick(lambda: result, lambda: g.Neg(result), lambda: g.Concat(result, result, axis=0))()
    outputs = f"float[?, ?] {g.Identity(result)}, int64[2] {g.Shape(result)}"
    inputs = ", ".join(
        f"{kind}[{', '.join(map(str, dims[name]))}] {name}" for name, (kind, _) in INPUTS.items()
    )
    header = f'<ir_version: 10, opset_import: ["": {g.opset}, "com.microsoft": 1, "local": 1]>'
    values = f"<{', '.join(declared)}>" if declared else ""
    model = onnx.parser.parse_model(
        f"{header} trial ({inputs}) => ({outputs}) {values} {{\n{g}\n}} {g.functions}"
    )
    feeds = (feed(rng, width) for _ in range(5))
    return Trial(model, [(arrays, is_broken or any(lies)) for arrays, is_broken in feeds], idiom.__name__)
