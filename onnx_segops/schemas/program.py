"""Reads and checks the program of a MessagePassing node. docs/message-passing.md describes the language.

native/core/program.cc does the same for the library, with the same messages.
"""

import enum
import functools
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from onnx_segops.errors import InvalidInputError

HEADER = "version 1"
MOST_INSTRUCTIONS = 256
MOST_CHARACTERS = 1 << 20
WIDEST = 4096
MOST_AXES = 8

UNARY = ("neg", "abs", "relu", "sqrt", "exp", "log", "tanh", "sigmoid", "softplus", "erf")
BINARY = ("add", "sub", "mul", "div", "greater_of", "lesser_of", "less", "less_equal", "equal", "leaky_relu")
ELEMENTWISE = {**dict.fromkeys(UNARY, 1), **dict.fromkeys(BINARY, 2), "where": 3}
REDUCTIONS = ("sum", "max", "min")
FOLDS = ("fold_sum", "fold_max", "fold_min")
LOADS = ("shared", "segment", "edge", "source")

_INTEGER = re.compile(r"[0-9]{1,9}")
_NUMBER = re.compile(r"-?(inf|[0-9]{1,20}(\.[0-9]{1,20})?(e[-+]?[0-9]{1,2})?)|nan")


class Level(enum.Enum):
    """What a value has a row for."""

    SHARED = "shared"
    SEGMENT = "per segment"
    EDGE = "per edge"


@dataclass(frozen=True)
class Instruction:
    """``numbers`` holds a source's row, a fold's count and step, or the columns that are picked."""

    name: str
    level: Level
    width: int
    operands: tuple[int, ...] = ()
    tensor: int | None = None
    numbers: tuple[int, ...] = ()
    number: float = 0.0


@dataclass(frozen=True)
class Result:
    value: int
    dims: tuple[int, ...]


@dataclass(frozen=True)
class Program:
    instructions: tuple[Instruction, ...]
    results: tuple[Result, ...]

    @property
    def has_edge_results(self) -> bool:
        return any(self.instructions[result.value].level is Level.EDGE for result in self.results)


