"""Rewrites a model, in memory, to call the numpy kernels through ``pyops``."""

import functools
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from onnx_segops.errors import InvalidModelError
from onnx_segops.graph.analysis import CheckedNode, kept_outputs
from onnx_segops.graph.authoring import OPSET
from onnx_segops.graph.graphs import Namer, import_opset, remove_where, use_counts
from onnx_segops.runtime.backends.python import pyops
from onnx_segops.runtime.options import config_entry, output_limit
from onnx_segops.schemas import DOMAIN
from onnx_segops.schemas.types import HALF, UNKNOWN

_REGISTERED_ENTRY = "segops.python_ops_registered"
_GATE = "segops_python_gate"
_FAILED_GATE = re.compile(rf"{_GATE}.*idx=(\d+)", re.DOTALL)


def register(options: ort.SessionOptions) -> None:
    if config_entry(options, _REGISTERED_ENTRY) is None:
        options.register_custom_ops_library(pyops.extensions_library())
        options.add_session_config_entry(_REGISTERED_ENTRY, "1")


def original_error(message: str) -> BaseException | None:
    """The kernel's exception behind an onnxruntime error, if there is one."""
    match = _FAILED_GATE.search(message)
    return pyops.take_error(int(match[1])) if match else None


def rewrite(
    model: onnx.ModelProto, nodes: Sequence[CheckedNode], options: ort.SessionOptions, run_only: bool
) -> None:
    """Replaces ``nodes`` in place, and drops the functions that stand in for them.

    With ``run_only``, an op may write a graph output itself, which saves a copy. That would abort the
    process if the caller had bound a buffer of another shape to it.
    """
    namer, limit = Namer(model.graph), output_limit(options)
    uses = use_counts(model.graph)
    final = {value.name for value in model.graph.output if run_only and not uses[value.name]}
    for node in reversed(nodes):  # Last first, so that the positions of the others hold.
        is_last = not node.in_subgraph and final.issuperset(filter(None, node.proto.output))
        expansion = _Expansion(node, namer, limit, is_last)
        del node.graph.node[node.position]
        for replacement in reversed(expansion.nodes):
            node.graph.node.insert(node.position, replacement)
        if is_last:
            model.graph.output.extend(onnx.ValueInfoProto(name=gate) for gate in expansion.gates)
    remove_where(model.functions, lambda function: function.domain == DOMAIN)
    import_opset(model, "", OPSET)
    import_opset(model, pyops.PRIVATE_DOMAIN, 1)


class _Expansion:
    """The nodes that stand in for one of ours. ``is_last`` says that only the caller reads its outputs."""

    def __init__(self, node: CheckedNode, namer: Namer, limit: int | None, is_last: bool) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.gates: list[str] = []
        self._namer, self._is_last = namer, is_last
        self._zero = self._constant(0)
        names, signature = kept_outputs(node.proto), node.signature
        types = [None if fact is None else fact.element_type for fact in node.inputs]
        for name, element_type in zip(node.proto.input, types, strict=True):
            if element_type == UNKNOWN:
                raise InvalidModelError(
                    f"{node.label}: the python backend must know the type of '{name}', and inference does "
                    "not give it: declare it in value_info, or use backend cpu"
                )
        inputs = [self._carry_in(name, t) for name, t in zip(node.proto.input, types, strict=True)]
        present = [name for name, t in zip(inputs, types, strict=True) if t is not None]
        if signature.inputs[-1].variadic:
            fixed = len(signature.inputs) - 1
            inputs[fixed:] = self._joined(inputs[fixed:], types[fixed:])
        inputs += [self._zero] * (pyops.input_count() - len(inputs))

        group = len(pyops.output_variables(signature))
        bound = {signature.output(k).type: fact.element_type for k, fact in enumerate(node.outputs)}
        call = {
            "op": signature.name,
            "label": node.label,
            "attrs": node.attrs,
            "types": types,
            "limit": limit,
        }
        for start in range(0, len(names), group):
            wanted = names[start : start + group]
            part = {**call, "start": start, "end": start + len(wanted)}
            output_types = [bound.get(v, v.types[0]) for v in pyops.output_variables(signature, start)]
            self._call(part, [*inputs, self._admit(call, present)], wanted, output_types)

    def _shapes(self, inputs: list[str]) -> str:
        end = self._constant(pyops.END_OF_SHAPE)
        return self._add("Concat", *(v for name in inputs for v in (self._add("Shape", name), end)), axis=0)

    def _joined(self, inputs: list[str], types: Sequence[Any]) -> list[str]:
        """The shapes of a variadic input's tensors, then their elements in one flat tensor per type."""
        flat, by_type = self._constant(-1), defaultdict(list)
        for name, element_type in zip(inputs, types, strict=True):
            by_type[pyops.carrier(element_type)].append(self._add("Reshape", name, flat))
        return [self._shapes(inputs), *(self._add("Concat", *parts, axis=0) for parts in by_type.values())]

    def _admit(self, call: dict[str, Any], inputs: list[str]) -> str:
        """A value that the call waits for, which comes only if its inputs can be copied into Python."""
        shapes = self._shapes(inputs)
        # onnxruntime folds a static Shape, but not a Size. So these make the check wait for the inputs.
        ready = functools.reduce(functools.partial(self._add, "Add"), (self._add("Size", n) for n in inputs))
        token = self._add(pyops.ADMIT, shapes, ready, domain=pyops.PRIVATE_DOMAIN, call=json.dumps(call))
        return self._gate(token)

    def _gate(self, token: str) -> str:
        """A token other than 0 is out of range, so onnxruntime raises, and quotes it."""
        return self._add("Gather", self._zero, token, name=self._namer(_GATE))

    def _call(self, call: dict[str, Any], inputs: list[str], outputs: list[str], types: list[int]) -> None:
        *raw, token = results = [self._namer("segops_result") for _ in range(len(types) + 1)]
        self.nodes.append(
            helper.make_node(
                pyops.op_name(types), inputs, results, domain=pyops.PRIVATE_DOMAIN, call=json.dumps(call)
            )
        )
        producer = self.nodes[-1]
        self.gates.append(self._gate(token))
        for position, (output, value, element_type) in enumerate(zip(outputs, raw, types, strict=False)):
            if not output:
                continue
            if not self._is_last:  # No consumer may see a failed call's results, so they wait for the gate.
                value = self._add(
                    "Reshape", value, self._add("Add", self._add("Shape", value), self.gates[-1])
                )
            if element_type in HALF:
                value = self._add("Cast", value, to=element_type)
            if value in raw:
                producer.output[position] = output
            else:
                self.nodes[-1].output[0] = output

    def _carry_in(self, name: str, element_type: int | None) -> str:
        if element_type is None:
            return self._zero
        return self._add("Cast", name, to=pyops.carrier(element_type)) if element_type in HALF else name

    def _constant(self, number: int) -> str:
        return self._add("Constant", value=numpy_helper.from_array(np.array([number], np.int64)))

    def _add(self, op_type: str, *inputs: str, **kwargs: Any) -> str:
        self.nodes.append(helper.make_node(op_type, inputs, [self._namer("segops_value")], **kwargs))
        return str(self.nodes[-1].output[0])
