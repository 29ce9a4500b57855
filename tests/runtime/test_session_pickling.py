"""Sessions in other processes."""

import copy
import multiprocessing
import os
import pickle
import shutil

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import onnx_segops as segops
from onnx_segops.models.examples import EXAMPLES
from onnx_segops.runtime import pickling
from onnx_segops.runtime.options import EXTERNAL_DATA_ENTRY
from tests.support.runners import BACKENDS, options, session

EXAMPLE = EXAMPLES["sparse_embedding_update"]  # It has weights, Fetch nodes and a SplitByRef.
FEEDS = EXAMPLE.make_feeds(np.random.default_rng(0))


def answers(running):
    return running.backend, running.run(None, FEEDS), running.fetch(FEEDS)


@pytest.fixture
def path(tmp_path):
    """A model with external data."""
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "model.onnx"
    onnx.save(EXAMPLE.build(), path, save_as_external_data=True, location="weights")
    return path


@pytest.mark.parametrize("method", ["spawn", "fork"])
@pytest.mark.slow
def test_workers_give_the_same_answers(method):
    sessions = [session(EXAMPLE.build(), backend, threads=2) for backend in BACKENDS]
    expected = [answers(running) for running in sessions]
    with multiprocessing.get_context(method).Pool(2) as pool:
        np.testing.assert_equal(pool.map_async(answers, sessions).get(120), expected)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_forked_child_can_run_the_session_that_it_inherits(backend):
    running, context = session(EXAMPLE.build(), backend, threads=2), multiprocessing.get_context("fork")
    expected = answers(running)
    child = context.Process(target=lambda: np.testing.assert_equal(answers(running), expected), daemon=True)
    child.start()
    child.join(120)
    assert child.exitcode == 0


def test_settings_travel_as_they_were_when_the_session_opened(tmp_path):
    settings = options(threads=3, max_output_bytes=1000, instruction_set="baseline")
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath = str(tmp_path / "optimized.onnx")
    original = segops.InferenceSession(EXAMPLE.build(), settings, ["CPUExecutionProvider"])
    settings.intra_op_num_threads = 5
    twin = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(original))))
    found = twin.get_session_options()
    assert (found.intra_op_num_threads, found.optimized_model_filepath) == (3, "")
    assert found.graph_optimization_level == ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    assert found.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    assert found.get_session_config_entry("segops.instruction_set") == "baseline"
    with pytest.raises(segops.InvalidInputError, match="max_output_bytes"):
        twin.run(None, FEEDS)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("from_bytes", [False, True])
def test_the_copy_needs_no_file(path, backend, from_bytes):
    settings = options()
    if from_bytes:
        settings.add_session_config_entry(EXTERNAL_DATA_ENTRY, str(path.parent))
    original = segops.InferenceSession(path.read_bytes() if from_bytes else path, settings, backend=backend)
    expected, pickled = answers(original), pickle.dumps(original)
    shutil.rmtree(path.parent)
    np.testing.assert_equal(answers(pickle.loads(pickled)), expected)


def test_large_weights_stay_on_disk(path, monkeypatch):
    monkeypatch.setattr(pickling, "_LARGEST_CARRIED", 10_000)
    original = session(path)
    pickled = pickle.dumps(original)
    assert len(pickled) < 10_000
    np.testing.assert_equal(answers(copy.deepcopy(pickle.loads(pickled))), answers(original))
    os.remove(path.parent / "weights")
    with pytest.raises(FileNotFoundError, match="needs the model's weights"):
        pickle.loads(pickled)


def test_a_replaced_file_is_not_passed_off_as_the_model(path):
    original = session(path)
    onnx.save(segops.models.sparse_embedding_update(seed=1), path)
    with pytest.raises(pickle.PicklingError, match="changed or removed"):
        pickle.dumps(original)


def test_a_model_in_ort_format(tmp_path):
    settings, feeds = options(), EXAMPLES["gcn"].make_feeds(np.random.default_rng(0))
    settings.optimized_model_filepath = str(tmp_path / "model.ort")
    expected = segops.InferenceSession(EXAMPLES["gcn"].build(), settings).run(None, feeds)
    np.testing.assert_equal(copy.deepcopy(session(tmp_path / "model.ort")).run(None, feeds), expected)
