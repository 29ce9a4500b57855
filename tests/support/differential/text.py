"""Writes a graph in onnx's text form, as any opset from 11 on spells it."""

import itertools

import numpy as np

_TYPES = {"f": "float", "i": "int64", "b": "bool"}


class Text:
    """``g.Add(x, [1])`` adds a node and returns its output's name. Numbers and lists become constants."""

    def __init__(self, rng, opset, counter=None):
        self.rng, self.opset, self.lines, self.functions = rng, opset, [], ""
        self._counter = counter or itertools.count()

    def inner(self):
        return Text(self.rng, self.opset, self._counter)

    def __str__(self):
        return "\n".join(self.lines)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def name(self):
        return f"t{next(self._counter)}"

    def __getattr__(self, kind):
        return lambda *inputs, **attributes: self.node(kind, 1, *inputs, **attributes)[0]

    def node(self, kind, count, *inputs, **attributes):
        names = ['""' if x is None else x if isinstance(x, str) else self.constant(x) for x in inputs]
        listed = ", ".join(f"{key} = {_attribute(value)}" for key, value in attributes.items())
        outputs = [self.name() for _ in range(count)]
        self.lines.append(
            f"{', '.join(outputs)} = {kind}{f'<{listed}>' if listed else ''}({', '.join(names)})"
        )
        return outputs

    def constant(self, value):
        array = np.array(value)
        items = ", ".join(str(int(x) if array.dtype == bool else x) for x in array.ravel().tolist())
        dims = list(array.shape) if array.ndim else ""
        return self.Constant(value=Raw(f"{_TYPES[array.dtype.kind]}{dims} {{{items}}}"))

    def on_axes(self, kind, x, axes, **attributes):
        """Unsqueeze, Squeeze and the reductions."""
        since = 18 if kind.startswith("Reduce") and kind != "ReduceSum" else 13
        if self.opset >= since:
            return getattr(self, kind)(x, axes, **attributes)
        return getattr(self, kind)(x, axes=axes, **attributes)

    def size(self, x, axis=0):
        """One size, as a vector."""
        if self.opset >= 15 and self.pick(0, 1):
            return self.Shape(x, start=axis, end=axis + 1)
        return self.Gather(self.Shape(x), [axis])

    def scalar(self, vector):
        return self.pick(lambda: self.Gather(vector, 0), lambda: self.on_axes("Squeeze", vector, [0]))()

    def column(self, x):
        return self.pick(lambda: self.Reshape(x, [-1, 1]), lambda: self.on_axes("Unsqueeze", x, [1]))()

    def graph(self, inputs, outputs, constants=""):
        return Raw(
            f"{self.name()} ({', '.join(inputs)}) => ({', '.join(outputs)}) {constants} {{\n{self}\n}}"
        )


class Raw(str):
    """An attribute's value, already written."""


def _attribute(value):
    return f'"{value}"' if type(value) is str else str(value)
