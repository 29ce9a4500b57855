"""Writes programs, and the graphs that they run on."""

import numpy as np


def program(lines):
    """From instructions between semicolons. All but the outputs are given their numbers."""
    text, count = ["version 1"], 0
    for line in map(str.strip, lines.split(";")):
        text.append(line if line.startswith("output") else f"%{count} = {line}")
        count += not line.startswith("output")
    return "\n".join(text)


def i32(values):
    return np.array(values, np.int32)


def grouped(index, source, count):
    """The first three inputs of MessagePassing."""
    order = np.argsort(index, kind="stable")
    return [np.searchsorted(index[order], np.arange(count + 1)), i32(order), i32(source[..., order]).copy()]
