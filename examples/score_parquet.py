"""Scores a ragged Parquet data set on Ray Data, with the model of examples/export_ranker.py.

Usage: python examples/score_parquet.py ranker.onnx clicks/ scores/ --workers 2

The input has a column ``ids``, a list of integers per row. The output has the input's columns and ``score``.
"""

import argparse
import contextlib
import os
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pyarrow as pa

import onnx_segops as segops


class Scorer:
    """Ray pickles the session once, and each worker keeps its copy for all of its batches."""

    def __init__(self, session: segops.InferenceSession) -> None:
        self.session = session

    def __call__(self, batch: pa.Table) -> pa.Table:
        # A list column is values and offsets already. A null list has no values, like an empty one.
        bags = batch["ids"].combine_chunks()
        # A slice keeps its parent's values. Its offsets may start above 0, which encoding="offsets" allows.
        offsets = bags.offsets.to_numpy().astype(np.int64, copy=False)
        ids = bags.values[: offsets[-1]].cast(pa.int64()).to_numpy()
        (scores,) = self.session.run(None, {"ids": ids, "offsets": offsets})
        return batch.append_column("score", pa.array(scores[:, 0]))


def score(model: Path, source: Path, target: Path, workers: int, batch_size: int) -> None:
    import ray.data

    options = ort.SessionOptions()
    options.intra_op_num_threads = 1  # Ray gives each worker one core.
    ray.data.read_parquet(str(source.absolute())).map_batches(
        Scorer,
        fn_constructor_args=(segops.InferenceSession(model, options),),
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=1,
        batch_size=batch_size,
        batch_format="pyarrow",
    ).write_parquet(str(target.absolute()), mode=ray.data.SaveMode.ERROR)


@contextlib.contextmanager
def local_ray(cpus: int) -> Iterator[None]:
    """A Ray on the loopback interface that contacts no other host. On a cluster, call ``score`` alone."""
    with tempfile.TemporaryDirectory() as home:
        # Without this file in its home, Ray probes the clouds' metadata services, even with statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(
            PYTHONUSERBASE=site.getuserbase(),
            HOME=home,
            RAY_USAGE_STATS_ENABLED="0",
            ORT_DISABLE_TELEMETRY="1",  # For the workers; this process has loaded onnxruntime already.
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # On any system: use loopback, look for no other address.
        )
        import ray  # It reads the environment when it is imported.

        # Looking for TPUs would ask a metadata service too.
        ray.init("local", num_cpus=cpus, num_gpus=0, resources={"TPU": 0}, include_dashboard=False)
        try:
            yield
        finally:
            ray.shutdown()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("source", type=Path, help="a Parquet file, or a folder of them")
    parser.add_argument("target", type=Path, help="a new folder for the result")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=4096)
    arguments = parser.parse_args()
    with local_ray(cpus=arguments.workers + 1):  # One more reads and writes.
        score(**vars(arguments))


if __name__ == "__main__":
    main()
