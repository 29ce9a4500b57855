"""torch's own operators, exported and compared with eager at sizes other than the traced ones."""

import itertools

import pytest
import torch
import torch.nn.functional as F

import onnx_segops as segops
import onnx_segops.torch as st
from tests.support.rewrites import without_programs
from tests.torch.exporting import Function, assert_matches, check_export, count_ops

pytestmark = pytest.mark.slow

T = torch.tensor
SCATTERS = list(itertools.product(["sum", "prod", "mean", "amax", "amin"], [True, False]))
LENGTHS = [[2, 1, 3], [0, 4, 0, 1, 0], [1], [0, 0]]


def check_unfused(function, *batches):
    """The counts are those before programs take the scatters' place. The results hold with them too."""
    with without_programs():
        model = st.export(Function(function), batches[0], verbose=False).model_proto
    for version in model, segops.optimize(model):
        assert_matches(version, Function(function), *batches)
    return count_ops(model)


def offsets_of(lengths, dtype=torch.int64):
    return T([0, *itertools.accumulate(lengths)], dtype=dtype)


def numbers(*shape, dtype=torch.float32):
    if dtype.is_floating_point:
        return torch.randn(shape).to(dtype)
    return torch.randint(-3 * dtype.is_signed, 4 if dtype != torch.bool else 2, shape).to(dtype)


def scatter_batches(dtype=torch.float32):
    """(base, index, src), with repeated indices, untouched rows, and no rows at all."""
    sizes = [(4, 6), (9, 7), (1, 1), (3, 0)]
    return [
        (numbers(n, 3, dtype=dtype), torch.randint(n, (t,)), numbers(t, 3, dtype=dtype)) for n, t in sizes
    ]


def with_non_finite(batches):
    base, _, src = batches[1]
    base[5, 0], src[:3, 0], src[:, 1], src[1, 2] = torch.nan, torch.inf, -torch.inf, torch.nan
    return [*batches, (base, T([0, 0, 0, 5, 5, 2, 2]), src)]


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32])
def test_embedding_bag(dtype):
    table = numbers(3, 4)

    def bags(ids, offsets, weights):
        results = [F.embedding_bag(ids, table, offsets[:-1], mode="sum", per_sample_weights=weights)]
        for mode in ("sum", "mean", "max"):
            results += [
                F.embedding_bag(ids, table, offsets[:-1], mode=mode),
                F.embedding_bag(ids, table, offsets, mode=mode, include_last_offset=True, padding_idx=0),
                F.embedding_bag(ids, table, offsets[:-1], mode=mode, padding_idx=-1),
            ]
        return results

    batches = [
        (torch.randint(3, (sum(n),), dtype=dtype), offsets_of(n, dtype), numbers(sum(n))) for n in LENGTHS
    ]
    ops = check_export(bags, *batches)
    assert (ops["segops.EmbeddingBags"], ops["segops.EmbeddingBag"], ops["Loop"]) == (1, 0, 0)


def test_embedding_bag_modules_on_rectangular_input():
    layers = torch.nn.EmbeddingBag(9, 4, mode="sum"), torch.nn.EmbeddingBag(9, 4, mode="max", padding_idx=2)
    module = Function(lambda weighted, padded, ids, w: (weighted(ids, None, w), padded(ids)), *layers)
    batches = [(torch.randint(9, shape), numbers(*shape)) for shape in [(3, 2), (5, 7), (1, 1)]]
    ops = check_export(module, *batches)
    assert (ops["segops.EmbeddingBags"], ops["segops.EmbeddingBag"], ops["Loop"]) == (1, 0, 0)


def test_embedding_bag_scratch_results_are_refused():
    module = Function(lambda table, ids, offsets: torch.embedding_bag(table, ids, offsets)[2] + 1)
    with pytest.raises(segops.InvalidModelError, match="only the first"):
        st.export(module, (numbers(3, 2), T([0, 1, 2]), T([0, 2])), verbose=False)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_segment_reduce(dtype):
    def reductions(data, lengths, offsets):
        return [
            torch.segment_reduce(data, reduce, initial=initial, **segments)
            for reduce in ("sum", "mean", "max", "min", "prod")
            for initial, segments in [
                (None, {"lengths": lengths}),
                (0, {"offsets": offsets}),
                (0.5, {"lengths": lengths, "unsafe": True}),
            ]
        ]

    batches = [(numbers(sum(n), 2, dtype=dtype), T(n, dtype=torch.int32), offsets_of(n)) for n in LENGTHS]
    assert check_export(reductions, *batches)["segops.SegmentReduce"] >= 15


