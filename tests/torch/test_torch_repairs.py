"""Repairs of what torch's own exporters write, against eager torch at other sizes."""

import io
from collections import Counter

import onnx
import pytest
import torch
from torch.nn import functional
from torch_geometric.nn import global_max_pool, global_mean_pool
from torch_geometric.utils import scatter

import onnx_segops as segops
from tests.support.rewrites import assert_same, operators
from tests.support.runners import session

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def legacy(function, inputs, opset, dynamic=True):
    file, axes = io.BytesIO(), {name: {0: f"{name}_rows"} for name in inputs if dynamic}
    options = {"opset_version": opset, "input_names": list(inputs), "dynamic_axes": axes}
    torch.onnx.export(Call(function), tuple(inputs.values()), file, dynamo=False, **options)
    return onnx.load_from_string(file.getvalue())


def dynamo(module, inputs, axes):
    shapes = [dict.fromkeys(own, torch.export.Dim.DYNAMIC) for own in axes]
    options = {"input_names": list(inputs), "dynamic_shapes": shapes, "verbose": False}
    return torch.onnx.export(module.eval(), tuple(inputs.values()), **options).model_proto


def alarms(model, **options):
    return Counter(f.kind for f in segops.diagnose(model, **options) if f.kind not in ("rewrite", "left"))


def check_repaired(model, function, inputs, count):
    assert alarms(model) == {"wrong": count}
    assert alarms(model, repair=True) == {"repaired": count}
    repaired = segops.optimize(model, repair=True)
    segops.check_model(repaired)
    feeds = {value.name: inputs[value.name].numpy() for value in model.graph.input}
    eager = [result.numpy() for result in function(*inputs.values())]
    for form in (repaired, segops.lower(repaired)):
        assert_same(session(form, threads=2).run(None, feeds), eager, 1e-5)
    assert not alarms(repaired)
    assert segops.optimize(repaired, repair=True) == repaired
    return repaired


def scattered(rows):
    return {
        "x": torch.randn(rows, 3),
        "u": torch.randn(rows, 3),
        "i": torch.randint(2, (rows,)),
        "e": torch.randint(2, (rows, 3)),
        "c": torch.tensor([2, 0, 2]),
    }


@pytest.mark.parametrize(("opset", "dynamic"), [(9, True), (11, True), (13, False), (17, False), (18, True)])
def test_sums(opset, dynamic):
    def sums(x, u, i, e, c):
        results = [x.index_add(0, i, u), x.index_add(1, c, u), x.index_add(0, i, torch.ones_like(u))]
        results += [x.scatter_add(0, e, u), x.scatter_add(1, e, u), x.long().scatter_add(-1, e, e)]
        results.append(torch.zeros_like(u).scatter_add(1, e, torch.ones_like(u)))
        if opset >= 11:
            results.append(x.index_put((i,), u, accumulate=True))
            results.append(x.index_put((i, e[:, 0] - 1), u[:, 0], accumulate=True))
        return results

    count = 3 + 4 * (opset < 16) + 2 * (opset >= 11)
    model = legacy(sums, scattered(4), opset, dynamic)
    assert "ScatterND" not in operators(check_repaired(model, sums, scattered(7 if dynamic else 4), count))


def test_a_sum_into_zeros():
    def total(x, i):
        return [torch.zeros(2, 2).scatter_add(1, i, x)]

    inputs = {"x": torch.tensor([[1.0, 2], [3, 4]]), "i": torch.tensor([[0, 0], [1, 0]])}
    assert total(*inputs.values())[0].tolist() == [[3, 0], [4, 3]]
    check_repaired(legacy(total, inputs, 11, dynamic=False), total, inputs, 1)


@pytest.mark.parametrize("opset", [11, 18])
def test_real_overwrites_stay(opset):
    def overwrites(x, u, i, e, c):
        zeros = [torch.zeros_like(x) for _ in range(4)]
        results = [x.scatter(1, e, u), x.index_put((i,), u), x + zeros[0].index_put((i,), u)]
        results += [zeros[1].scatter(1, e, u) + x, x + zeros[2].scatter(1, e, 1.0)]
        return results + [x + zeros[3].scatter(0, i[:, None].expand_as(u), u)] * (opset >= 16)

    assert set(alarms(legacy(overwrites, scattered(4), opset), repair=True)) <= {"risk"}


def test_geometric_reductions():
    def extremes(x, u, i, e, c):
        return [scatter(x, i, 0, x.size(0), "min"), scatter(u, c, 1, u.size(1), "max")]

    check_repaired(legacy(extremes, scattered(4), 18), extremes, scattered(7), 2)


