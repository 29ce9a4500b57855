"""``quantize_tables``: stores the rows of a model's embedding tables in 8 or 4 bits a value."""

import dataclasses
import logging
import math
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from onnx_segops.errors import InvalidInputError
from onnx_segops.graph.analysis import analyse
from onnx_segops.graph.builder import Builder
from onnx_segops.graph.conversion import to_ir, to_proto
from onnx_segops.graph.external import external_tensors
from onnx_segops.graph.files import ModelSource, folder_of
from onnx_segops.graph.graphs import copy_of
from onnx_segops.graph.inlining import inline_users
from onnx_segops.graph.versions import import_domain
from onnx_segops.kernels import rowwise
from onnx_segops.passes.analysis.facts import Facts
from onnx_segops.passes.analysis.nodes import attribute, kind, label, operands, readers
from onnx_segops.passes.analysis.validation import validated
from onnx_segops.passes.lower import make_portable
from onnx_segops.passes.rewrite import tidying
from onnx_segops.passes.rewrite.editing import Names, remove, substitute
from onnx_segops.passes.tables import scattered_bags
from onnx_segops.passes.tables.bags import Bags, attributes_of, lookups_of, narrowed, results_of, write
from onnx_segops.passes.tables.merging import SINCE_VERSION
from onnx_segops.passes.tables.storage import Store, row_blocks
from onnx_segops.schemas import DOMAIN, SIGNATURES
from onnx_segops.schemas.ops.embedding_bags import FLOAT_TABLES, lookups
from onnx_segops.schemas.program import parse
from onnx_segops.schemas.types import FLOAT, type_name

_log = logging.getLogger(__name__)

PRECISIONS = {"int8": 8, "int4": 4}


@dataclasses.dataclass(frozen=True)
class TableReport:
    """What became of one table. If it was left as it is, ``reason`` says why, and the errors are 0.

    ``max_error`` is the largest difference of a value. ``relative_error`` is the differences' root mean
    square over that of the values.
    """

    name: str
    shape: tuple[int, ...]
    bytes_before: int
    bytes_after: int
    max_error: float = 0.0
    relative_error: float = 0.0
    reason: str | None = None

    def __str__(self) -> str:
        table = f"table '{self.name}' {list(self.shape)}"
        if self.reason is not None:
            return f"{table} stays at {self.bytes_before:,} bytes: {self.reason}"
        return (
            f"{table}: {self.bytes_before:,} -> {self.bytes_after:,} bytes, "
            f"largest error {self.max_error:.3g}, relative error {self.relative_error:.2%}"
        )


class _Unfit(Exception):
    """Says why a table cannot be quantized."""


def bits_of(precision: str) -> int:
    if precision not in PRECISIONS:
        raise InvalidInputError(f"the tables' precision is {precision!r}, expected 'int8' or 'int4'")
    return PRECISIONS[precision]


def require_version(domain_version: int | None) -> None:
    if domain_version is not None and domain_version < SINCE_VERSION:
        raise InvalidInputError(
            f"quantized tables take {DOMAIN} version {SINCE_VERSION}, so they cannot keep to {domain_version}"
        )


def quantize_tables(
    model: ModelSource, precision: str = "int8", *, data_file: str | os.PathLike[str] | None = None
) -> tuple[onnx.ModelProto, list[TableReport]]:
    """A copy of an optimized model whose bags read FBGEMM's row-wise rows, and a report on each table.

    The new tables are held in the model. With ``data_file``, which must not exist, those from external data
    are streamed into that file, as is the model's other external data: save the model in the same folder.
    """
    with validated(model) as proto:
        return quantized(proto, folder_of(model), precision, None if data_file is None else Path(data_file))


def logged(proto: onnx.ModelProto, folder: Path | None, precision: str) -> onnx.ModelProto:
    """A table that stays as it is gets a warning."""
    result, reports = quantized(proto, folder, precision, None)
    for report in reports:
        _log.log(logging.INFO if report.reason is None else logging.WARNING, "%s", report)
    return result


def quantized(
    proto: onnx.ModelProto, folder: Path | None, precision: str, data_file: Path | None
) -> tuple[onnx.ModelProto, list[TableReport]]:
    """``folder`` has the model's external data."""
    bits, inlined = bits_of(precision), inline_users(proto)
    analyse(inlined)
    if folder is None and data_file is not None and external_tensors(proto):
        raise InvalidInputError(
            "the model has external data, whose folder is not known: give the model's path"
        )
    if data_file is not None and os.path.lexists(data_file):
        raise InvalidInputError(f"'{data_file}' exists: choose another name for the data")
    try:
        with Store(data_file) as store:
            model = to_ir(inlined, folder)
            reports = _Quantizer(model, bits, store).run()
            is_changed = any(report.reason is None for report in reports)
            result = to_proto(model, proto) if is_changed else copy_of(proto)
            smaller = {report.name for report in reports if report.reason is None}
            _declare_inputs(result, smaller)
            store.collect(result, folder)
    except BaseException:
        if data_file is not None:
            data_file.unlink(missing_ok=True)
        raise
    is_portable = any(function.domain == DOMAIN for function in proto.functions)
    return make_portable(result) if is_portable and is_changed else result, reports


