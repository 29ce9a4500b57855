"""Files as users bring them, for every command that reads a model."""

import itertools
import os
import resource
import signal
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.support.commands import command, files, python, refusal
from tests.support.rewrites import parse
from tests.support.runners import session

FEEDS = {"index": np.array([1, 1]), "x": np.ones((2, 4), np.float32)}
READERS = [["check"], ["run", "feeds.npz"], ["optimize", "out.onnx"], ["lower", "out.onnx"]]
WRITERS = [["optimize", "in.onnx"], ["lower", "in.onnx"], ["run", "in.onnx", "feeds.npz", "-o"]]


def save(path, start=0, rows=300, location="weights"):
    """A model that adds rows to a table of ``start``, which is external data."""
    body = 'rows = Unsqueeze(index, last) y = ScatterND<reduction = "add">(table, rows, x)'
    model = parse("(int64[E] index, float[E, 4] x) => (float[N, 4] y)", body)
    model.graph.initializer.append(numpy_helper.from_array(np.full((rows, 4), start, np.float32), "table"))
    onnx.save(model, path, save_as_external_data=True, location=location)


def start_of(path):
    """The number that the model's table is filled with."""
    (sums,) = session(str(path)).run(None, FEEDS)
    assert (sums[2:] == sums[0]).all() and (sums[1] == sums[0] + 2).all()
    return sums[0, 0]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("in.onnx", 7)
    np.savez("feeds.npz", **FEEDS)


def test_spaces_and_accents():
    home = Path("mes modèles")
    home.mkdir()
    source, fast, plain, feeds = (home / n for n in ("été 1.onnx", "fast é.onnx", "plain ü", "a=b ñ.npz"))
    save(source, 3, location="poids à part")
    np.savez(feeds, **FEEDS)
    assert f"{source} is valid" in command("check", source)
    assert f"Wrote {fast}" in command("optimize", source, fast, "--verify", feeds)
    command("lower", fast, plain)
    command("run", plain, feeds, "-o", home / "résultat 1.npz")
    assert start_of(fast) == np.load(home / "résultat 1.npz")["y"][0, 0] == 3


@pytest.mark.parametrize("arguments", READERS, ids=lambda arguments: arguments[0])
def test_damaged_models(arguments):
    def message():
        return refusal(arguments[0], "in.onnx", *arguments[1:])

    whole = Path("in.onnx").read_bytes()
    os.truncate("weights", 100)
    assert "'weights' is truncated: it does not hold all of 'table'" in message()
    os.remove("weights")
    assert "keeps weights in 'weights', which is missing" in message()
    for content in (b"", whole[: len(whole) // 2], b"version 1\nsize 4800\n", Path("feeds.npz").read_bytes()):
        Path("in.onnx").write_bytes(content)
        assert "'in.onnx' is not an ONNX model, or is truncated" in message()


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("offset", "-8", "the offset '-8'"),
        ("offset", "8", "'weights' is truncated"),
        ("length", "ten", "the length 'ten'"),
        ("length", "8", "take 4800 bytes"),
        ("location", "sub/../weights", "outside the model's folder"),
    ],
)
def test_faulty_external_data_records(key, value, message):
    os.mkdir("sub")
    model = onnx.load("in.onnx", load_external_data=False)
    next(entry for entry in model.graph.initializer[-1].external_data if entry.key == key).value = value
    Path("in.onnx").write_bytes(model.SerializeToString())
    for name, *rest in READERS:
        assert message in refusal(name, "in.onnx", *rest)


def test_weights_that_are_a_link_into_a_cache():
    os.mkdir("snapshot")
    for name in ("in.onnx", "weights"):
        os.symlink(f"../{name}", f"snapshot/{name}")
    command("optimize", "snapshot/in.onnx", "out.onnx")
    assert start_of("out.onnx") == 7


def test_damaged_feeds():
    np.savez_compressed("packed.npz", index=np.arange(1000))
    packed = Path("packed.npz").read_bytes()
    Path("packed.npz").write_bytes(packed[:70] + bytes(50) + packed[120:])
    with zipfile.ZipFile("other.zip", "w") as archive:
        archive.writestr("index", "text")
    for name in ("packed.npz", "other.zip"):
        assert "not a whole .npy or .npz" in refusal("run", "in.onnx", name)


