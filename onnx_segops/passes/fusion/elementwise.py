"""The standard operators that work on each element alone, in terms of instructions."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from onnx import TensorProto

from onnx_segops.passes.analysis.nodes import operands, optional
from onnx_segops.passes.fusion.reading import Reading
from onnx_segops.passes.fusion.terms import Obstacle, Operand, Term

Apply = Callable[..., Term]
Attribute = Callable[[str, Any], Any]

_SAME = "Add Sub Mul Div Neg Abs Relu Sqrt Exp Log Tanh Sigmoid Softplus Erf Less Equal Where"
_RENAMED = {
    **{name: name.lower() for name in _SAME.split()},
    "LessOrEqual": "less_equal",
    "PRelu": "leaky_relu",
    "And": "mul",
    "Or": "greater_of",
}
_MIRRORED = {"Greater": "less", "GreaterOrEqual": "less_equal"}
_VARIADIC = {"Max": "greater_of", "Min": "lesser_of", "Sum": "add"}


def _elu(f: Apply, x: Term, scale: float, exponent: Operand) -> Term:
    return f("where", f("less", x, 0), f("mul", f("sub", f("exp", exponent), 1), scale), x)


def _hard_sigmoid(f: Apply, x: Term, slope: float, offset: float) -> Term:
    return f("lesser_of", f("relu", f("add", f("mul", x, slope), offset)), 1)


def _gelu(f: Apply, x: Term, given: Attribute) -> Term:
    if given("approximate", "none") == "tanh":
        root = math.sqrt(2 / math.pi)
        curve = f("tanh", f("mul", x, f("add", f("mul", f("mul", x, x), 0.044715 * root), root)))
    else:
        curve = f("erf", f("mul", x, math.sqrt(0.5)))
    return f("mul", f("mul", x, 0.5), f("add", curve, 1))


def _is_infinite(f: Apply, x: Term, given: Attribute) -> Term:
    above = f("equal", x, math.inf if given("detect_positive", 1) else math.nan)
    return f("add", above, f("equal", x, -math.inf if given("detect_negative", 1) else math.nan))


_COMPOSED: dict[str, Callable[[Apply, Term, Attribute], Term]] = {
    "Celu": lambda f, x, given: _elu(f, x, given("alpha", 1), f("div", x, given("alpha", 1))),
    "Elu": lambda f, x, given: _elu(f, x, given("alpha", 1), x),
    "Gelu": _gelu,
    "HardSigmoid": lambda f, x, given: _hard_sigmoid(f, x, given("alpha", 0.2), given("beta", 0.5)),
    "HardSwish": lambda f, x, given: f("mul", x, _hard_sigmoid(f, x, 1 / 6, 0.5)),
    "IsInf": _is_infinite,
    "IsNaN": lambda f, x, given: f("sub", 1, f("equal", x, x)),
    "LeakyRelu": lambda f, x, given: f("leaky_relu", x, given("alpha", 0.01)),
    "Mish": lambda f, x, given: f("mul", x, f("tanh", f("softplus", x))),
    "Not": lambda f, x, given: f("sub", 1, x),
    "Reciprocal": lambda f, x, given: f("div", 1, x),
    "Selu": lambda f, x, given: f("mul", _elu(f, x, given("alpha", 1.6732632), x), given("gamma", 1.050701)),
    "Softsign": lambda f, x, given: f("div", x, f("add", f("abs", x), 1)),
    "Swish": lambda f, x, given: f("mul", x, f("sigmoid", f("mul", x, given("alpha", 1)))),
}


def _direct(reading: Reading) -> Term:
    f, kind = reading.terms.apply, reading.node.op_type
    given = [reading.broadcast(value) for value in operands(reading.node)]
    if kind in _VARIADIC:
        return reduce(partial(f, _VARIADIC[kind]), sorted(given, key=lambda term: term.is_shared))
    return f(_MIRRORED[kind], *given[::-1]) if kind in _MIRRORED else f(_RENAMED[kind], *given)


def _composed(reading: Reading) -> Term:
    return _COMPOSED[reading.node.op_type](reading.terms.apply, reading.rows()[0], reading.attribute)


def _clip(reading: Reading) -> Term:
    term = reading.rows()[0]
    for position, name in ((1, "greater_of"), (2, "lesser_of")):
        if (bound := optional(reading.node, position)) is not None:
            term = reading.terms.apply(name, term, reading.broadcast(bound))
    return term


def _power(reading: Reading) -> Term:
    f, exponent = reading.terms.apply, reading.facts[operands(reading.node)[1]].fill
    if exponent is None or abs(exponent) not in (0.5, 1, 1.5, 2, 3, 4):
        raise Obstacle("programs have only the constant powers 0.5, 1, 1.5, 2, 3 and 4, and their inverses")
    x = reading.broadcast(operands(reading.node)[0])
    if exponent % 1:  # Unlike their roots, these powers of -0 and -inf are those of 0 and inf.
        x = f("where", f("equal", x, -math.inf), math.inf, f("add", x, 0))
    power = reduce(partial(f, "mul"), [x] * int(abs(exponent)) + ([f("sqrt", x)] if exponent % 1 else []))
    return f("div", 1, power) if exponent < 0 else power


def _cast(reading: Reading) -> Term:
    """A boolean is 0 or 1 in a program."""
    f, term = reading.terms.apply, reading.rows()[0]
    before, after = (
        reading.facts[x].element_type for x in (operands(reading.node)[0], reading.node.outputs[0])
    )
    if TensorProto.BOOL not in (before, after):
        raise Obstacle("it changes the type of its rows")
    return term if before == TensorProto.BOOL else f("sub", 1, f("equal", term, 0))


READERS: dict[str, Callable[[Reading], Term]] = {
    **dict.fromkeys([*_RENAMED, *_MIRRORED, *_VARIADIC], _direct),
    **dict.fromkeys(_COMPOSED, _composed),
    "Cast": _cast,
    "CastLike": _cast,
    "Clip": _clip,
    "Pow": _power,
}
