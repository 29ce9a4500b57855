"""Runs one trial."""

import functools
from collections import Counter

import onnxruntime as ort

import onnx_segops as segops
from onnx_segops.graph.assumptions import PREFIX
from tests.support.differential.surroundings import trial
from tests.support.rewrites import assert_same, ours
from tests.support.runners import options, session


def stock(model, level=ort.GraphOptimizationLevel.ORT_ENABLE_ALL):
    settings = options()
    settings.graph_optimization_level = level
    return ort.InferenceSession(
        model.SerializeToString(), settings, ["CPUExecutionProvider"], enable_fallback=0
    )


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
        assert_same(stock(model, ort.GraphOptimizationLevel.ORT_DISABLE_ALL).run(None, feed), answer, 1e-4)
    except Exception:
        return True
    return False


def compare(seed):
    """Counts the runs that agree. Raises on any difference, and on an error that the model did not earn."""
    case = trial(seed)
    expected = list(answers(case.model, case.feeds))
    if not expected:
        return Counter({"models that stock onnxruntime refuses": 1})
    optimized = segops.optimize(case.model)
    assert segops.optimize(optimized) == optimized, "a second run changes the model"
    counts = Counter({"models": 1, "rewritten": bool(ours(optimized)), case.idiom: bool(ours(optimized))})
    unequal = set()
    for name, running in (("optimized", session(optimized)), ("lowered", stock(segops.lower(optimized)))):
        for feed, lies, answer in expected:
            try:
                assert_same(running.run(None, feed), answer, 1e-4)
                counts["equal runs"] += 1
            except Exception as error:
                is_silent = isinstance(error, AssertionError)
                if lies and not is_silent and PREFIX in str(error):
                    counts["broken assumptions named"] += 1
                elif lies and not is_silent and ("; the dimension '" in str(error) or id(feed) in unequal):
                    unequal.add(id(feed))  # The lowered model has no operator of ours to name it.
                    counts[f"unequal lengths of one name, refused when {name}"] += 1
                elif lies and not is_silent and "Validate usage of dim_value" in str(error):
                    counts["false names that onnxruntime's memory planner refuses"] += 1
                elif is_ambiguous(case.model, feed, answer):
                    counts["runs on which stock onnxruntime contradicts itself"] += 1
                else:
                    raise AssertionError(
                        f"{name} {'differs in silence' if is_silent else 'fails'}: {error}"
                    ) from None
    return counts