def _declare_inputs(model: onnx.ModelProto, names: set[str]) -> None:
    """Before IR version 4, every initializer is listed as an input."""
    tables = {tensor.name: tensor for tensor in model.graph.initializer if tensor.name in names}
    for value in model.graph.input:
        if (table := tables.get(value.name)) is not None:
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(table.data_type, table.dims))


class _Quantizer:
    def __init__(self, model: ir.Model, bits: int, store: Store) -> None:
        tidying.rename_shadows(model)
        self._model, self._bits, self._store = model, bits, store
        self._facts, self._names = Facts(model), Names(model)
        # By node of bags, the positions at which it reads a table.
        self._places = {node: _table_positions(node, self._facts) for node in model.graph.all_nodes()}

    def run(self) -> list[TableReport]:
        facts, reports = self._facts, []
        stored: dict[ir.Value, ir.TensorProtocol] = {}
        for table in self._tables():
            constant = facts[table].constant or table.const_value
            assert constant is not None
            report = TableReport(
                table.name or "", tuple(constant.shape.numpy()), constant.nbytes, constant.nbytes
            )
            try:
                self._check(table, constant)
                stored[table], report = self._stored(constant, report)
            except _Unfit as reason:
                report = dataclasses.replace(report, reason=str(reason))
            reports.append(report)
        self._replace(stored)
        return reports

    def _tables(self) -> list[ir.Value]:
        """The matrices of floats that the model holds, and picks rows of."""
        found = []
        for node, positions in self._places.items():
            found += [_original(node.inputs[position]) for position in positions or _picked_positions(node)]
        known = {value: self._facts[value] for value in found}
        return [
            value
            for value, tensor in known.items()
            if (tensor.constant or value.const_value) is not None
            and tensor.element_type in FLOAT
            and (tensor.rank == 2 or any(self._places[node] for node, _ in _uses(value)))
        ]

    def _check(self, table: ir.Value, constant: ir.TensorProtocol) -> None:
        if self._facts[table].constant is None:
            raise _Unfit("it is also an input, so a caller may feed floats in its place")
        if int(constant.dtype) not in FLOAT_TABLES:
            raise _Unfit(f"it is {type_name(constant.dtype)}, and quantized rows are pooled in float32")
        if len(constant.shape) != 2:
            raise _Unfit("it is not a matrix")
        if any(value.is_graph_output() for value in (table, *(copy.outputs[0] for copy in _copies(table)))):
            raise _Unfit("it is also an output")
        uses = _uses(table)
        others = [node for node, position in uses if position not in self._places[node]]
        has_bags = len(others) < len(uses)
        for node in others:
            is_default = has_bags and scattered_bags.is_default_row(node, self._facts)
            if not is_default and kind(node) not in ("Shape", "Size"):
                raise _Unfit(f"{label(node)} needs its floats")
        width = constant.shape.numpy()[1]
        if self._bits == 4 and width % 2:
            raise _Unfit(f"its width, {width}, is odd, and int4 keeps two values in a byte")
        if rowwise.row_bytes(width, self._bits) >= width * constant.dtype.itemsize:
            raise _Unfit("with a scale and a bias, its rows would be no smaller")
        if isinstance(constant, ir.ExternalTensor) and not constant.base_dir:
            raise InvalidInputError(
                f"table '{table.name}' is in external data, whose folder is not known: give the model's path"
            )

    def _stored(
        self, constant: ir.TensorProtocol, report: TableReport
    ) -> tuple[ir.TensorProtocol, TableReport]:
        (rows, width), bits = constant.shape.numpy(), self._bits
        largest = squared_errors = squared_values = 0.0

        def parts() -> Iterator[np.ndarray]:
            nonlocal largest, squared_errors, squared_values
            first = 0
            for block in row_blocks(constant):
                values = block.astype(np.float32, copy=False)
                part = rowwise.quantize(values, bits)
                with np.errstate(all="ignore"):
                    errors = np.abs(rowwise.dequantize(part, bits) - values)
                if not math.isfinite(worst := float(errors.max())):
                    raise _Unfit(_why_not_finite(values, errors, first, bits))
                largest, first = max(largest, worst), first + len(block)
                squared_errors += np.einsum("ij,ij->", errors, errors, dtype=np.float64)
                squared_values += np.einsum("ij,ij->", values, values, dtype=np.float64)
                yield part

        tensor = self._store.put(parts(), (rows, rowwise.row_bytes(width, bits)), constant)
        relative = math.sqrt(squared_errors / squared_values) if squared_values else 0.0
        return tensor, dataclasses.replace(
            report, bytes_after=tensor.nbytes, max_error=largest, relative_error=relative
        )

    def _replace(self, stored: dict[ir.Value, ir.TensorProtocol]) -> None:
        names = self._names
        users: dict[ir.Node, dict[int, ir.Value]] = defaultdict(dict)
        unneeded = [node for table in stored for node in (table.producer(), *_copies(table)) if node]
        new = {
            table: ir.Value(name=names(f"{table.name}_rows"), const_value=stored[table]) for table in stored
        }
        for table in stored:
            for node, position in _uses(table):
                users[node][position] = new[table]
        # All is written first: the facts do not follow the edits.
        written = {
            node: self._written(node, tables)
            for node, tables in users.items()
            if kind(node) != "EmbeddingBags"
        }
        for node, tables in users.items():
            if node in written:
                node.graph.insert_before(node, written[node])  # type: ignore[union-attr]
                substitute(node.outputs[0], written[node][-1].outputs[0], names)
                import_domain(self._model, written[node])
                unneeded.append(node)
                continue
            each = zip(self._places[node], lookups_of(node), strict=True)
            bits = [self._bits if position in tables else lookup.bits for position, lookup in each]
            node.attributes["bits"], node.overload = ir.AttrInt64s("bits", bits), ""
            for position, value in tables.items():
                node.replace_input_with(position, value)
        graphs = {table: table.graph for table in stored}
        remove(unneeded)
        for table, graph in graphs.items():
            assert graph is not None
            if table.is_initializer():
                del graph.initializers[table.name or ""]
            if table.is_graph_input():
                graph.inputs.remove(table)
            new[table].name = table.name
            graph.register_initializer(new[table])

    def _written(self, node: ir.Node, tables: dict[int, ir.Value]) -> list[ir.Node]:
        op = Builder(lambda op_type: self._names(f"{node.outputs[0].name}/{op_type}"))
        shape = self._facts[operands(node)[0]].shape or ()
        if kind(node) == "EmbeddingBag":
            (result,) = results_of(node, self._facts)
            lookup = dataclasses.replace(result.parts[0].lookup, table=tables[0], bits=self._bits)
            (value,) = write(op, self._facts, [[Bags(lookup, result.parts[0].empty_value)]])
            op.nodes[-1].name, op.nodes[-1].doc_string = node.name, node.doc_string
            op.nodes[-1].metadata_props.update(node.metadata_props)
            narrowed(op, value, result.element_type)
        elif kind(node) == "GatherScatterReduce":
            scattered_bags.write_lookup(op, self._facts, node, tables[0], self._bits)
        elif kind(node) == "Gather":
            scattered_bags.write_default_row(op, self._facts, node, tables[0], self._bits)
        elif kind(node) == "Shape":
            op.constant(list(shape[attribute(node, "start", 0) : attribute(node, "end")]))
        else:
            op.constant(math.prod(shape))
        return op.nodes


