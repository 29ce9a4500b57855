"""What has been released keeps working. The files in data/released are only ever added to."""

import importlib.util
import inspect
import pickle

import numpy as np
import pytest

import onnx_segops as segops
import onnx_segops.tensorflow
from onnx_segops.cli import cli
from onnx_segops.passes.analysis.findings import Finding
from onnx_segops.schemas import SIGNATURES
from tests.support.corpus import DATA
from tests.support.runners import BACKENDS, session

RELEASED = DATA / "released"
NEEDED = {f"{op}.v{version}" for op, signature in SIGNATURES.items() for version in signature.versions}
HAS_TORCH = importlib.util.find_spec("torch") is not None


def public_interface():
    """A line for each thing that a program may rely on."""
    optional = [importlib.import_module("onnx_segops.torch")] if HAS_TORCH else []
    for module in (segops, segops.kernels, segops.models, onnx_segops.tensorflow, *optional):
        for name in module.__all__:
            yield f"{module.__name__}.{name}"
            member = getattr(module, name)
            if inspect.isfunction(member) or member is segops.InferenceSession:
                yield from _parameters(f"{module.__name__}.{name}", member)
    yield from _parameters("onnx_segops.InferenceSession.fetch", segops.InferenceSession.fetch)
    yield from _parameters("onnx_segops.diagnose gives", Finding)
    for name, command in cli.commands.items():
        yield f"command {name}"
        yield from (f"command {name} {option}" for parameter in command.params for option in parameter.opts)
    for name, signature in SIGNATURES.items():
        for role, specs in {"input": signature.inputs, "output": signature.outputs}.items():
            yield from (f"operator {name} {role} {k} {spec.name}" for k, spec in enumerate(specs))
        for attribute in signature.attributes:
            yield f"operator {name} attribute {attribute.name}={attribute.default}"
            yield from (f"operator {name} attribute {attribute.name} takes {c}" for c in attribute.choices)


def _parameters(owner, function):
    for position, p in enumerate(inspect.signature(function).parameters.values()):
        place = position if p.kind is p.POSITIONAL_OR_KEYWORD else p.kind.description
        yield f"{owner} {place} {p.name}" + ("" if p.default is p.empty else f"={p.default!r}")


def released_interface():
    lines = (RELEASED / "interface.txt").read_text().splitlines()
    return {line for line in lines if HAS_TORCH or not line.startswith("onnx_segops.torch")}


def test_nothing_public_has_gone():
    assert sorted(released_interface() - set(public_interface())) == []


def test_everything_public_is_on_the_list():
    missing = sorted(set(public_interface()) - released_interface())
    assert not missing, "add to interface.txt:\n" + "\n".join(missing)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", sorted(NEEDED | {path.stem for path in RELEASED.glob("*.v*.onnx")}))
def test_a_saved_model_still_gives_its_results(name, backend):
    path, arrays = RELEASED / f"{name}.onnx", dict(np.load(RELEASED / f"{name}.npz"))
    segops.check_model(path)
    s = session(path, backend)
    results = s.run(None, {arg.name: arrays[arg.name] for arg in s.get_inputs()})
    for arg, found in zip(s.get_outputs(), results, strict=True):
        assert (found.dtype, found.shape) == (arrays[arg.name].dtype, arrays[arg.name].shape)
        np.testing.assert_allclose(found, arrays[arg.name], rtol=1e-6)


def test_a_saved_session_still_opens():
    s = pickle.loads((RELEASED / "session.pickle").read_bytes())
    assert (s.backend, s.run(None, {"segments": np.array([1, 2])})[0].tolist()) == ("cpu", [0, 1, 1])
    with pytest.raises(segops.InvalidInputError, match="at most 64"):
        s.run(None, {"segments": np.array([9])})
