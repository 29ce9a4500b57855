"""What has been released keeps working. The files in data/released are only ever added to."""

import inspect

import numpy as np
import pytest

import onnx_segops as segops
import onnx_segops.torch
from onnx_segops.cli import cli
from onnx_segops.schemas import SIGNATURES
from support.corpus import DATA
from support.runners import BACKENDS, session

RELEASED = DATA / "released"


def public_interface():
    """A line for each thing that a program may rely on."""
    for module in (segops, segops.kernels, segops.models, segops.torch):
        for name in module.__all__:
            yield f"{module.__name__}.{name}"
            member = getattr(module, name)
            if inspect.isfunction(member) or member is segops.InferenceSession:
                yield from _parameters(f"{module.__name__}.{name}", member)
    yield from _parameters("onnx_segops.InferenceSession.fetch", segops.InferenceSession.fetch)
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


def test_nothing_public_has_gone():
    released = (RELEASED / "interface.txt").read_text().splitlines()
    assert sorted(set(released) - set(public_interface())) == []


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("op", SIGNATURES)
def test_a_saved_model_still_gives_its_results(op, backend):
    path, arrays = RELEASED / f"{op}.v1.onnx", dict(np.load(RELEASED / f"{op}.v1.npz"))
    segops.check_model(path)
    s = session(path, backend)
    results = s.run(None, {arg.name: arrays[arg.name] for arg in s.get_inputs()})
    for arg, found in zip(s.get_outputs(), results, strict=True):
        np.testing.assert_allclose(found, arrays[arg.name], rtol=1e-6, strict=True)
