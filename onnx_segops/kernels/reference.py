"""The numpy kernels as operators of ``onnx.reference``."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.reference
from onnx.reference.op_run import OpRun

from onnx_segops.graph.analysis import check_node, kept_outputs
from onnx_segops.graph.external import load_external_data
from onnx_segops.graph.files import read_model
from onnx_segops.graph.graphs import node_label
from onnx_segops.graph.inlining import inline_users
from onnx_segops.kernels.dispatch import run
from onnx_segops.schemas import DOMAIN, SIGNATURES
from onnx_segops.schemas.facts import Fact


class _Operator(OpRun):
    op_domain = DOMAIN

    def _run(self, *inputs: np.ndarray | None, **_: Any) -> tuple[np.ndarray, ...]:
        node = self.onnx_node
        version = self.run_params["opsets"][DOMAIN]
        attrs, _outputs = check_node(node, [Fact() if name else None for name in node.input], version)
        # The evaluator stores an omitted output under "", where a later omitted input would find it.
        given = [array if name else None for name, array in zip(node.input, inputs, strict=True)]
        results = run(SIGNATURES[node.op_type], given, attrs, node_label(node), kept=len(kept_outputs(node)))
        return (*results, *[np.empty(0)] * (len(node.output) - len(results)))


_OPERATORS = [type(name, (_Operator,), {}) for name in SIGNATURES]


def reference_ops() -> list[type[OpRun]]:
    """The operators, for ``onnx.reference.ReferenceEvaluator(model, new_ops=...)``."""
    return list(_OPERATORS)


class ReferenceEvaluator(onnx.reference.ReferenceEvaluator):
    """onnx's evaluator with the domain's operators, also in local functions, which ``new_ops`` misses."""

    def __init__(
        self, proto: Any, *args: Any, new_ops: list[type[OpRun]] | None = None, **kwargs: Any
    ) -> None:
        if isinstance(proto, str):
            proto = load_external_data(read_model(proto), Path(proto))
        if isinstance(proto, bytes | onnx.ModelProto):
            proto = inline_users(read_model(proto))
        kwargs["new_ops"] = list(dict.fromkeys([*(new_ops or ()), *_OPERATORS]))
        super().__init__(proto, *args, **kwargs)
