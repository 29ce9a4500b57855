"""``onnx_segops.tensorflow``, against TensorFlow itself."""

import functools

import numpy as np
import onnx
import pytest

import onnx_segops as segops
from onnx_segops.tensorflow import export, options
from tests.support.rewrites import assert_same, normal, operators, ours
from tests.support.runners import session

pytestmark = pytest.mark.exhaustive

X, TABLE = normal(6, 2, 3), normal(9, 4)
SORTED, UNSORTED, ROWS = (
    np.int32([1, 1, 1, 4, 4, 6]),
    np.int64([3, -1, 0, 3, -2, 6]),
    np.int32([8, 0, 2, 2, 5, 1]),
)
PLACES = np.int64([[0, 0], [0, 2], [2, 1], [3, 0], [3, 1], [3, 2]])
GRID = np.int32([[1, 1, 7], [0, 4, 4]])


@pytest.fixture(scope="module")
def tf():
    pytest.importorskip("tf2onnx")
    return pytest.importorskip("tensorflow")


def signature(tf, arrays):
    return [tf.TensorSpec((None, *x.shape[1:]), x.dtype, f"in{k}") for k, x in enumerate(arrays)]


def check(tf, function, *arrays, opset=18):
    """On the arrays, and on none of their rows."""
    model = export(lambda *inputs: function(*inputs), signature(tf, arrays), opset=opset)
    segops.check_model(model)
    assert ours(model)
    assert not operators(model) & {"ScatterND", "TopK", "Unique"}
    loaded = session(model)
    for given in (arrays, [x[:0] for x in arrays]):
        expected = [x.numpy() for x in tf.nest.flatten(function(*map(tf.constant, given)))]
        assert_same(loaded.run(None, {f"in{k}": x for k, x in enumerate(given)}), expected)
    return model


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_segments(tf, dtype, opset):
    def function(x, ids, unsorted):
        exact = ("sum", "prod", "max", "min")
        return [
            *(getattr(tf.math, f"segment_{name}")(x, ids) for name in (*exact, "mean")),
            *(getattr(tf.math, f"unsorted_segment_{name}")(x, unsorted, 8) for name in exact),
        ]

    check(tf, function, X.astype(dtype), SORTED, UNSORTED, opset=opset)


def test_ids_of_two_axes(tf):
    model = check(tf, lambda x, ids: tf.math.unsorted_segment_max(x, ids, 8), X[:3], UNSORTED.reshape(3, 2))
    assert ours(model) == {"ScatterReduce": 1}


@pytest.mark.parametrize("count", [None, 9])
def test_sparse_segments(tf, count):
    methods = tf.sparse.segment_sum, tf.sparse.segment_mean, tf.sparse.segment_sqrt_n
    for method in methods:
        model = check(tf, functools.partial(method, TABLE, num_segments=count), ROWS, SORTED)
        assert {opset.domain: opset.version for opset in model.opset_import}[segops.DOMAIN] == 1


def test_bincount(tf):
    def function(ids, weights):
        return [
            tf.math.bincount(ids, weights, minlength=5, maxlength=5),
            tf.math.bincount(ids, weights, minlength=5, maxlength=5, axis=-1),
            tf.math.bincount(ids, minlength=9, axis=-1, binary_output=True),
            tf.math.bincount(ids, dtype=tf.int64),
        ]

    check(tf, function, GRID, normal(2, 3))


@pytest.mark.parametrize("depth", [1, 2])
def test_scatter_nd(tf, depth):
    start = normal(4, 3, 2, 3)[(slice(None),) * depth + (0,) * (2 - depth)]

    def function(places, x):
        onto = [getattr(tf, f"tensor_scatter_nd_{name}") for name in ("add", "sub", "max", "min")]
        return [tf.scatter_nd(places, x, start.shape), *(method(start, places, x) for method in onto)]

    check(tf, function, PLACES[[0, 1, 1, 2, 5, 5], :depth], X, opset=13)


def test_scatter_nd_refuses_a_column_out_of_range(tf):
    model = export(lambda places, x: tf.scatter_nd(places, x, [5, 2, 2, 3]), signature(tf, [PLACES, X]))
    with pytest.raises(segops.InvalidInputError, match=r"index\[1\]"):
        session(model).run(None, {"in0": PLACES, "in1": X})


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_sparse_dense_matmul(tf, dtype):
    def function(places, values):
        matrix, dense = tf.SparseTensor(places, values, [4, 3]), TABLE[:3].astype(dtype)
        return [
            tf.sparse.sparse_dense_matmul(matrix, dense),
            tf.sparse.sparse_dense_matmul(matrix, dense, adjoint_a=True, adjoint_b=True),
        ]

    check(tf, function, PLACES, X[:, 0, 0].astype(dtype))


def test_searchsorted(tf):
    def function(sequences, values):
        return [tf.searchsorted(sequences, values), tf.searchsorted(sequences, values, "right", tf.int64)]

    check(tf, function, GRID, np.int32([[1, 8], [4, -1]]))