def _picked_positions(node: ir.Node) -> list[int]:
    """Where a node that is no bag reads rows by an index."""
    if kind(node) == "MessagePassing":
        first, steps = (
            len(SIGNATURES[node.op_type].inputs) - 1,
            parse(attribute(node, "program")).instructions,
        )
        return [first + step.tensor for step in steps if step.name == "source" and step.tensor is not None]
    is_gather = kind(node) == "Gather" and not attribute(node, "axis")
    return [0] if is_gather or kind(node) == "GatherScatterReduce" else []


def _table_positions(node: ir.Node, facts: Facts) -> dict[int, None]:
    if kind(node) != "EmbeddingBags":
        return {0: None} if kind(node) == "EmbeddingBag" or scattered_bags.is_lookup(node, facts) else {}
    positions = [None if value is None else k for k, value in enumerate(node.inputs)]
    return dict.fromkeys(lookup.table for lookup in lookups(positions, attributes_of(node)))


def _original(value: ir.Value | None) -> ir.Value:
    assert value is not None
    while (node := value.producer()) is not None and kind(node) == "Identity":
        value = operands(node)[0]
    return value


def _copies(table: ir.Value) -> list[ir.Node]:
    """Exporters spell a weight's second name as an Identity."""
    return [node for node in readers(table, ("Identity",)) if kind(node) == "Identity"]


def _uses(table: ir.Value) -> list[tuple[ir.Node, int]]:
    values = (table, *(copy.outputs[0] for copy in _copies(table)))
    return [(node, k) for value in values for node, k in value.uses() if kind(node) != "Identity"]


def _why_not_finite(values: np.ndarray, errors: np.ndarray, first: int, bits: int) -> str:
    row = int(np.argmin(np.isfinite(errors).all(1)))
    least, most = values[row].min(), values[row].max()
    if not np.isfinite([least, most]).all():
        return f"row {first + row} holds {'NaN' if np.isnan(least) else 'an infinity'}"
    terms = "float16" if bits == 4 else "float32"
    return (
        f"row {first + row} spans [{least:g}, {most:g}], which is past the range of a {terms} scale and bias"
    )