def test_segment_reduce_with_segments_per_row():
    def reductions(data, lengths, offsets):
        return (
            torch.segment_reduce(data, "max", lengths=lengths, axis=1),
            torch.segment_reduce(data, "mean", offsets=offsets, axis=1, initial=2),
            torch.segment_reduce(data, "sum", lengths=lengths // 2, axis=1, unsafe=True),
        )

    check_export(
        reductions,
        (numbers(2, 5, 3), T([[2, 3], [5, 0]]), T([[0, 2, 5], [1, 1, 4]])),
        (numbers(3, 2, 3), T([[0, 1, 1], [2, 0, 0], [0, 0, 2]]), T([[0, 2], [1, 1], [0, 1]])),
    )


DTYPES = [torch.float32, torch.float16, torch.int32, torch.uint8]


@pytest.mark.parametrize("dtype", DTYPES)
def test_scatter_reduce_on_rows(dtype):
    def scatters(base, index, src):
        rows = index[:, None].expand_as(src)
        return [base.scatter_reduce(0, rows, src, how, include_self=own) for how, own in SCATTERS]

    batches = scatter_batches(dtype)
    ops = check_unfused(scatters, *(with_non_finite(batches) if dtype.is_floating_point else batches))
    assert ops["segops.ScatterReduce"] >= len(SCATTERS) and not ops["ScatterElements"]


@pytest.mark.parametrize("dtype", DTYPES)
def test_scatter_reduce_on_elements(dtype):
    def scatters(base, index, src):
        return [base.scatter_reduce(0, index, src, how, include_self=own) for how, own in SCATTERS]

    batches = scatter_batches(dtype)
    batches = with_non_finite(batches) if dtype.is_floating_point else batches
    batches = [(base, (index[:, None] + T([0, 1, 1])) % len(base), src) for base, index, src in batches]
    shapes = (({0: "segments"}, {0: "rows"}, {0: "rows"}),)
    assert check_export(scatters, *batches, dynamic_shapes=shapes)["ScatterElements"]


def test_every_way_to_spread_an_index_is_seen_as_rows():
    def scatters(base, index, src):
        stacked, along = torch.stack([src, -src]), index.view(1, -1, 1).expand(2, -1, 3)
        return [
            base[:, 0].scatter_add(0, index, src[:, 0]),
            base.clone().scatter_add_(0, index.view(-1, 1).repeat(1, 3), src),
            base.scatter_add(0, index.unsqueeze(1).expand(-1, 3).contiguous(), src + 1),
            base.scatter_add(0, index.int()[:, None].expand(-1, 3).long(), src + 2),
            base.scatter_add(0, index[:, None].expand(-1, 2), torch.cat([src, src])),
            base.t().scatter_add(-1, index.expand(3, -1), src.t()),
            base.t().scatter_add(-1, index.repeat(3, 1), src.t() + 1),
            torch.stack([base, base]).scatter_reduce(1, along, stacked, "mean"),
            base.scatter(0, index[:, None].expand(-1, 3), 2.0, reduce="multiply"),
        ]

    ops = check_unfused(scatters, *scatter_batches())
    assert (ops["segops.ScatterReduce"], ops["ScatterElements"]) == (9, 0)


def test_an_index_that_only_looks_like_rows():
    def scatters(base, index, src):
        return [
            base.scatter_add(0, index[:3].expand(src.shape[0], 3), src),
            base.scatter_add(0, index[:3, None].repeat(2, 3), src),
            base.scatter_add(0, index[:1].expand_as(src), src),
            base[0, 0].scatter_reduce(0, index[0] * 0, src[0, 0], "mean"),
        ]

    check_export(scatters, *scatter_batches()[:2])


def test_index_add_and_index_reduce():
    def adds(base, index, src):
        return [
            base.index_add(0, index, src),
            base.t().index_add(-1, index.int(), src.t(), alpha=-0.5),
            base.index_add(0, index, src, alpha=src.shape[0]),
            base.long().index_add(0, index, (src * 9).long(), alpha=3),
            (base > 0).index_add(0, index, src > 0),
            base.index_reduce(0, index, src, "mean", include_self=False),
            base.index_reduce(0, index, src, "amax"),
        ]

    ops = check_unfused(adds, *scatter_batches())
    assert (ops["segops.ScatterReduce"], ops["ScatterND"]) == (7, 0)


def test_repeated_indices_on_threads():
    def count(index):
        ones, base = torch.ones(index.shape[0], 64), torch.zeros(3, 64)
        return base.index_add(0, index, ones), base.index_put((index,), ones, accumulate=True)

    check_export(count, (T([0, 2]),), (torch.randint(3, (100_000,)),))


def test_index_put():
    def puts(base, index, src):
        def put(into, indices, values):
            return torch.ops.aten.index_put(into, indices, values, True)

        cube, column = base[:, :, None] * T([1.0, 2.0]), index % 3
        overwritten = base.clone()
        overwritten[index] = 7.0
        return [
            overwritten,
            put(base, [index], src),
            put(base, [-1 - index], T(1.5)),
            put(base, [index], src[:, :1]),
            put(base, [torch.stack([index, index])], src),
            put(base, [index, column - 3], src[:, 0]),
            put(base, [index[:, None], T([0, 0, 2])], src),
            put(base, [T(0)], base[0] * 2),
            put(base.t(), [None, index], -src.t()),
            put(cube, [index, None, index % 2], src),
            put(cube, [None, column, index % 2], src[:, 1]),
            put(base, [base[:, 0] > 0], T([1.0, 2.0, 3.0])),
            put(cube, [base > 0], T([1.0, 2.0])),
            put(base.to(torch.int16), [index], T(2, dtype=torch.int16)),
        ]

    assert check_unfused(puts, *scatter_batches())["segops.ScatterReduce"] == 13


def test_repeat_interleave():
    def repeats(x, lengths):
        return [
            torch.repeat_interleave(lengths),
            torch.repeat_interleave(lengths.int()),
            x.repeat_interleave(lengths, 0),
            x.permute(1, 2, 0).repeat_interleave(lengths, -1),
            x[:, 0, 0].repeat_interleave(lengths),
            x.repeat_interleave(T([2]), 0),
            x.repeat_interleave(2),
            x.repeat_interleave(0, 1),
            x.repeat_interleave(x.shape[0], -2),
        ]

    ops = check_export(repeats, *((numbers(len(n), 2, 3), T(n)) for n in LENGTHS))
    assert ops["segops.SegmentIds"] and not ops["CumSum"]


def test_repeat_interleave_with_its_output_size():
    def spread(x, lengths, rows):
        return rows - x.repeat_interleave(lengths, 0, output_size=rows.shape[0])

    check_export(spread, *((numbers(len(n), 2), T(n), numbers(sum(n), 2)) for n in LENGTHS))


def test_bincount():
    def counts(base, index, src):
        return index.bincount(), index.bincount(minlength=base.shape[0]), index.bincount(src[:, 0], 3)

    check_export(counts, *scatter_batches()[:3])


def test_the_table_serves_torch_onnx_export():
    def function(data, lengths):
        return torch.segment_reduce(data, "mean", lengths=lengths), st.pack_segments(lengths, data)

    module, batches = Function(function), [(numbers(sum(n), 2), T(n)) for n in LENGTHS]
    model = torch.onnx.export(
        module,
        batches[0],
        custom_translation_table=st.translation_table(),
        dynamic_shapes=(({0: "rows"}, {0: "segments"}),),
        verbose=False,
    ).model_proto
    assert count_ops(model) == {"segops.SegmentReduce": 1, "segops.PackSegments": 1}
    assert_matches(model, module, *batches)