def test_what_takes_several_operations_is_fused(tf):
    def function(places, ids, x):
        pooled = tf.nn.embedding_lookup_sparse(
            TABLE, tf.SparseTensor(places, ids, [4, 3]), None, combiner="mean"
        )
        rows = places[:, 0]
        powers = tf.exp(x - tf.gather(tf.math.unsorted_segment_max(x, rows, 5), rows))
        shares = powers / tf.gather(tf.math.unsorted_segment_sum(powers, rows, 5), rows)
        return pooled, shares, tf.repeat(x, ids, axis=0), tf.math.unsorted_segment_mean(x, rows, 5)

    model = check(tf, function, PLACES, ROWS, X)
    assert {"GatherScatterReduce", "SegmentIds"} <= set(ours(model))
    assert not operators(model) & {"Exp", "Div", "Tile"}


def test_a_safe_lookup(tf):
    def function(places, ids, weights):
        sparse = [tf.SparseTensor(places, x, [6, 3]) for x in (ids, weights)]
        return [
            tf.nn.safe_embedding_lookup_sparse(TABLE, sparse[0], combiner="mean"),
            tf.nn.safe_embedding_lookup_sparse(TABLE, sparse[0], combiner="sqrtn", default_id=2),
            tf.nn.safe_embedding_lookup_sparse(TABLE, *sparse, combiner="sqrtn"),
        ]

    assert "Compress" not in operators(check(tf, function, PLACES, ROWS - 1, X[:, 0, 0]))


def test_a_recommender_holds_its_tables_and_reads_them_directly(tf):
    """TensorFlow passes a large constant as an argument, and looks up a variable's distinct rows."""
    constant, variables = tf.constant(normal(90, 8)), [tf.Variable(normal(9 + k, 8)) for k in range(2)]

    def function(places, ids):
        sparse = tf.SparseTensor(places, ids, [6, 3])
        ragged = tf.RaggedTensor.from_row_splits(ids, [0, 0, tf.size(ids)], validate=False)
        return [
            tf.nn.safe_embedding_lookup_sparse(variables[0], sparse),
            tf.nn.embedding_lookup_sparse(variables[1], sparse, None),
            tf.reduce_sum(tf.gather(constant, ragged), 1),
        ]

    model = check(tf, function, PLACES, ROWS)
    assert ours(model) == {"GatherScatterReduce": 2, "EmbeddingBag": 1}
    assert [report.reason for report in segops.quantize_tables(model)[1]] == [None] * 3


def test_sparse_and_ragged_arguments_become_their_parts(tf):
    def function(tags, history, dense):
        bags = tf.nn.safe_embedding_lookup_sparse(TABLE, tags), tf.reduce_sum(tf.gather(TABLE, history), 1)
        return {"y": sum(bags) + dense}

    specs = [kind([None, None], tf.int32) for kind in (tf.SparseTensorSpec, tf.RaggedTensorSpec)]
    model = export(function, [*specs, tf.TensorSpec([None, 4], name="Price")])
    feeds = {"tags": PLACES, "tags_1": ROWS, "tags_2": np.int64([4, 3]), "Price": normal(4, 4)}
    feeds |= {"history": ROWS, "history_1": np.int64([0, 2, 2, 5, 6])}
    given = tf.SparseTensor(PLACES, ROWS, [4, 3]), tf.RaggedTensor.from_row_splits(ROWS, feeds["history_1"])
    assert_same(session(model).run(["y"], feeds), [function(*given, feeds["Price"])["y"].numpy()])


def test_a_safe_lookup_of_a_ragged_tensor(tf):
    def function(ids, lengths):
        ragged = tf.RaggedTensor.from_row_lengths(ids, lengths, validate=False)
        return [tf.nn.safe_embedding_lookup_sparse(TABLE, ragged, default_id=k) for k in (None, 2)]

    ids, lengths = ROWS - 1, np.int64([0, 2, 0, 1, 3, 0])
    loaded = session(export(function, signature(tf, [ids, lengths])))
    for given in ((ids, lengths), (ids[:0], lengths * 0)):  # TensorFlow refuses a batch of no rows.
        expected = [x.numpy() for x in function(*map(tf.constant, given))]
        assert_same(loaded.run(None, dict(zip(("in0", "in1"), given, strict=True))), expected)


def test_inside_a_branch(tf):
    def function(x, ids):
        return tf.cond(tf.size(ids) > 0, lambda: tf.math.segment_max(x, ids), lambda: x)

    check(tf, function, X, SORTED)


def test_a_keras_model_is_saved(tf, tmp_path):
    class Pool(tf.keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = tf.keras.layers.Dense(2)

        def call(self, x):
            return tf.math.segment_max(self.dense(x), tf.range(tf.shape(x)[0]) // 2)

    expected = (network := Pool())(TABLE).numpy()
    export(network, signature(tf, [TABLE]), tmp_path / "pool.onnx")
    assert_same(session(onnx.load(tmp_path / "pool.onnx")).run(None, {"in0": TABLE}), [expected], 1e-4)


def test_the_options_serve_tf2onnx_and_leave_it_as_it_was(tf):
    import tf2onnx

    function, specs = tf.function(tf.math.segment_sum), signature(tf, [X, SORTED])
    model, _ = tf2onnx.convert.from_function(function, specs, **options())
    segops.check_model(model)
    assert ours(model) == {"ScatterReduce": 1}
    assert not ours(tf2onnx.convert.from_function(function, specs)[0])


def test_what_cannot_be_converted_is_an_error(tf, tmp_path):
    with pytest.raises(segops.InvalidInputError, match="SegmentSum"):
        export(tf.math.segment_sum, signature(tf, [X.astype(np.int8), SORTED]), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