@pytest.mark.parametrize("arguments", WRITERS, ids=lambda arguments: arguments[0])
def test_outputs_that_are_refused(arguments):
    for name in ("in.onnx", "weights"):
        os.symlink(name, f"soft {name}")
        os.link(name, f"hard {name}")
        for alias in (f"soft {name}", f"hard {name}", f"./{name}"):
            assert "is also an input" in refusal(*arguments, alias)
            if "hard" in alias:
                os.remove(alias)  # onnxruntime may refuse weights that have two names.
    os.mkfifo("pipe")
    assert "not a regular file" in refusal(*arguments, "pipe")
    assert "the folder 'nowhere' does not exist" in refusal(*arguments, "nowhere/out")
    os.mkdir("locked", 0o555)
    if not os.access("locked", os.W_OK):  # It is to root.
        assert "is not writable" in refusal(*arguments, "locked/out")


@pytest.mark.parametrize("name", ["optimize", "lower"])
def test_data_files_that_are_refused(name):
    save("other.onnx", location="out.onnx.data")
    assert "'out.onnx.data' is also an input" in refusal(name, "other.onnx", "out.onnx")
    os.mkdir("elsewhere")
    os.symlink("../other.onnx", "elsewhere/link.onnx")
    assert "links to another folder" in refusal(name, "in.onnx", "elsewhere/link.onnx")


def test_a_replaced_model_keeps_its_link_and_its_mode():
    save("real.onnx", 1, location="real.onnx.data")
    os.symlink("real.onnx", "link.onnx")
    for name in ("real.onnx", "real.onnx.data"):
        os.chmod(name, 0o600)
    before = set(files())
    command("optimize", "in.onnx", "link.onnx")
    assert set(files()) == before and os.path.islink("link.onnx")
    assert start_of("real.onnx") == start_of("link.onnx") == 7
    assert {os.stat(name).st_mode & 0o777 for name in ("real.onnx", "real.onnx.data")} == {0o600}


@pytest.mark.parametrize("name", ["optimize", "lower"])
def test_the_target_is_a_whole_model_after_every_step_of_a_write(name, monkeypatch):
    """What is on disk before a step is what SIGKILL would leave. The interruption then tests the clean-up."""
    seen, steps_left = set(), 0

    def watched(real):
        def call(*arguments, **options):
            nonlocal steps_left
            seen.add(start_of("out.onnx"))
            steps_left -= 1
            if steps_left == 0:
                raise KeyboardInterrupt
            return real(*arguments, **options)

        return call

    for stop in itertools.count(1):
        for path in Path().glob("out.*"):
            path.unlink()
        save("out.onnx", 1, rows=400, location="out.onnx.data")
        steps_left = stop
        with monkeypatch.context() as patch:
            for step in ("fsync", "replace"):
                patch.setattr(os, step, watched(getattr(os, step)))
            text = command(name, "in.onnx", "out.onnx", status=None)
        assert start_of("out.onnx") in (1, 7)
        assert len(files()) == 5
        if "Wrote" in text:
            break
    assert seen == {1, 7} and stop > 4
    assert Path("out.onnx.data") in files()


def test_a_killed_write():
    save("out.onnx", 1, rows=400, location="out.onnx.data")
    script = """if True:
        import os, signal
        from onnx_segops.cli import main
        replace = os.replace
        os.replace = lambda *paths: (replace(*paths), os.kill(os.getpid(), signal.SIGKILL))
        main()
    """
    ended = python("-c", script, "lower", "in.onnx", "out.onnx")
    assert ended.returncode == -signal.SIGKILL, ended.stderr
    assert start_of("out.onnx") == 1


@pytest.mark.parametrize("arguments", WRITERS, ids=lambda arguments: arguments[0])
@pytest.mark.parametrize("exists", [False, True])
def test_a_full_disk(arguments, exists):
    if exists:
        save("out", 1, location="out.data")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        line = refusal(*arguments, "out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert line.startswith("error: out") and line.endswith("File too large")
