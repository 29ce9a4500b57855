"""Exports of torchrec, of FBGEMM's jagged operators, and of torch's quantized bags."""

import functools

import numpy as np
import pytest
import torch
from onnx import numpy_helper
from torch import nn
from torch.ao.nn import quantized
from torch.ao.quantization import float_qparams_weight_only_qconfig, float_qparams_weight_only_qconfig_4bit

import onnx_segops as segops
import onnx_segops.torch as st
from tests.support.rewrites import assert_same, in_float16
from tests.support.runners import session
from tests.torch.exporting import Function, assert_matches, check_export, count_ops

T = torch.tensor
KEYS = ["user", "item", "query"]


def offsets_of(lengths):
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0, dtype=lengths.dtype)])


def jagged(*lengths, dtype=torch.int64):
    """Ids below 7, their lengths and their weights."""
    generator = torch.Generator().manual_seed(sum(lengths))
    ids = torch.randint(7, (sum(lengths),), generator=generator, dtype=dtype)
    return ids, T(lengths, dtype=dtype), torch.rand(sum(lengths), generator=generator)


def batches(dtype=torch.int64):
    """For three keys: batches of 2, 4 and 1, and one with no ids."""
    sizes = [(2, 0, 1, 3, 1, 2), (1, 5, 0, 0, 2, 2, 1, 1, 0, 0, 0, 0), (1, 0, 2), (0,) * 6]
    return [jagged(*lengths, dtype=dtype) for lengths in sizes]


def check_float16(model, inputs):
    feeds = {value.name: x.numpy() for value, x in zip(model.graph.input, inputs, strict=True)}
    assert_same(session(in_float16(model)).run(None, feeds), session(model).run(None, feeds), 2e-2)


def quantized_layer(kind, bits, **options):
    layer = getattr(nn, kind)(7, 8, **options)
    layer.qconfig = float_qparams_weight_only_qconfig if bits == 8 else float_qparams_weight_only_qconfig_4bit
    return getattr(quantized, kind).from_float(layer)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_quantized_bags_keep_their_rows():
    ops, table = torch.ops.quantized, torch.randn(7, 8)
    rows8, rows4 = ops.embedding_bag_byte_prepack(table), ops.embedding_bag_4bit_prepack(table)
    mapping = T([3, -1, 0, 0, -1, 6, 2], dtype=torch.int32)

    def function(bag8, bag4, embedding, ids, offsets, weights):
        return (
            torch.cat([bag8(ids, offsets), bag4(ids, offsets, weights)], 1),
            embedding(ids),
            ops.embedding_bag_byte_rowwise_offsets(rows8, ids, offsets[:-1], per_sample_weights=weights),
            ops.embedding_bag_4bit_rowwise_offsets(rows4, ids, offsets, include_last_offset=True),
            ops.embedding_bag_byte_rowwise_offsets(rows8, ids, offsets, False, 0, True, None, mapping, True),
        )

    layers = [quantized_layer("EmbeddingBag", bits, mode="sum", include_last_offset=True) for bits in (8, 4)]
    module = Function(function, *layers, quantized_layer("Embedding", 8))
    inputs = [(ids, offsets_of(lengths), weights) for ids, lengths, weights in batches()[:3]]
    model = st.export(module, inputs[0], verbose=False).model_proto
    assert_matches(model, module, *inputs)
    assert count_ops(model)["segops.EmbeddingBags"] == 1
    stored = [numpy_helper.to_array(t) for t in model.graph.initializer if t.data_type == t.UINT8]
    assert sorted(table.shape for table in stored) == [(7, 8)] * 2 + [(7, 16)] * 3
    assert any(np.array_equal(table, rows4.numpy()) for table in stored)
    check_float16(model, inputs[0])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_a_lone_quantized_layer_survives_a_conversion_to_float16():
    """No merging rewrites its node."""
    module, inputs = nn.Sequential(quantized_layer("Embedding", 8), nn.Linear(8, 2)).eval(), (T([1, 6, 0]),)
    check_float16(st.export(module, inputs, verbose=False).model_proto, inputs)


@pytest.fixture(scope="module")
def fbgemm():
    pytest.importorskip("fbgemm_gpu")
    return torch.ops.fbgemm


@pytest.fixture(scope="module")
def torchrec():
    return pytest.importorskip("torchrec")


