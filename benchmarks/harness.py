"""Checks a workload's result, and then times it against its peers."""

import functools
import importlib.util
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort

from onnx_segops import models
from onnx_segops.benchmarks.timing import median_times, time_once
from onnx_segops.runtime.backends.interface import CPU_PROVIDER
from onnx_segops.runtime.session import InferenceSession

Call = Callable[[], Any]


@dataclass(frozen=True)
class Bench:
    """The settings that the product and its peers share."""

    threads: int = 2
    seconds: float = 1.0

    def options(self, threads: int | None = None) -> ort.SessionOptions:
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads or self.threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        return options

    def ours(self, model: onnx.ModelProto, feeds: Mapping[str, Any], backend: str = "cpu") -> Call:
        return functools.partial(InferenceSession(model, self.options(), backend=backend).run, None, feeds)

    def stock(self, model: onnx.ModelProto, feeds: Mapping[str, Any], threads: int | None = None) -> Call:
        session = ort.InferenceSession(model.SerializeToString(), self.options(threads), [CPU_PROVIDER])
        return functools.partial(session.run, None, feeds)

    @property
    def has_stock_peers(self) -> bool:
        return True

    def tensor(self, array: np.ndarray) -> Any:
        return self.torch.from_numpy(array)

    def finished(self, call: Call) -> Call:
        """A call of torch, made to return only when its work is done."""
        return call

    def compare(self, what: str, found: Any, expected: Any, tolerance: float) -> None:
        """Each is a result, or a sequence that ends in one."""
        compare(what, np.asarray(last_of(found)), np.asarray(last_of(expected)), tolerance)

    @functools.cached_property
    def torch(self) -> Any:
        """The module, or None. It reads these variables when it is first imported."""
        if importlib.util.find_spec("torch") is None:
            return None
        os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Or page faults make it up to 5 times slower.
        import torch

        torch.set_num_threads(self.threads)
        return torch

    @functools.cached_property
    def bandwidth(self) -> float:
        """Bytes read plus written per second: the best of reading, filling and copying 256 MB."""
        block = np.ones((1 << 20, 64), np.float32)
        fill = models.pack_segments(max_length=len(block), presence_mask=False)
        calls = {
            "read": self.ours(models.segment_reduce(), {"data": block, "segments": np.array([len(block)])}),
            "fill": self.ours(fill, {"segments": np.array([0]), "data": block[:0]}),
            "copy": self.ours(models.fetch(), {"X": block}),
        }
        if self.torch:
            calls["torch read"] = self.torch.from_numpy(block).sum
        times = median_times(calls, self.seconds)
        return max(block.nbytes * (2 if name == "copy" else 1) / seconds for name, seconds in times.items())


@dataclass(frozen=True)
class Contest:
    """``moved`` counts the bytes that must be read and written.

    Our last output is compared with each peer's, or with ``expected`` if the peers compute something else.
    """

    ours: Call
    peers: Mapping[str, Call]
    moved: int | None
    tolerance: float = 1e-4
    expected: Any = None


@dataclass(frozen=True)
class Workload:
    """``target`` is how many times faster than the fastest peer it should be."""

    name: str
    target: float
    prepare: Callable[[Bench], Contest]


@dataclass(frozen=True)
class Result:
    name: str
    target: float
    seconds: float
    peer: str
    peer_seconds: float
    floor_seconds: float | None

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.seconds


def measure(workload: Workload, bench: Bench) -> Result:
    return measure_contest(workload.name, workload.target, workload.prepare(bench), bench)


def measure_contest(title: str, target: float, contest: Contest, bench: Bench) -> Result:
    found = contest.ours()
    for name, peer in contest.peers.items():
        expected = peer() if contest.expected is None else contest.expected
        bench.compare(f"{title}: {name}", found, expected, contest.tolerance)
    del found, expected
    trials = {name: time_once(peer) for name, peer in contest.peers.items()}
    contenders = {name: contest.peers[name] for name in trials if trials[name] < 2 * min(trials.values())}
    times = median_times({"ours": contest.ours, **contenders}, bench.seconds)
    peer_name = min(contenders, key=times.__getitem__)
    floor = None if contest.moved is None else contest.moved / bench.bandwidth
    return Result(title, target, times["ours"], peer_name, times[peer_name], floor)


def last_of(result: Any) -> Any:
    return result[-1] if isinstance(result, Sequence) else result


def compare(what: str, found: np.ndarray, expected: np.ndarray, tolerance: float) -> None:
    if found.shape != expected.shape:
        raise RuntimeError(f"{what} gives shape {expected.shape}, and we give {found.shape}")
    step = max(1, len(found) // 16)
    error = scale = np.float32(0)
    for start in range(0, len(found), step):
        ours, theirs = (
            array[start : start + step].astype(np.float32, copy=False) for array in (found, expected)
        )
        error, scale = np.maximum(error, np.abs(ours - theirs).max()), np.maximum(scale, np.abs(theirs).max())
    if not error <= tolerance * scale:
        raise RuntimeError(f"{what} differs from our result by {error:g}, in values up to {scale:g}")
