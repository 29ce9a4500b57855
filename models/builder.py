"""A builder of whole models: inputs, weights and outputs around the nodes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

from onnx_segops.graph.analysis import analyse
from onnx_segops.graph.authoring import make_model, make_node
from onnx_segops.graph.builder import Builder
from onnx_segops.schemas import SIGNATURES
from onnx_segops.schemas.checker import check_model
from onnx_segops.schemas.facts import FRESH_PREFIX, Dim
from onnx_segops.schemas.types import DTYPES


class ModelBuilder(Builder):
    """Weights are random, from ``seed``. An operator's keyword ``out`` names its outputs."""

    def __init__(self, name: str, seed: int = 0) -> None:
        super().__init__(lambda op_type: f"{op_type.lower()}_{len(self.nodes)}")
        self._graph = onnx.GraphProto(name=name)
        self._rng = np.random.default_rng(seed)

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[Dim]) -> ir.Value:
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._graph.input.append(helper.make_tensor_value_info(name, element_type, shape))
        return ir.Value(name=name)

    def constant(self, value: Any, element_type: int | None = None, name: str | None = None) -> ir.Value:
        dtype = getattr(value, "dtype", np.int64) if element_type is None else DTYPES[element_type]
        name = name or f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return ir.Value(name=name)

    def weight(self, name: str, *shape: int, fan_in: int | None = None) -> ir.Value:
        return self.constant(np.float32(self._rng.normal(0, (fan_in or shape[0]) ** -0.5, shape)), name=name)

    def several(
        self, op_type: str, outputs: int, *inputs: Any, out: Any = (), **attrs: Any
    ) -> Sequence[ir.Value]:
        results, node = super().several(op_type, outputs, *inputs), self.nodes[-1]
        for result, name in zip(results, [out] if isinstance(out, str) else out, strict=False):
            result.name = name
        names: Any = ([value.name if value else "" for value in side] for side in (node.inputs, results))
        make: Any = make_node if op_type in SIGNATURES else helper.make_node
        self._graph.node.append(make(op_type, *names, f"{op_type}_{len(self._graph.node)}", **attrs))
        return results

    def linear(self, name: str, x: ir.Value, fan_in: int, fan_out: int) -> ir.Value:
        weight = self.weight(f"{name}_weight", fan_in, fan_out)
        return self.Gemm(x, weight, self.weight(f"{name}_bias", fan_out, fan_in=fan_in))

    def finish(self, *outputs: ir.Value) -> onnx.ModelProto:
        """The model, checked, with the inferred shapes saved in it for onnxruntime."""
        self._graph.output.extend(onnx.ValueInfoProto(name=value.name) for value in outputs)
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
