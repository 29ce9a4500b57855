"""Calls of torch_scatter, and their inputs. Run as a script beside that library, it records the results."""

import sys

import numpy as np
import torch


def inputs(rows, count):
    """Halves of small integers, so that extremes tie. The last segment is empty."""
    rng = np.random.default_rng(rows)
    x = np.float32(rng.integers(-6, 7, (2, rows, 3)) / 2)
    index = rng.integers(max(count - 1, 1), size=(2, rows, 3))
    ascending = np.sort(index[..., 0])
    ascending[:, :1] = 0  # With `out`, segment_coo starts its first segment from row 0.
    offsets = np.sort(rng.integers(rows + 1, size=(2, count + 1)))
    base = np.float32(rng.integers(-4, 5, (2, count, 3)) / 2)
    return tuple(map(torch.from_numpy, (x, index, ascending, offsets, base)))


BATCHES = [inputs(7, 4), inputs(20, 6), inputs(1, 1), inputs(0, 3)]


def operators(ts, x, index, ascending, offsets, base):
    """The functions that are operators in C++, and the two that are plain scatters."""
    n, vector, rows, whole = base.shape[1], index[0, :, 0], x[0], (x * 2).int()
    masked = rows.masked_fill(rows < 1, -torch.inf)
    cover = torch.cat([offsets.new_zeros(2, 1), offsets[:, 1:-1], offsets.new_full((2, 1), x.shape[1])], 1)
    return {
        "sum": ts.scatter_sum(rows, vector, 0),
        "sum of a matrix into out": ts.scatter_sum(x, index[..., 0], -2, base.clone()),
        "mean": ts.scatter_mean(x, vector, 1, None, n),
        "mean of integers": ts.scatter_mean(whole, index, 1),
        "mean into out": ts.scatter_mean(rows, vector, 0, base[0].clone()),
        "product": ts.scatter_mul(rows.t(), vector, -1, None, n),
        "max of masked rows": ts.scatter_max(masked, vector, 0, None, None),
        "max by element": ts.scatter_max(x, index, 1, None, n),
        "min into out": ts.scatter_min(x, vector[None], 1, base.clone(), None),
        "min of bytes": ts.scatter_min(whole.to(torch.int8), vector, 1, None, n),
        "coo sum": ts.segment_sum_coo(rows, ascending[0], None, None),
        "coo mean of integers": ts.segment_mean_coo(whole, ascending, None, n),
        "coo max": ts.segment_max_coo(x, ascending[:1], None, n),
        "csr mean": ts.segment_mean_csr(rows, offsets[0], None),
        "csr sum of a batch": ts.segment_sum_csr(x, offsets, None),
        "csr max": ts.segment_max_csr(masked, offsets[0], None)[0],
        "csr min": ts.segment_min_csr(x, offsets[:1], None),
        "csr max of a batch": ts.segment_max_csr(x, offsets, None),
        "coo gather": ts.gather_coo(base, ascending, None),
        "csr gather": ts.gather_csr(base[0], cover[0], None),
        "csr gather of a batch": ts.gather_csr(base, cover, None),
        "csr gather into out": ts.gather_csr(base, offsets, x.clone()),
        "softmax": ts.scatter_softmax(x, vector, 1),
    }


def composites(ts, x, index, ascending, offsets, base):
    """The functions that the library writes in Python."""
    n, vector, rows = base.shape[1], index[0, :, 0], x[0]
    return {
        **{
            f"scatter {how}": ts.scatter(rows, vector, dim=0, dim_size=n, reduce=how)
            for how in ("add", "mul", "mean", "max")
        },
        "segment_coo": ts.segment_coo(rows, ascending[0], reduce="min"),
        "segment_csr": ts.segment_csr(rows, offsets[0], reduce="add"),
        "softmax by element": ts.scatter_softmax(x, index, dim=1),
        "log_softmax": ts.scatter_log_softmax(rows, vector, dim=0),
        "logsumexp": ts.scatter_logsumexp(x, vector, dim=1, dim_size=n),
        "std": ts.scatter_std(rows, vector, dim=0, unbiased=False),
    }


def named(results):
    """One tensor per name."""
    pairs = {name: result if isinstance(result, tuple) else (result,) for name, result in results.items()}
    return {name + ", arg" * k: part for name, parts in pairs.items() for k, part in enumerate(parts)}


if __name__ == "__main__":
    import torch_scatter

    # The library divides by zero on an empty index, where the result has no rows.
    gather = torch_scatter.gather_coo
    torch_scatter.gather_coo = lambda src, index, out: (
        gather(src, index, out) if index.numel() else src[:, :0]
    )
    recorded = {
        f"{k}: {name}": result.numpy()
        for k, batch in enumerate(BATCHES)
        for calls in (operators, composites)
        for name, result in named(calls(torch_scatter, *batch)).items()
    }
    np.savez_compressed(sys.argv[1], **recorded)
