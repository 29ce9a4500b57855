"""Merges a graph's bags into one EmbeddingBags node, which writes what was concatenated or stacked in place.

Bags whose inputs depend on other bags' results go into a later node.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import onnx_ir as ir
from onnx import TensorProto

from onnx_segops.graph.builder import Builder
from onnx_segops.graph.versions import import_domain
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import RESHAPES, attribute, kind, label, operands, reads
from onnx_segops.passes.rewrite import tidying
from onnx_segops.passes.rewrite.editing import REPLACES, Names, remove, substitute
from onnx_segops.passes.tables.bags import Result, narrowed, results_of, write

NAME = "many-tables"
SINCE_VERSION = 2
TRIGGERS = frozenset({"EmbeddingBag", "EmbeddingBags"})


@dataclass
class _Section:
    """Results that become one output. ``concat`` reads them as ``inputs``, from position ``start`` on."""

    results: list[Result]
    concat: ir.Node | None = None
    start: int = 0
    stacked_width: int | None = None
    steps: list[ir.Node] = field(default_factory=list)  # Between the results and ``concat``.


def merge_bags(model: ir.Model, facts: Facts) -> int:
    """Returns how many nodes it replaced. The new ones are marked as the results of a rewrite."""
    if sum(kind(node) in TRIGGERS for node in model.graph.all_nodes()) < 2:
        return 0
    tidying.skip_copies(model, facts)
    tidying.remove_unneeded(model, facts)
    facts.update()
    # All is planned first: the facts do not follow the edits.
    groups = [group for graph in model.graphs() for group in _groups(graph, facts)]
    names, count = Names(model), 0
    written = [_written(group, facts, names) for group in groups]
    unneeded: list[ir.Node] = []
    joined: dict[ir.Node, dict[int, ir.Value | None]] = defaultdict(dict)
    for group, (op, merged, values) in zip(groups, written, strict=True):
        nodes = _nodes_of(group)
        count += len(nodes)
        nodes[0].graph.insert_before(nodes[0], op.nodes)  # type: ignore[union-attr]
        _inherit(merged, nodes)
        import_domain(model, [merged])
        unneeded += [*nodes, *(step for section in group for step in section.steps)]
        for section, value in zip(group, values, strict=True):
            if section.concat is None:
                substitute(section.results[0].value, value, names)
            elif len(section.results) == len(section.concat.inputs):
                substitute(section.concat.outputs[0], value, names)
                unneeded.append(section.concat)
            else:
                positions = range(section.start, section.start + len(section.results))
                joined[section.concat] |= dict.fromkeys(positions) | {section.start: value}
    for concat, changes in joined.items():
        kept = [new for k, old in enumerate(concat.inputs) if (new := changes.get(k, old)) is not None]
        concat.resize_inputs(len(kept))
        for position, value in enumerate(kept):
            concat.replace_input_with(position, value)
    remove(unneeded)
    if groups:
        model.graph.sort()
        facts.update()
    return count


def _groups(graph: ir.Graph, facts: Facts) -> Iterator[list[_Section]]:
    """The outputs of each node that is worth writing."""
    # By value, the most nodes of bags on a way to it.
    depths: dict[ir.Value, int] = {}
    results: dict[ir.Value, Result] = {}
    for node in graph:
        found = results_of(node, facts)
        found = found if all(_is_worth_merging(result, facts) for result in found) else []
        results.update((result.value, result) for result in found)
        depth = max((depths.get(value, 0) for value in reads(node)), default=0) + bool(found)
        depths.update(dict.fromkeys(node.outputs, depth))
    sections = [s for node in graph if kind(node) == "Concat" for s in _runs(node, results, depths, facts)]
    taken = {result.value for section in sections for result in section.results}
    # On its own, a result of a half type would need a Cast where it had a node.
    alone = [r for r in results.values() if r.value not in taken and r.element_type == TensorProto.FLOAT]
    by_depth = defaultdict(list)
    for section in (*sections, *(_Section([result]) for result in alone)):
        by_depth[depths[section.results[0].value]].append(section)
    return (group for group in by_depth.values() if len(_nodes_of(group)) > 1)


def _is_worth_merging(result: Result, facts: Facts) -> bool:
    """Rows that the model computes are no table, and weights of a half type would need a Cast each."""
    for bags in result.parts:
        table = bags.lookup.table
        is_stored = facts[table].constant is not None or facts.same(table).producer() is None
        has_half_weights = bags.lookup.weights is not None and result.element_type != TensorProto.FLOAT
        if not is_stored or has_half_weights or isinstance(bags.empty_value, ir.Value):
            return False
    return True


def _runs(
    concat: ir.Node, results: dict[ir.Value, Result], depths: dict[ir.Value, int], facts: Facts
) -> Iterator[_Section]:
    """Neighbouring inputs that hold bags which nothing else reads, as [N, width] or as [N, k, width]."""

    def traced(value: ir.Value) -> tuple[tuple[int, int, int | None] | None, ir.Value, list[ir.Node]]:
        steps, shape = [], facts[value].shape
        while _has_one_use(value) and (step := value.producer()) and step.graph is concat.graph:
            if value in results:
                break
            if kind(step) not in (*RESHAPES, "Identity"):
                return None, value, []
            steps.append(step)
            value = operands(step)[0]
        if value not in results or not _has_one_use(value):
            return None, value, []
        own, width = facts[value].shape, None
        if steps and (shape is None or own is None or shape != own):
            inner = [size for size in (shape or ())[1:] if isinstance(size, int) and size > 0]
            if (
                shape is None
                or own is None
                or len(shape) != 3
                or len(inner) != 2
                or inner[0] * inner[1] != own[1]
            ):
                return None, value, []
            width = inner[1]
        is_beside = attribute(concat, "axis") in (1, -1 if width is None else -2)
        return (depths[value], results[value].element_type, width) if is_beside else None, value, steps

    start = 0
    for key, run in itertools.groupby(map(traced, operands(concat)), lambda found: found[0]):
        _, values, steps = zip(*run, strict=True)
        if key is not None and len(values) > 1:
            yield _Section([results[v] for v in values], concat, start, key[2], [*itertools.chain(*steps)])
        start += len(values)


def _has_one_use(value: ir.Value) -> bool:
    return len(value.uses()) == 1 and not value.is_graph_output()


def _nodes_of(group: list[_Section]) -> list[ir.Node]:
    producers = (result.value.producer() for section in group for result in section.results)
    return [node for node in dict.fromkeys(producers) if node is not None]


def _written(group: list[_Section], facts: Facts, names: Names) -> tuple[Builder, ir.Node, list[ir.Value]]:
    stem = group[0].results[0].value.name
    op = Builder(lambda op_type: names(f"{stem}/{op_type}"))
    outputs = write(op, facts, [[bags for result in s.results for bags in result.parts] for s in group])
    merged, values = op.nodes[-1], []
    for section, value in zip(group, outputs, strict=True):
        if section.stacked_width:
            columns = sum(facts[result.value].shape[1] for result in section.results)  # type: ignore[index,misc]
            value = op.Reshape(value, [0, columns // section.stacked_width, section.stacked_width])
        values.append(narrowed(op, value, section.results[0].element_type))
    return op, merged, values


def _inherit(merged: ir.Node, nodes: list[ir.Node]) -> None:
    merged.name, merged.doc_string = nodes[0].name, nodes[0].doc_string
    merged.metadata_props.update(nodes[0].metadata_props)
    origins = [node.meta.get(REPLACES) or (label(node), ()) for node in nodes]
    rules = dict.fromkeys(rule for _, earlier in origins for rule in earlier)
    for node in nodes:
        merged.meta.update(node.meta)
    merged.meta[REPLACES] = f"{origins[0][0]} and {len(nodes) - 1} more", (*rules, NAME)
