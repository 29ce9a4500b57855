"""Runs one trial."""

import functools
from collections import Counter

import onnxruntime as ort

import onnx_segops as segops
from onnx_segops.graph.assumptions import PREFIX
from tests.support.differential.surroundings import trial
from tests.support.rewrites import assert_same, ours
from tests.support.runners import options, session

# What a feed that breaks the model's declarations may be told.
REFUSALS = {
    PREFIX: "broken assumptions named",
    "; the dimension '": "unequal lengths of one name",
    "Validate usage of dim_value": "false names that onnxruntime's memory planner refuses",
    "expected at most 1 (the rows of indices)": "offsets past the ids",
}


def stock(model, level=ort.GraphOptimizationLevel.ORT_ENABLE_ALL):
    settings = options()
    settings.graph_optimization_level = level
    return ort.InferenceSession(
        model.SerializeToString(), settings, ["CPUExecutionProvider"], enable_fallback=0
    )


def agree(found, expected):
    try:
        assert_same(found, expected, 1e-4)
    except AssertionError:
        return False
    return True


def excuse(message):
    return next((verdict for text, verdict in REFUSALS.items() if text in message), None)


def answers(model, feeds):
    """What stock onnxruntime gives for the feeds that it accepts."""
    opened = functools.cache(lambda: stock(model))
    for feed, lies in feeds:
        try:
            yield feed, lies, opened().run(None, feed)
        except Exception:
            continue


def is_ambiguous(model, feed, answer):
    """onnxruntime's optimizer believes onnx's inference, so it can contradict onnxruntime's own kernels."""
    try:
        return not agree(stock(model, ort.GraphOptimizationLevel.ORT_DISABLE_ALL).run(None, feed), answer)
    except Exception:
        return True


def compare(seed):
    """Counts the runs that agree. Raises on any difference, and on an error that the model did not earn."""
    case = trial(seed)
    expected = list(answers(case.model, case.feeds))
    if not expected:
        return Counter({"models that stock onnxruntime refuses": 1})
    optimized = segops.optimize(case.model)
    assert segops.optimize(optimized) == optimized, "a second run changes the model"
    counts = Counter({"models": 1, "rewritten": bool(ours(optimized)), case.idiom: bool(ours(optimized))})
    refused = {}
    for name, running in (("optimized", session(optimized)), ("lowered", stock(segops.lower(optimized)))):
        for feed, lies, answer in expected:
            try:
                found = running.run(None, feed)
            except Exception as error:
                # The lowered model has no operator of ours to say why.
                verdict = lies and (refused.get(id(feed)) or excuse(str(error)))
                refused[id(feed)], problem = verdict, f"fails: {error}"
            else:
                verdict = "equal runs" if agree(found, answer) else None
                # Without iterations, onnxruntime's Loop gives its body's declared width, even a false one.
                if (
                    not verdict
                    and lies
                    and len(feed["offsets"]) == 1
                    and found[0].size == answer[0].size == 0
                ):
                    verdict = case.idiom == "bag_loop" and "loops of no bags whose declared width is false"
                problem = f"differs in silence: {found} for {answer}"
            if not verdict and is_ambiguous(case.model, feed, answer):
                verdict = "runs on which stock onnxruntime contradicts itself"
            assert verdict, f"{name} {problem}"
            counts[verdict] += 1
    return counts
