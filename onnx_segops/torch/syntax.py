"""What the source says about a line of the model's code. Without a source, each answer is no."""

import ast
import functools
import itertools
import linecache
import types
from collections.abc import Iterator
from typing import Any

from onnx_segops.torch.internals import Place

_COUNTS = ("any", "sum", "count_nonzero", "len", "numel", "nelement", "size", "item")


def working_side(place: Place) -> bool | None:
    """For an ``if`` by which a loop skips work on nothing: the truth of its test where it does the work.

    Such are ``if mask.any(): ...`` without an ``else``, and ``if len(rows) == 0: continue``.
    """
    around = list(_statements_around(place))
    if not (around and isinstance(branch := around[-1], ast.If)):
        return None
    if not any(isinstance(statement, ast.For) for statement in around):
        return None
    test, is_negated = branch.test, False
    while isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        test, is_negated = test.operand, not is_negated
    if (side := _side_with_rows(test)) is None:
        return None
    if side != is_negated:
        return None if branch.orelse else side
    return side if isinstance(branch.body[0], ast.Continue) else None


def is_in_try(place: Place) -> bool:
    """Whether a handler in the same function may catch what this line raises."""
    return any(
        isinstance(statement, ast.Try)
        and statement.handlers
        and any(_holds(s, place) for s in statement.body)
        for statement in _statements_around(place)
    )


def is_calling(frame: types.FrameType, name: str) -> bool:
    positions = itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None)
    line, _, column, _ = next(positions)
    text = linecache.getline(frame.f_code.co_filename, line or 0).encode()
    return text[column:].startswith(f"{name}(".encode())


def _side_with_rows(test: ast.expr) -> bool | None:
    match test:
        case ast.Compare(ops=[ast.Eq() | ast.NotEq() | ast.Gt() as op], comparators=[ast.Constant(value=0)]):
            return not isinstance(op, ast.Eq)
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)) if name in _COUNTS:
            return True
        case ast.Name() | ast.Subscript():
            return True
    return None


def _statements_around(place: Place) -> Iterator[ast.stmt]:
    """From the outermost of the line's own function."""
    tree = _parsed("".join(linecache.getlines(place.file)))
    found = [node for node in ast.walk(tree) if isinstance(node, ast.stmt) and _holds(node, place)]
    start = max((k for k, node in enumerate(found) if isinstance(node, ast.FunctionDef)), default=0)
    on_the_line = (k for k, node in enumerate(found) if isinstance(node, ast.If) and _holds(node.test, place))
    return iter(found[start : next(on_the_line, len(found)) + 1])


def _holds(node: Any, place: Place) -> bool:
    return bool(node.lineno <= (place.line or 0) <= node.end_lineno)


@functools.lru_cache(8)
def _parsed(source: str) -> ast.AST:
    try:
        return ast.parse(source)
    except SyntaxError:  # A notebook's cell may hold more than Python.
        return ast.parse("")
