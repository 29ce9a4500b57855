"""Gives mutated models to every command: ``python -m tests.support.mutation_trials FIRST COUNT``.

With a last argument ``converters``, the originals are the exports of tf2onnx and paddle2onnx.

A command must refuse the model with one of our errors, or succeed. Where onnxruntime runs the mutant, what
the commands wrote must give the same results. Each trial has processes of its own, with limits on memory
and time. It needs Linux, and ``tests`` on the path.
"""

import contextlib
import faulthandler
import functools
import gc
import io
import multiprocessing
import random
import resource
import signal
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

import onnx_segops as segops
from onnx_segops.benchmarks.pass_scaling_models import FAMILIES
from onnx_segops.cli import cli
from onnx_segops.passes.analysis.validation import validated
from tests.support import converters
from tests.support.exports import EXPORTS, load, recorded
from tests.support.mutations import mutant
from tests.support.random_cases import MAKERS, random_case
from tests.support.rewrites import assert_same, normal, ours
from tests.support.runners import session

_FEEDS = {
    "h0": normal(5, 4),
    "source": np.array([0, 4, -2, 1, 1]),
    "index": np.array([3, 0, -1, 3, 0]),
    "x": normal(5, 4) + 1,
    "offsets": np.array([0, 2, 2, 3, 5, 5]),
    "flag": np.array(True),
}


def _original(rng):
    choice = rng.random()
    if choice < 0.55:
        name = rng.choice([name for name in EXPORTS if not name.startswith("dlrm")])
        return name, load(name), recorded(name)[0]
    if choice < 0.85:
        name = rng.choice(list(FAMILIES))
        return name, FAMILIES[name].with_blocks(2), _FEEDS
    case = random_case(rng.choice(MAKERS), rng.randrange(100))
    return case.op, case.model("symbolic"), case.feeds


def _converted(rng):
    name = rng.choice([*converters.ENTRIES, *converters.VARIANTS])
    inputs = converters.recorded(name)
    return name, converters.load(name), inputs["ordinary"][0]


def _isolated(seconds, function, *arguments):
    """What the function returns, or a text that says how it failed."""

    def child():
        used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + (1 << 30),) * 2)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            sender.send(function(*arguments))
        except Exception:
            sender.send(traceback.format_exc(-4))

    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    sender.close()
    try:
        result = receiver.recv()
    except EOFError:
        result = None
    process.join()
    return f"ended by signal {-process.exitcode}" if process.exitcode else result


def _results(path, feeds):
    loaded = session(path)
    return loaded.run(None, {arg.name: feeds[arg.name] for arg in loaded.get_inputs()})


def _refusal(*arguments, refusals=segops.InvalidInputError):
    """The command's error, or "" if it succeeds."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            cli.main(arguments, standalone_mode=False)
    except refusals as error:
        assert str(error)
        return str(error)
    return ""


def _compare(model, feeds, expected):
    try:
        found = _results(model, feeds)
    except segops.InvalidInputError as error:  # Decreasing offsets and the like, which the original let pass.
        return "the result refuses the input", str(error)
    if any(np.asarray(array).dtype.kind == "f" and np.isnan(array).any() for array in expected):
        return "not compared, for NaN", ""
    assert_same(found, expected, 2e-2 if any(np.asarray(a).itemsize == 2 for a in expected) else 1e-3)
    return "same results", ""


def _trial(feeds, expected):
    """The outcome, and any message. ``expected`` is a text if onnxruntime cannot run the mutant."""
    faulthandler.enable()
    runs = not isinstance(expected, str) and len(expected) > 0
    _refusal("check", "in.onnx")
    with contextlib.suppress(segops.InvalidInputError):
        segops.tap("in.onnx", list(feeds)[:1])
    if not str(expected).startswith("ended"):
        _refusal("run", "in.onnx", "feeds.npz", refusals=Exception)  # onnxruntime has errors of its own.
    refusals = _refusal("optimize", "in.onnx", "fast.onnx"), _refusal("lower", "in.onnx", "plain.onnx")
    if any(refusals):
        return ("refused, though onnxruntime runs it", max(refusals)) if runs else ("refused", "")
    with validated("fast.onnx") as fast, validated("plain.onnx"):
        portable = _refusal("optimize", "fast.onnx", "both.onnx", "--portable")
    if not runs:
        return "written, and onnxruntime cannot run the mutant", ""
    outcome, message = _compare("fast.onnx", feeds, expected)
    if not message:
        _compare("plain.onnx", feeds, expected)
    if not message and not portable:
        _compare(segops.lower(onnx.load("both.onnx")), feeds, expected)
    is_rewritten = ours(fast) != ours(onnx.load("in.onnx", load_external_data=False))
    return outcome + " after rewriting" * is_rewritten, message or portable


def main(first, count, original=_original):
    ort.set_default_logger_severity(4)
    segops.lower(segops.optimize(FAMILIES["merges"].with_blocks(1)))  # Imports, before the forks.
    gc.freeze()
    outcomes = Counter()
    for seed in range(first, first + count):
        rng = random.Random(seed)
        name, model, feeds = original(rng)
        data, changes = mutant(rng, model)
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            Path("in.onnx").write_bytes(data)
            Path("weights").write_bytes(bytes(64))
            np.savez("feeds.npz", **feeds)
            expected = _isolated(1, functools.partial(_results, "in.onnx", feeds))
            outcome = _isolated(30, _trial, feeds, expected)
        outcome, message = ("FAILED", outcome) if isinstance(outcome, str) else outcome
        if message:
            print(f"seed {seed} ({name}: {changes}): {outcome}: {message}", flush=True)
        outcomes[outcome] += 1
    print("\n".join(f"{number:6} {outcome}" for outcome, number in outcomes.most_common()))
    return 1 if outcomes["FAILED"] else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:3]), _converted if sys.argv[3:] == ["converters"] else _original))
