"""A few lines of convenience over ``onnx.helper``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from onnx_segops.graph.analysis import analyse
from onnx_segops.graph.authoring import make_model, make_node
from onnx_segops.schemas import SIGNATURES
from onnx_segops.schemas.checker import check_model
from onnx_segops.schemas.facts import FRESH_PREFIX, Dim


class Builder:
    """Collects a graph. Tensors are their names, and weights are random, from ``seed``."""

    def __init__(self, name: str, seed: int = 0) -> None:
        self._graph = onnx.GraphProto(name=name)
        self._rng = np.random.default_rng(seed)

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[Dim]) -> str:
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.input.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.int64, name: str | None = None) -> str:
        name = name or f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def weight(self, name: str, *shape: int, fan_in: int | None = None) -> str:
        return self.constant(self._rng.normal(0, (fan_in or shape[0]) ** -0.5, shape), np.float32, name)

    def op(self, op_type: str, *inputs: str | None, out: str | None = None, **attrs: Any) -> str:
        """A node of either domain with one output."""
        return self.ops(op_type, *inputs, out=[out or f"{op_type.lower()}_{len(self._graph.node)}"], **attrs)[
            0
        ]

    def ops(self, op_type: str, *inputs: str | None, out: Sequence[str], **attrs: Any) -> list[str]:
        names, name = [name or "" for name in inputs], f"{op_type}_{len(self._graph.node)}"
        while names and not names[-1]:
            names.pop()
        if op_type in SIGNATURES:
            self._graph.node.append(make_node(op_type, names, out, name, **attrs))
        else:
            self._graph.node.append(helper.make_node(op_type, names, out, name, **attrs))
        return list(out)

    def linear(self, name: str, x: str, fan_in: int, fan_out: int) -> str:
        weight = self.weight(f"{name}_weight", fan_in, fan_out)
        return self.op("Gemm", x, weight, self.weight(f"{name}_bias", fan_out, fan_in=fan_in))

    def rows(self, x: str) -> str:
        """The row count, 0-D."""
        return self.op("Gather", self.op("Shape", x), self.constant(0))

    def finish(self, *outputs: str) -> onnx.ModelProto:
        """The model, checked, with the inferred shapes saved in it for onnxruntime."""
        self._graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        model = make_model(self._graph, producer_name="onnx-segops")
        analyse(model)  # Its errors are clearer than those of inference.
        model = onnx.shape_inference.infer_shapes(model, data_prop=True)
        # Fresh symbols are random. Numbering them makes the file reproducible.
        numbers: dict[str, int] = {}
        for value in (*model.graph.value_info, *model.graph.output):
            for dim in value.type.tensor_type.shape.dim:
                if dim.dim_param.startswith(FRESH_PREFIX):
                    dim.dim_param = f"{self._graph.name}_{numbers.setdefault(dim.dim_param, len(numbers))}"
        check_model(model)
        return model
