import ast
import contextlib
import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnx_segops.passes.analysis.nodes import attribute
from onnx_segops.passes.analysis.origin import Converter, torch_trace
from onnx_segops.passes.patterns.expressions import one_of, v
from onnx_segops.passes.rewrite.hazard import EXPORT_AGAIN, Hazard
from onnx_segops.passes.rewrite.rule import known, only_if, require

_CALLS = {
    "AveragePool": (
        r"adaptive_avg_pool\dd|interpolate\((.*['\"]area['\"]|[^()]*$)",  # Or a call of many lines.
        r"(?<!adaptive_)avg_pool\dd|lp_pool",
    ),
    "MaxPool": (r"adaptive_max_pool\dd", r"(?<!adaptive_)max_pool\dd"),
}
# What adaptive pooling may be exported as.
_POOLS = (*_CALLS, "ReduceMean", "ReduceMax", "GlobalAveragePool", "GlobalMaxPool", "GatherND")
# The key in a graph's ``meta`` that holds how many of those each line of source has written.
_LINES = "segops.pooling_lines"


class FrozenPooling(Hazard):
    """torch writes adaptive pooling, and area resizing, with the kernel that suits the example input.

    Only the line of source that the dynamo exporter notes, or the name of the module, tells it from pooling
    with a fixed kernel.
    """

    name = "frozen-pooling"
    converters = Converter.TORCH
    resizes = True
    pattern = one_of(*_CALLS)(v.x)
    advice = f"Make the pooled axes static, or {EXPORT_AGAIN}"
    x: ir.Value

    def check(self) -> None:
        node, (adaptive, fixed) = self.node, _CALLS[self.node.op_type]
        self.kernel = list(attribute(node, "kernel_shape"))
        only_if(list(attribute(node, "strides", [1] * len(self.kernel))) == self.kernel)
        only_if(not any(attribute(node, "pads", ())) and not attribute(node, "ceil_mode"))
        self.line = torch_trace(node, "stack_trace").rpartition('File "')[2].partition("\n")[2].strip()
        modules = re.findall(r"[\w.]+", torch_trace(node, "class_hierarchy"))
        scope = (node.name or "").split("/")[-2:-1]
        is_module = any(re.fullmatch(r"torch\..*\.Adaptive(Avg|Max)Pool\dd", name) for name in modules)
        only_if(
            is_module
            or re.search(adaptive, self.line)
            or re.search("(?i)(?<!non_)(?<!non)adaptive.*pool", "".join(scope))
        )
        if re.search(fixed, self.line) or self._may_be_a_helpers():
            self.kind = "risk"
        self.sizes = self._written_sizes() or self._declared_sizes()
        before = (self.facts[self.x].shape or ())[2:] or [None] * len(self.kernel)
        wanted = self.sizes or self.kernel
        only_if(any(size and not isinstance(own, int) for own, size in zip(before, wanted, strict=False)))
        self.change = f"It now pools to the size {self.sizes} from any other"

    def _may_be_a_helpers(self) -> bool:
        """The exporter notes only lines of ``forward``, also for the nodes of a function that one calls."""
        graph = known(self.node.graph)
        if _LINES not in graph.meta:
            graph.meta[_LINES] = Counter(torch_trace(n, "stack_trace") for n in graph if n.op_type in _POOLS)
        calls = re.findall(r"(?<![\w.])[a-zA-Z_][\w.]*(?=\()", self.line)
        has_helper = any(not re.match(r"(F|functional|nn|torch)\.|adaptive_", name) for name in calls)
        return has_helper and graph.meta[_LINES][torch_trace(self.node, "stack_trace")] > 1

    def _written_sizes(self) -> Sequence[int | None] | None:
        """The output size, if the line has one such call and gives it in numbers. None keeps an axis."""
        adaptive = _CALLS[self.node.op_type][0]
        with contextlib.suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            statement = self.line.partition("\n")[0].rstrip(",")
            (call,) = (
                found
                for found in ast.walk(ast.parse(statement))
                if isinstance(found, ast.Call)
                and re.match(rf"[\w.]*({adaptive})", ast.unparse(found))
                and "(" not in ast.unparse(found.func)
            )
            (given,) = [
                *call.args[1:2],
                *(k.value for k in call.keywords if k.arg in ("output_size", "size")),
            ]
            size, rank = ast.literal_eval(given), len(self.kernel)
            is_1d = ast.unparse(call.func).endswith("1d")  # It is pooled as an image of one row.
            sizes = [size] * (1 if is_1d else rank) if isinstance(size, int) else list(size)
            if len(sizes) <= rank and all(n is None or (isinstance(n, int) and n > 0) for n in sizes):
                return (
                    [None] * (rank - len(sizes)) + sizes
                    if rank == len(sizes) or self.kernel[0] == 1
                    else None
                )
        return None

    def _declared_sizes(self) -> list[int] | None:
        """Where the axes were made dynamic after the export, the result may still have its declared size."""
        sizes = [
            size for size in list(self.node.outputs[0].shape or ())[2:] if isinstance(size, int) and size > 0
        ]
        return sizes if len(sizes) == len(self.kernel) else None

    def effect(self) -> str:
        verb = "was" if self.kind == "wrong" else "may have been"
        return (
            f"adaptive pooling {verb} exported with the example's kernel {self.kernel}, so other sizes of "
            "input give other values or shapes"
        )

    def replace(self) -> ir.Value:
        require(self.kind == "wrong", "its line of source may also pool with a fixed kernel")
        require(self.sizes, "the graph does not tell the size of the output")
        require(
            not any(v.uses() or v.is_graph_output() for v in self.node.outputs[1:]), "its indices are used"
        )
        op, sizes, result = self.op, known(self.sizes), self.x
        if self.node.op_type == "AveragePool":
            parts = [[n] if n else op.Shape(self.x, start=k, end=k + 1) for k, n in enumerate(sizes, 2)]
            size = sizes if all(sizes) else op.Concat(*parts, axis=0)
            return op.Interpolate(self.x, None, size, mode="area")
        for axis, count in enumerate(sizes, 2):
            result = self._maxima(result, axis, count) if count else result
        return result

    def _maxima(self, x: ir.Value, axis: int, count: int) -> ir.Value:
        """Window k is from floor(k n / count) to ceil((k + 1) n / count). A short one repeats its last."""
        op, k = self.op, np.arange(count, dtype=np.int64)[:, None]
        length = op.Gather(op.Shape(x), axis)
        first, last = op.Div(op.Mul(k, length), count), op.Div(op.Sub(op.Mul(k + 1, length), 1), count)
        steps = op.Range(0, op.Add(op.ReduceMax(op.Sub(last, first), keepdims=0), 1), 1)
        return op.ReduceMax(
            op.Gather(x, op.Min(op.Add(first, steps), last), axis=axis), [axis + 1], keepdims=0
        )