@functools.lru_cache(maxsize=256)
def parse(text: str) -> Program:
    if re.search(r"[^ -~\t\r\n]", text):
        raise InvalidInputError("program has a character that is not printable ASCII")
    if len(text) > MOST_CHARACTERS:
        raise InvalidInputError(f"program has {len(text)} characters, expected at most {MOST_CHARACTERS}")
    lines = [(number, line.split()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    if not lines or lines[0][1] != HEADER.split():
        raise InvalidInputError(f"program does not start with '{HEADER}'")
    instructions: list[Instruction] = []
    results: list[Result] = []
    for number, words in lines[1:]:
        line = _Line(number, words, instructions)
        if len(instructions) + len(results) == MOST_INSTRUCTIONS:
            line.refuse(f"a program has at most {MOST_INSTRUCTIONS} instructions")
        if line.name == "output":
            results.append(line.result())
        else:
            instructions.append(line.instruction())
    if not results:
        raise InvalidInputError("program has no output")
    return Program(tuple(instructions), tuple(results))


def format_number(number: float) -> str:
    return str(np.float32(number))


def format_columns(columns: Sequence[int]) -> Iterator[str]:
    """As repeats, such as 3*8, and ranges, such as 0..7."""
    repeats = [(column, len(list(run))) for column, run in itertools.groupby(columns)]
    for (start, times), run in itertools.groupby(enumerate(repeats), lambda x: (x[1][0] - x[0], x[1][1])):
        places = [start + position for position, _ in run]
        if times > 1:
            yield from (f"{column}*{times}" for column in places)
        else:
            yield f"{places[0]}..{places[-1]}" if places[1:] else str(places[0])


class _Line:
    def __init__(self, number: int, words: list[str], earlier: list[Instruction]) -> None:
        self._number, self._earlier = number, earlier
        self._is_assigned = words[1:2] == ["="] and len(words) > 2
        self._target, self.name = words[0], words[2 if self._is_assigned else 0]
        self._words = words[3 if self._is_assigned else 1 :][::-1]

    def refuse(self, why: str) -> NoReturn:
        raise InvalidInputError(f"program line {self._number} ({self.name[:40]}): {why}")

    def result(self) -> Result:
        if self._is_assigned:
            self.refuse("an output has no name")
        value, dims = self._value(Level.SEGMENT, Level.EDGE), list[int]()
        while self._words and len(dims) < MOST_AXES:
            dims.append(self._integer(1, WIDEST, "a size"))
        self._end()
        if math.prod(dims) != (width := self._earlier[value].width):
            self.refuse(f"its sizes do not multiply to {width}, the width of %{value}")
        return Result(value, tuple(dims))

    def instruction(self) -> Instruction:
        if not self._is_assigned or self._target != f"%{len(self._earlier)}":
            self.refuse(f"expected '%{len(self._earlier)} =' and an instruction, or an output")
        found = self._read()
        self._end()
        return found

    def _read(self) -> Instruction:
        name = self.name
        if name in LOADS:
            tensor, width = self._tensor(), self._integer(1, WIDEST, "a width")
            row = (self._integer(0, MOST_INSTRUCTIONS, "a row of sources"),) if name == "source" else ()
            level = {"shared": Level.SHARED, "segment": Level.SEGMENT}.get(name, Level.EDGE)
            return Instruction(name, level, width, (), tensor, row)
        if name == "number":
            if not _NUMBER.fullmatch(word := self._word("a number")):
                self._unexpected(word, "a number")
            with np.errstate(over="ignore"):
                return Instruction(name, Level.SHARED, 1, number=float(np.float32(float(word))))
        if name == "count":
            return Instruction(name, Level.SEGMENT, 1)
        if name == "spread" or name in REDUCTIONS:
            before, after = (Level.SEGMENT, Level.EDGE)[:: 1 if name == "spread" else -1]
            value = self._value(before)
            return Instruction(name, after, self._earlier[value].width, (value,))
        if name in ELEMENTWISE:
            return self._elementwise()
        if name not in (*FOLDS, "columns", "concat", "matmul"):
            self.refuse("there is no such instruction")
        value = self._value(Level.SEGMENT, Level.EDGE)
        level, width = self._earlier[value].level, self._earlier[value].width
        if name == "matmul":
            tensor = self._tensor()
            return Instruction(name, level, self._integer(1, WIDEST, "a width"), (value,), tensor)
        if name == "columns":
            columns = self._columns(width)
            return Instruction(name, level, len(columns), (value,), numbers=columns)
        if name == "concat":
            other = self._value(level)
            self._check_width(total := width + self._earlier[other].width)
            return Instruction(name, level, total, (value, other))
        count, step = self._integer(1, width, "a count"), self._integer(1, width, "a step")
        if width % (count * step):
            self.refuse(f"{count} times {step} does not divide {width}, the width of %{value}")
        return Instruction(name, level, width // count, (value,), numbers=(count, step))

    def _elementwise(self) -> Instruction:
        level, width, operands = Level.SHARED, 1, []
        for _ in range(ELEMENTWISE[self.name]):
            operands.append(
                value := self._value(*(Level if level is Level.SHARED else (Level.SHARED, level)))
            )
            given = self._earlier[value]
            if 1 not in (width, given.width) and given.width != width:
                self.refuse(f"%{value} has width {given.width}, expected {width} or 1")
            level, width = given.level if level is Level.SHARED else level, max(width, given.width)
        if level is Level.SHARED:
            self.refuse("all its operands are shared, expected one per segment or per edge")
        return Instruction(self.name, level, width, tuple(operands))

    def _columns(self, width: int) -> tuple[int, ...]:
        columns, expected = list[int](), f"columns in [0, {width}), such as 3, 0..7 or 3*8"
        while self._words or not columns:
            found = re.fullmatch(r"([0-9]{1,9})(?:(\.\.|\*)([0-9]{1,9}))?", word := self._word(expected))
            first, second = (int(found[1]), int(found[3] or found[1])) if found else (width, 0)
            is_repeat = found is not None and found[2] == "*"
            if first >= width or not (second > 0 if is_repeat else first <= second < width):
                self._unexpected(word, expected)
            self._check_width(len(columns) + (second if is_repeat else second - first + 1))
            columns += [first] * second if is_repeat else range(first, second + 1)
        return tuple(columns)

    def _check_width(self, width: int) -> None:
        if width > WIDEST:
            self.refuse(f"its result is wider than {WIDEST}")

    def _value(self, *levels: Level) -> int:
        value = self._integer(0, len(self._earlier) - 1, "an earlier value", "%")
        if (level := self._earlier[value].level) not in levels:
            self.refuse(f"%{value} is {level.value}, expected {' or '.join(x.value for x in levels)}")
        return value

    def _tensor(self) -> int:
        return self._integer(0, MOST_INSTRUCTIONS, "a tensor, such as $0", "$")

    def _integer(self, least: int, most: int, what: str, prefix: str = "") -> int:
        expected = what if prefix else f"{what} from {least} to {most}"
        word = self._word(expected)
        digits = word[len(prefix) :]
        if not (word.startswith(prefix) and _INTEGER.fullmatch(digits) and least <= int(digits) <= most):
            self._unexpected(word, expected)
        return int(digits)

    def _word(self, expected: str) -> str:
        if not self._words:
            self.refuse(f"the line ends, expected {expected}")
        return self._words.pop()

    def _end(self) -> None:
        if self._words:
            self._unexpected(self._words[-1], "the end of the line")

    def _unexpected(self, word: str, expected: str) -> NoReturn:
        self.refuse(f"found '{word[:40]}', expected {expected}")
