"""A matrix gathered for each row."""

import numpy as np
import pytest

import onnx_segops as segops
from tests.support.rewrites import check_rewrite, normal, parse
from tests.support.runners import session

GROUPED = ["MergeSelectedRows", "ScatterReduce", "ScatterReduce", "SegmentMatMul"]


def product(row, operands="x, picked", table="3, 16, 32", rows="T"):
    signature = f"(float[{rows}, {row}] x, int32[T] types, float[{table}] w) => (float[?, ?, ?] y)"
    return parse(signature, f"picked = Gather(w, types) y = MatMul({operands})")


def feeds(types, *row):
    return {"x": normal(len(types), *row).round(), "types": np.int32(types), "w": normal(3, 16, 32).round()}


@pytest.mark.parametrize(("row", "operands"), [((1, 16), "x, picked"), ((32, 1), "picked, x")])
def test_rows_are_grouped_by_their_matrix(row, operands):
    model = product(", ".join(map(str, row)), operands)
    batches = [feeds(types, *row) for types in ([2, 0, -1, 2, -3], [1], [])]
    optimized = check_rewrite(model, GROUPED, *batches)
    with pytest.raises(segops.InvalidInputError, match=r"is 3, expected an index in \[-3, 3\)"):
        session(optimized).run(None, feeds([0, 3], *row))


@pytest.mark.parametrize(
    "model",
    [product("2, 16"), product("1, 16", rows="1"), product("1, 4", table="3, 4, 4")],
    ids=["several rows", "one row for all", "small matrices"],
)
def test_other_products_stay(model):
    assert segops.optimize(model) == model