@pytest.mark.exhaustive
def test_fbgemms_operators(fbgemm):
    def function(ids, lengths, weights):
        offsets, rows = fbgemm.asynchronous_complete_cumsum(lengths), weights[:, None] * T([1.0, -2.0])
        outer = torch.arange(0, lengths.shape[0] + 1, 3, dtype=lengths.dtype)
        dense = fbgemm.jagged_to_padded_dense(rows, [offsets], [3], -1.0)
        deep = fbgemm.jagged_to_padded_dense(rows, [outer, offsets], [2, 4])
        order = T([2, 0, 2], dtype=torch.int32)
        return (
            offsets,
            fbgemm.asynchronous_exclusive_cumsum(lengths),
            fbgemm.asynchronous_inclusive_cumsum(lengths),
            dense,
            deep,
            fbgemm.jagged_to_padded_dense(rows, [offsets], [lengths.shape[0]], 0.5),
            fbgemm.jagged_1d_to_dense(ids, offsets, 2, -1),
            fbgemm.jagged_2d_to_dense(rows, offsets, 4),
            fbgemm.pack_segments(rows, lengths, 6),
            fbgemm.dense_to_jagged(dense, [offsets])[0],
            fbgemm.dense_to_jagged(deep, [outer, offsets], rows.shape[0])[0],
            fbgemm.segment_sum_csr(1, offsets.int(), weights),
            fbgemm.segment_sum_csr(3, outer.int() // 3, lengths),
            *fbgemm.permute_2D_sparse_data(order, lengths.view(3, -1), ids, weights),
            *fbgemm.permute_1D_sparse_data(order, lengths, ids)[:2],
        )

    ops = check_export(function, *batches(torch.int32)[:3])
    assert ops["segops.PackSegments"] >= 5 and ops["segops.UnpackSegments"] and not ops["Loop"]


def collection(torchrec, *features, **options):
    pooling = torchrec.PoolingType
    tables = [
        torchrec.EmbeddingBagConfig(
            name=f"table{k}",
            num_embeddings=7,
            embedding_dim=4 + 4 * k,
            feature_names=names,
            pooling=pooling.MEAN if k and not options else pooling.SUM,
        )
        for k, names in enumerate(features)
    ]
    return torchrec.EmbeddingBagCollection(tables, **options)


@pytest.mark.exhaustive
@pytest.mark.parametrize("encoding", ["lengths", "offsets"])
def test_collections_of_bags(torchrec, encoding):
    def function(in_order, reordered, ids, segments, weights):
        features = torchrec.KeyedJaggedTensor(KEYS, ids, weights, **{encoding: segments})
        return in_order(features).values(), reordered(features).values(), in_order(features)["item"]

    layers = (
        collection(torchrec, KEYS[:2], KEYS[2:]),
        collection(torchrec, ["query", "user"], ["user"], is_weighted=True),
    )
    inputs = [(ids, n if encoding == "lengths" else offsets_of(n), w) for ids, n, w in batches()]
    ops = check_export(Function(function, *layers), *inputs)
    assert ops["segops.EmbeddingBags"] == 2 and not {"Split", "Loop", "segops.EmbeddingBag"} & set(ops)


@pytest.mark.exhaustive
@pytest.mark.parametrize("keys", [KEYS, KEYS[::-1]])
def test_a_collection_survives_a_conversion_to_float16(torchrec, keys):
    def function(bags, top, ids, lengths):
        return top(bags(torchrec.KeyedJaggedTensor(KEYS, ids, lengths=lengths)).values())

    module, inputs = Function(function, collection(torchrec, keys), nn.Linear(12, 2)), batches()[0][:2]
    check_float16(st.export(module, inputs, verbose=False).model_proto, inputs)


@pytest.mark.exhaustive
def test_a_keyed_jagged_tensor_as_the_input(torchrec):
    module = collection(torchrec, KEYS[:2], KEYS[2:]).eval()
    inputs = [(torchrec.KeyedJaggedTensor(KEYS, ids, lengths=lengths),) for ids, lengths, _ in batches()]
    model = st.export(module, inputs[0], verbose=False).model_proto
    assert count_ops(model) == {"segops.EmbeddingBags": 1}
    small, reports = segops.quantize_tables(model)
    assert [report.reason for report in reports] == [None, None]
    for (features,) in inputs:
        arrays = features.values().numpy(), features.lengths().numpy()
        feeds = {value.name: array for value, array in zip(model.graph.input, arrays, strict=True)}
        expected = module(features).values().detach()
        np.testing.assert_allclose(session(model).run(None, feeds)[0], expected, atol=1e-5)
        np.testing.assert_allclose(session(small).run(None, feeds)[0], expected, atol=0.02)


def quantized_collection(torchrec, dtype, *features, **options):
    layer, observer = collection(torchrec, *features, **options), torch.ao.quantization.PlaceholderObserver
    layer.qconfig = torch.ao.quantization.QConfig(
        observer.with_args(dtype=torch.float), observer.with_args(dtype=dtype)
    )
    return torchrec.quant.EmbeddingBagCollection.from_float(layer)


@pytest.mark.exhaustive
def test_quantized_collections(torchrec):
    quantize = functools.partial(quantized_collection, torchrec)

    def function(eight, four, half, ids, lengths):
        features = torchrec.KeyedJaggedTensor(KEYS, ids, lengths=lengths)
        return [layer(features).values() for layer in (eight, four, half)]

    layers = [
        quantize(torch.qint8, KEYS[:2], KEYS[2:]),
        quantize(torch.quint4x2, ["query"], ["user"], ["item"]),
    ]
    module = Function(function, *layers, quantize(torch.half, KEYS))
    inputs = [batch[:2] for batch in batches(torch.int32)]
    assert check_export(module, *inputs)["segops.EmbeddingBags"] == 3


@pytest.mark.exhaustive
@pytest.mark.parametrize("encoding", ["lengths", "offsets"])
def test_jagged_tensors(torchrec, encoding):
    def function(bags, half, ids, segments, weights):
        features = torchrec.KeyedJaggedTensor(KEYS, ids, weights, **{encoding: segments})
        moved, item = features.permute([2, 0, 1, 0]), features["item"]
        return (
            moved.values(),
            moved.lengths(),
            moved.weights(),
            bags(features.permute([2, 1])).values(),
            half(features).values(),
            item.to_padded_dense(2, -1),
            item.to_padded_dense(),
            features.to_dict()["query"].to_padded_dense_weights(3),
            torchrec.JaggedTensor(weights, **{encoding: segments}).to_padded_dense(),
        )

    layers = collection(torchrec, ["query"], ["item"]), collection(torchrec, KEYS[:1]).double()
    inputs = [(ids, n if encoding == "lengths" else offsets_of(n), w) for ids, n, w in batches()[:3]]
    assert check_export(Function(function, *layers), *inputs)["segops.PackSegments"] == 4


@pytest.mark.exhaustive
@pytest.mark.parametrize("registers", [False, True])
def test_a_quantized_collection_with_a_feature_processor(torchrec, registers):
    class Doubled(torch.nn.Module):
        def forward(self, features):
            weights = 2 * features.weights()
            return torchrec.KeyedJaggedTensor(KEYS, features.values(), weights, features.lengths())

    def function(layer, ids, lengths, weights):
        return layer(torchrec.KeyedJaggedTensor(KEYS, ids, weights, lengths)).values()

    plain = quantized_collection(torchrec, torch.qint8, KEYS, is_weighted=True)
    layer = torchrec.quant.embedding_modules.FeatureProcessedEmbeddingBagCollection(
        plain.embedding_bag_configs(),
        True,
        torch.device("cpu"),
        register_tbes=registers,
        feature_processor=Doubled(),
    )
    layer.embedding_bags.load_state_dict(plain.embedding_bags.state_dict())
    assert check_export(Function(function, layer), *batches(torch.int32))["segops.EmbeddingBags"] == 1


@pytest.mark.exhaustive
def test_torchrecs_own_models(torchrec):
    def function(dlrm, sequences, ids, lengths, dense):
        features = torchrec.KeyedJaggedTensor(KEYS, ids, lengths=lengths)
        return dlrm(dense, features), sequences(features)["item"].to_padded_dense(3)

    sizes = {"num_embeddings": 7, "embedding_dim": 4}
    bags = [torchrec.EmbeddingBagConfig(name=key, feature_names=[key], **sizes) for key in KEYS]
    dlrm = pytest.importorskip("torchrec.models.dlrm").DLRM(
        torchrec.EmbeddingBagCollection(bags), 2, [4], [3, 1]
    )
    rows = torchrec.EmbeddingCollection(
        [torchrec.EmbeddingConfig(name="rows", feature_names=["item"], **sizes)]
    )
    inputs = [(ids, lengths, torch.randn(len(lengths) // 3, 2)) for ids, lengths, _ in batches()]
    assert check_export(Function(function, dlrm, rows), *inputs)["segops.EmbeddingBags"] == 1
