"""Makes a node of each unit, with its program as text."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import reduce

import numpy as np
import onnx_ir as ir

from onnx_segops.graph.builder import Builder
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.fusion.edges import Edges, End
from onnx_segops.passes.fusion.grouping import Grouping, group
from onnx_segops.passes.fusion.reading import Dims, row_dims
from onnx_segops.passes.fusion.scheduling import Unit, Value
from onnx_segops.passes.fusion.terms import Term
from onnx_segops.passes.rewrite.editing import Names
from onnx_segops.schemas.program import FOLDS, HEADER, REDUCTIONS, format_columns, format_number

# Each takes a row of sources, which lasts as long as any layer needs the grouping.
_MOST_SHARED_ENDS = 8


class Writer:
    """Units may be written in any order: one reads another's output through a copy that is connected last."""

    def __init__(self, op: Builder, facts: Facts, names: Names, results: Mapping[ir.Value, Term]) -> None:
        self._op, self._facts, self._names = op, facts, names
        self._dims: dict[Term, Dims] = {term: row_dims(facts, value) for value, term in results.items()}
        self._results = results
        self._promised: dict[Term, ir.Value] = {}
        self._made: dict[Term, ir.Value] = {}
        self._constants: dict[Hashable, ir.Value] = {}

    def write(self, units: Sequence[Unit]) -> dict[ir.Value, ir.Value]:
        """Returns the replacement of each result."""
        groupings = self._group(units)
        for unit in units:
            if (term := unit.outputs[0][0]).is_large_product:
                rows = self._op.Flatten(self._stored(term.operands[0], unit.type))
                product = self._op.MatMul(rows, self._constant(term.detail, unit.type))
                self._made[term], self._dims[term] = product, (term.width,)
            else:
                self._program(unit, *groupings.get(unit, ((None, None, None), [])))
        for term, promised in self._promised.items():
            promised.replace_all_uses_with(self._made[term])
        taken: set[ir.Value] = set()
        return {value: self._as(value, term, taken) for value, term in self._results.items()}

    def _as(self, value: ir.Value, term: Term, taken: set[ir.Value]) -> ir.Value:
        made, dims, wanted = self._made[term], row_dims(self._facts, value), self._facts[value].element_type
        made = made if dims == self._dims[term] else self._op.Reshape(made, [0, *dims])
        made = made if wanted == term.type else self._op.Cast(made, to=wanted)
        made = self._op.Identity(made) if made in taken else made
        taken.add(made)
        return made

    def _group(self, units: Sequence[Unit]) -> dict[Unit, tuple[Grouping, list[End]]]:
        """Units share one node for their edges, unless they read by an index that is only known later."""
        sharing: dict[tuple[Edges, Hashable], list[Unit]] = defaultdict(list)
        shared_ends: dict[Edges, set[End]] = defaultdict(set)
        for unit in units:
            if (edges := unit.edges) is None:
                continue
            ends = frozenset(unit.sources)
            is_late = any(end.depth > edges.depth for end in ends)
            shares = not is_late and len(shared_ends[edges] | ends) <= _MOST_SHARED_ENDS
            shared_ends[edges] |= ends if shares else set()
            sharing[edges, None if shares else ends].append(unit)
        found: dict[Unit, tuple[Grouping, list[End]]] = {}
        for (edges, _), users in sharing.items():
            rows = list(dict.fromkeys(end for unit in users for end in unit.sources))
            orders = any(_needs_order(unit, bool(rows)) for unit in users)
            grouping = group(self._op, self._facts, self._names, edges, rows, orders)
            found |= dict.fromkeys(users, (grouping, rows))
        return found

    def _program(self, unit: Unit, grouping: Grouping, ends: list[End]) -> None:
        tensors: list[ir.Value] = []
        names: dict[Value, str] = {}
        lines, shape = [HEADER], self._common_shape(unit)

        def tensor(value: ir.Value) -> str:
            tensors.extend([] if value in tensors else [value])
            return f"${tensors.index(value)}"

        def define(value: Value, *words: object) -> None:
            names[value] = f"%{len(names)}"
            lines.append(" ".join(map(str, (names[value], "=", *words))))

        def name_of(term: Term, is_per_edge: bool) -> str:
            value = term, is_per_edge and not term.is_shared
            if value not in names and term.name == "number":
                define(value, "number", format_number(term.detail[0]))
            elif value not in names:
                kind = "shared" if term.is_shared else "edge" if is_per_edge else "segment"
                define(value, kind, tensor(self._loaded(term, unit, is_per_edge, shape)), term.width)
            return names[value]

        for value in _in_order(unit.computed):
            term, is_per_edge = value
            if term.name == "gather" and not term.detail.is_target:
                table = tensor(self._stored(term.operands[0], unit.type))
                define(value, "source", table, term.width, ends.index(term.detail))
                continue
            level = term.name in REDUCTIONS or (is_per_edge and term.name != "gather")
            words: list[object] = [name_of(operand, level) for operand in term.operands]
            if term.name == "matmul":
                words += [tensor(self._constant(term.detail, unit.type)), term.width]
            words += format_columns(term.detail.tolist()) if term.name == "columns" else []
            words += term.detail if term.name in FOLDS else []
            define(value, "spread" if term.name == "gather" else term.name, *words)
        for value in unit.outputs:
            dims = self._dims.setdefault(value[0], (value[0].width,))
            lines.append(" ".join(map(str, ("output", names[value], *dims))))
        # The node takes its type from its tensors.
        given = tensors or [self._op.constant(0, unit.type)]
        made = self._op.several(
            "MessagePassing", len(unit.outputs), *grouping, *given, program="\n".join(lines)
        )
        if unit.edges is not None:
            self._op.nodes[-1].name = self._names(f"{unit.edges.name}/MessagePassing")
        self._made |= {term: output for (term, _), output in zip(unit.outputs, made, strict=True)}

    def _constant(self, array: np.ndarray, element_type: int) -> ir.Value:
        """Layers that share their weights still do."""
        if (key := (array.tobytes(), array.shape, element_type)) not in self._constants:
            self._constants[key] = self._op.constant(array, element_type)
        return self._constants[key]

    def _common_shape(self, unit: Unit) -> ir.Value | None:
        """[rows, 1] for a program without edges, if some of the tensors that it reads may have one row."""
        loads = [term for term, _ in _in_order(unit.used - unit.computed) if not term.is_shared]
        sizes, op = [size for term in loads for size in term.rows], self._op
        if unit.edges or all(self._facts.declared.are_named_alike(size, sizes[0]) for size in sizes):
            return None
        counts = (op.Gather(op.Shape(self._stored(term, unit.type)), [0]) for term in loads)
        return op.Concat(reduce(lambda a, b: op.Where(op.Equal(a, 1), b, a), counts), [1], axis=0)

    def _loaded(self, term: Term, unit: Unit, is_per_edge: bool, shape: ir.Value | None) -> ir.Value:
        op = self._op
        if term.name == "constant":
            return self._constant(term.detail, unit.type)
        if term.name == "shared":
            value, dims = term.detail
            whole = value if self._facts[value].size == term.width else op.Expand(value, list(dims))
            return whole if self._facts[value].element_type == unit.type else op.Cast(whole, to=unit.type)
        value, edges = self._stored(term, unit.type), unit.edges
        alike = self._facts.declared.are_named_alike
        if edges and is_per_edge and not all(alike(size, edges.size) for size in term.rows):
            shape = op.Concat(op.Shape(edges.value), [1], axis=0)
        # One row may stand for all.
        return value if shape is None else op.Expand(op.Flatten(value), shape)

    def _stored(self, term: Term, element_type: int) -> ir.Value:
        if term.name == "tensor":
            value, given = term.detail, self._facts[term.detail].element_type
        else:
            value, given = self._promised.setdefault(term, ir.Value()), term.type
        return value if given == element_type else self._op.Cast(value, to=element_type)


def _in_order(values: set[Value]) -> list[Value]:
    return sorted(values, key=lambda value: (value[0].number, value[1]))


def _needs_order(unit: Unit, has_sources: bool) -> bool:
    """For a tensor with a row per edge, or to tell how many edges there are."""
    per_edge = {value for value in unit.used if value[1]}
    return any(level for _, level in unit.outputs) or bool(
        per_edge - unit.computed if has_sources else per_edge
    )