@pytest.mark.parametrize(("pool", "opset", "faults"), [(global_max_pool, 16, 2), (global_mean_pool, 11, 4)])
def test_global_pooling(pool, opset, faults):
    model = legacy(pool, {"x": torch.randn(4, 3), "batch": torch.tensor([0, 0, 1, 1])}, opset)
    inputs = {"x": -torch.rand(6, 3), "batch": torch.tensor([0, 0, 1, 3, 3, 4])}
    found = session(segops.optimize(model, repair=True)).run(None, {k: v.numpy() for k, v in inputs.items()})
    assert_same(found, [pool(*inputs.values()).numpy()])
    assert alarms(model, repair=True) == {"repaired": faults}


def test_means():
    class Means(torch.nn.Module):
        def forward(self, x, u, i, e, c):
            return [
                x.scatter_reduce(1, e, u, "mean"),
                x.scatter_reduce(0, e, u * 2, "mean", include_self=False),
                (x * 9).long().scatter_reduce(1, e, (u * 9).long(), "mean"),
                x.scatter_reduce(1, e, u * 3, "sum", include_self=False),
                x.scatter(1, e, u * 0 + 1),
            ]

    model = dynamo(Means(), scattered(4), [[0], [0], [0], [0], []])
    check_repaired(model, Means(), scattered(7), 3)
    for node in model.graph.node:
        node.ClearField("metadata_props")
    check_repaired(model, Means(), scattered(7), 3)


def test_adaptive_pooling():
    class Pools(torch.nn.Module):
        def forward(self, x, y):
            a = functional.adaptive_avg_pool1d(y, 4)
            b = functional.adaptive_max_pool2d(x, (2, 4)).relu()
            c = functional.interpolate(x, size=(4, 4), mode="area")
            d = functional.adaptive_max_pool1d(y, output_size=2)
            e = functional.avg_pool2d(x, 2)
            return a, b, c, d, e

    model = dynamo(Pools(), {"x": torch.randn(2, 2, 8, 16), "y": torch.randn(2, 2, 16)}, [[2, 3], [2]])
    check_repaired(model, Pools(), {"x": torch.randn(2, 2, 7, 13), "y": torch.randn(2, 2, 10)}, 4)


def test_fixed_pooling_on_the_same_line_is_not_repaired():
    def halved(y):
        return functional.avg_pool1d(y, 2)

    class Pools(torch.nn.Module):
        def forward(self, y):
            overall = functional.adaptive_avg_pool1d(halved(y), 1)
            return overall, functional.adaptive_avg_pool1d(functional.avg_pool1d(y, 4), 2)

    assert alarms(dynamo(Pools(), {"y": torch.randn(2, 2, 16)}, [[2]]), repair=True) == {"risk": 3}


def test_a_pooling_module_is_reported_where_its_axes_are_dynamic():
    model = dynamo(torch.nn.Sequential(torch.nn.AdaptiveAvgPool1d(4)), {"x": torch.randn(2, 2, 16)}, [[2]])
    (finding,) = segops.diagnose(model, repair=True)
    assert (finding.kind, finding.rule) == ("wrong", "frozen-pooling")
    assert "does not tell the size" in finding.message
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_value = 16
    assert not segops.diagnose(model)


def test_legacy_pooling_whose_axes_were_freed():
    module = torch.nn.Sequential()
    module.add_module("adaptive_pool", torch.nn.AdaptiveAvgPool2d(2))
    model = legacy(module, {"x": torch.randn(1, 2, 4, 4)}, 13, dynamic=False)
    assert not segops.diagnose(model)
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "height"
    check_repaired(model, lambda x: [module(x)], {"x": torch.randn(1, 2, 7, 4)}, 1)


def test_ids_past_the_last_offset_count_as_they_do_in_torch():
    class Bags(torch.nn.Module):
        def forward(self, ids, table, offsets):
            options = {"offsets": offsets, "include_last_offset": True}
            return [functional.embedding_bag(ids, table, mode=mode, **options) for mode in ("mean", "max")]

    inputs = {
        "ids": torch.arange(7),
        "table": torch.arange(14.0).view(7, 2),
        "offsets": torch.tensor([0, 2, 4]),
    }
    model = dynamo(Bags(), inputs, [[0], [], [0]])
    assert alarms(model, repair=True) == {"risk": 2}
    found = session(segops.optimize(model, repair=True)).run(None, {k: v.numpy() for k, v in inputs.items()})
    assert_same(found, [result.numpy() for result in Bags()(*inputs.values())])
