"""Moves the axis of the edges to the front, in networks that keep a batch or a stack of layers before it.

Each node that leads to such a scatter gets a twin, whose result has that axis first. A Transpose stands
wherever a twin meets another node.
"""

import onnx_ir as ir

from onnx_segops.graph.assumptions import held_back
from onnx_segops.graph.builder import Builder
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import RESHAPES, attribute, kind, label, operands
from onnx_segops.passes.fusion import elementwise
from onnx_segops.passes.patterns import idioms, scatters
from onnx_segops.passes.rewrite.editing import Names, substitute

_SCATTERS = {"ScatterElements", "ScatterReduce"}
_ELEMENTWISE = {*elementwise.READERS, "Sin", "Cos"} - {"CastLike"}
_REDUCTIONS = {f"Reduce{name}" for name in ("Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare")}
_NORMALIZATIONS = ("LayerNormalization", "RMSNormalization", "Softmax", "LogSoftmax")
# Other readers keep these, since a twin saves them no work.
_KEPT = ("ConstantOfShape", "Expand", "Transpose")


def move_to_front(model: ir.Model, facts: Facts) -> list[str]:
    """Returns the label of each scatter whose edges are now rows."""
    graphs = [graph for graph in model.graphs() if not _SCATTERS.isdisjoint(map(kind, graph))]
    if not graphs or model.opset_imports.get("", 0) < 13:
        return []
    facts.update()
    plans = [plan for graph in graphs if (plan := _Plan(graph, facts)).has_gather]
    if not plans:
        return []
    names = Names(model)
    # All are written before any is edited, which would outdate the facts.
    for replacements in [_Twins(plan, facts, names).write() for plan in plans]:
        for old, new in replacements.items():
            substitute(old, new, names)
    model.graph.sort()
    return [name for plan in plans for name in reversed(plan.scatters)]


class _Plan:
    """``axes`` has the nodes that get a twin, last first, each with the axis of its result that moves.

    ``scatters`` has the labels of those that change. ``transposes`` move the axis already, each for the
    scatter of rows that has that label.
    """

    def __init__(self, graph: ir.Graph, facts: Facts) -> None:
        self.graph, self._facts = graph, facts
        self.axes: dict[ir.Node, int] = {}
        self.scatters: list[str] = []
        self.transposes: dict[ir.Node, str] = {}
        self.has_gather = False
        wanted: dict[ir.Value, int] = {}
        for node in reversed(graph):
            if axis := self._scattered_axis(node):
                self.scatters.append(label(node))
            elif kind(node) == "ScatterReduce" and (turn := facts.made_by(operands(node)[0], "Transpose")):
                order = _order_of(facts, turn)
                if order and order[0] and order == _to_front(order[0], len(order)) and turn.graph is graph:
                    wanted.setdefault(facts.same(operands(turn)[0]), order[0])
                    self.transposes[turn] = label(node)
                continue
            else:
                axis = next((wanted[value] for value in node.outputs if value in wanted), 0)
            if not axis or (positions := _moved_inputs(facts, node, axis)) is None:
                continue
            self.axes[node] = axis
            self.has_gather |= _is_gather(facts, node, axis)
            for value in (node.inputs[position] for position in positions):
                if value is not None and facts[value].rank == _rank_as_read(facts, node, value):
                    wanted.setdefault(facts.same(value), axis)

    def _scattered_axis(self, node: ir.Node) -> int:
        """Of a reduction whose index varies along that axis alone, and else 0."""
        if kind(node) != "ScatterElements" or scatters.reduction_of(node) == "none":
            return 0
        axis = idioms.axis_of(self._facts, node)
        return axis if axis and idioms.along(self._facts, operands(node)[1], axis) is not None else 0


