"""What an adapter registers holds during an export, and no longer."""

import inspect

import pytest
import torch

from onnx_segops.torch import registry
from onnx_segops.torch.translations.nodes import op
from tests.torch.exporting import check_export

LIBRARY = torch.library.Library("segops_tests", "FRAGMENT")
for name, kernel in {"twice": lambda x: x * 2, "negated": torch.neg}.items():
    LIBRARY.define(f"{name}(Tensor x) -> Tensor")
    LIBRARY.impl(name, kernel, "CPU")


def closure(factor):
    def untraceable(x, shift=1, *, power=2):
        return torch.from_numpy(x.numpy() ** power * factor + shift)

    return untraceable


untraceable = closure(3)


@pytest.fixture(autouse=True)
def _own_tables(monkeypatch):
    for table in ("_REPLACEMENTS", "_FAKES", "_DECOMPOSITIONS", "_TRANSLATIONS"):
        monkeypatch.setattr(registry, table, dict(getattr(registry, table)))


def test_a_function_is_replaced_wherever_it_is_held():
    held, signature = untraceable, inspect.signature(untraceable)
    registry.replaces(f"{__name__}:untraceable", "absent:f")(lambda f, *args, **kw: -f(*args, **kw))
    with registry.applied():
        assert held(torch.tensor([2])).tolist() == [-13]
        assert held(torch.tensor([2]), 0, power=1).tolist() == [-6]
        assert inspect.signature(held) == signature
    assert held(torch.tensor([2])).tolist() == [13]
    with pytest.raises(ValueError, match="absent:f is already registered"):
        registry.replaces("absent:f")(print)


@pytest.mark.slow
def test_operators_of_another_library():
    ops = torch.ops.segops_tests
    registry.replaces(f"{__name__}:untraceable")(lambda _, x: x * x * 3 + 1)
    registry.fakes("segops_tests::twice", ops.negated.default, "absent::f")(lambda x: torch.empty_like(x))
    registry.decomposes("segops_tests::twice")(lambda x: x + x)
    registry.translates("segops_tests::negated")(lambda x: op.Neg(x))
    check_export(lambda x: ops.negated(ops.twice(untraceable(x))), (torch.randn(3),), (torch.randn(5),))
    with pytest.raises(NotImplementedError):
        ops.twice(torch.empty(3, device="meta"))