class _Twins:
    def __init__(self, plan: _Plan, facts: Facts, names: Names) -> None:
        self._plan, self._facts, self._op = plan, facts, Builder(lambda op_type: names(f"rows/{op_type}"))
        self._moved: dict[tuple[ir.Value, int, int], ir.Value] = {}

    def write(self) -> dict[ir.Value, ir.Value]:
        """Adds the twins to the graph, and returns the replacement of each tensor."""
        facts, op, replacements = self._facts, self._op, dict[ir.Value, ir.Value]()
        for node, axis in reversed(self._plan.axes.items()):
            for value, twin in zip(node.outputs, self._twin(node, axis), strict=True):
                rank = facts[value].rank or 0
                self._moved[value, axis, rank] = twin
                if node.op_type not in _KEPT:
                    replacements[value] = op.Transpose(twin, perm=_from_front(axis, rank))
        for node, scatter in self._plan.transposes.items():
            order = _order_of(facts, node)
            if moved := self._moved.get((facts.same(operands(node)[0]), order[0], len(order))):
                replacements[node.outputs[0]] = op.Identity(moved)
                self._plan.scatters.append(scatter)
        self._plan.graph.extend(op.nodes)
        return replacements

    def _twin(self, node: ir.Node, axis: int) -> list[ir.Value]:
        facts, op, name = self._facts, self._op, node.op_type
        shape = facts[node.outputs[0]].shape or ()
        order, inputs = _to_front(axis, len(shape)), list(node.inputs)
        if name == "Transpose":
            given = _order_of(facts, node)
            order = [given[k] for k in order]
            return [op.Transpose(inputs[0], perm=order)]
        for position in _moved_inputs(facts, node, axis) or ():
            if (value := inputs[position]) is not None:
                inputs[position] = self._in_front(facts.same(value), axis, _rank_as_read(facts, node, value))
        if name in RESHAPES:
            return [op.Reshape(inputs[0], [0] * (axis + 1) + list(shape[axis + 1 :]))]
        attributes = dict[str, object](node.attributes)
        if name in ("ConstantOfShape", "Expand"):
            inputs[-1] = op.Gather(inputs[-1], order)
        elif name == "Slice" and len(inputs) == 3:
            inputs[1:] = [op.Gather(bounds, order) for bounds in inputs[1:]]
        elif name == "Slice":
            axes = [order.index(k % len(shape)) for k in facts.ints(node, 3, "axes") or ()]
            inputs[3] = op.constant(axes, facts[operands(node)[3]].element_type)
        elif name in ("Concat", "Gather", "ScatterElements", "Split"):
            rank = facts[operands(node)[0]].rank or 0
            attributes["axis"] = _to_front(axis, rank).index(attribute(node, "axis", 0) % rank)
        results = op.several(name, len(node.outputs), *inputs, **attributes)
        op.nodes[-1].name, node.name = node.name or op.nodes[-1].name, op.nodes[-1].name
        return list(results)

    def _in_front(self, value: ir.Value, axis: int, rank: int) -> ir.Value:
        """The value as it is broadcast to that rank, with the axis first."""
        op, shape = self._op, self._facts[value].shape or ()
        if (lacking := rank - len(shape)) > axis:
            return value
        if (key := (value, axis, rank)) not in self._moved:
            if all(size == 1 for k, size in enumerate(shape) if k != axis - lacking):
                self._moved[key] = op.Reshape(value, [-1] + [1] * (rank - 1))
            elif lacking == axis:
                self._moved[key] = op.Unsqueeze(value, list(range(1, axis + 1)))
            else:
                whole = op.Unsqueeze(value, list(range(lacking))) if lacking else value
                self._moved[key] = op.Transpose(whole, perm=_to_front(axis, rank))
        return self._moved[key]


def _moved_inputs(facts: Facts, node: ir.Node, axis: int) -> range | None:
    """The positions of the inputs whose axis moves with the result's, or None if the node has no twin."""
    name, shape = kind(node), facts[node.outputs[0]].shape
    if not shape or held_back(node) or any(facts[value].shape is None for value in operands(node)):
        return None
    if name in (*_ELEMENTWISE, "Concat", "ScatterElements"):
        return range(len(node.inputs))
    if name in ("ConstantOfShape", "Expand"):
        return range(name == "Expand") if facts[operands(node)[-1]].size == len(shape) else None
    if name == "Transpose":
        return range(0)
    return range(1) if node.inputs and _keeps_axis(facts, node, axis) else None


def _keeps_axis(facts: Facts, node: ir.Node, axis: int) -> bool:
    """Whether a twin needs the axis moved in the first input alone."""
    name, shape = kind(node), facts[node.outputs[0]].shape or ()
    given, *others = (facts[value] for value in operands(node))
    if (rank := given.rank or 0) <= axis or not given.shape:
        return False
    if name in RESHAPES:
        is_fixed = all(isinstance(size, int) and size > 0 for size in shape[axis + 1 :])
        return is_fixed and given.shape[: axis + 1] == shape[: axis + 1]
    if name == "Gather":
        return _is_gather(facts, node, axis) or attribute(node, "axis", 0) % rank > axis
    if name == "Slice":
        return others[0].size == rank if len(node.inputs) == 3 else bool(facts.ints(node, 3, "axes"))
    if name == "MatMul":
        return others[0].rank == 2 and axis < rank - 1
    if name in _REDUCTIONS:
        return all(k % rank > axis for k in facts.ints(node, 1, "axes") or [0])
    if name in _NORMALIZATIONS:
        is_within = all((other.rank or 0) < rank - axis for other in others) and len(node.outputs) == 1
        return is_within and attribute(node, "axis", -1) % rank > axis
    return name == "Split"


def _is_gather(facts: Facts, node: ir.Node, axis: int) -> bool:
    """Along that axis, or of rows that a Transpose then moves there."""
    if node.op_type == "Transpose":
        return _order_of(facts, node)[axis] == 0 and idioms.lookup(facts, operands(node)[0]) is not None
    is_along = node.op_type == "Gather" and idioms.axis_of(facts, node) == axis
    return is_along and facts[operands(node)[1]].rank == 1


def _rank_as_read(facts: Facts, node: ir.Node, value: ir.Value) -> int:
    """That of an input, after the node has broadcast it."""
    broadcasts = node.op_type in _ELEMENTWISE or node.op_type == "Expand"
    return facts[node.outputs[0] if broadcasts else value].rank or 0


def _order_of(facts: Facts, transpose: ir.Node) -> list[int]:
    return list(attribute(transpose, "perm", range(facts[transpose.outputs[0]].rank or 0)[::-1]))


def _to_front(axis: int, rank: int) -> list[int]:
    return [axis, *range(axis), *range(axis + 1, rank)]


def _from_front(axis: int, rank: int) -> list[int]:
    return [*range(1, axis + 1), 0, *range(axis + 1, rank)]
