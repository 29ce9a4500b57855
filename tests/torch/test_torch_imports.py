"""What importing onnx_segops.torch needs."""

import importlib
import runpy
import sys

import pytest
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy import value_ranges

from onnx_segops.torch import internals


@pytest.mark.parametrize("missing", ["torch", "onnxscript"])
def test_a_missing_package_names_the_extra(missing, monkeypatch):
    monkeypatch.setitem(sys.modules, missing, None)
    monkeypatch.delitem(sys.modules, "onnx_segops.torch")
    with pytest.raises(ModuleNotFoundError, match=rf"needs {missing}: .* onnx-segops\[torch\]"):
        importlib.import_module("onnx_segops.torch")


def test_a_changed_hook_names_the_tested_versions(monkeypatch):
    monkeypatch.setattr(ShapeEnv, "evaluate_sym_node", lambda self, node: None)
    with pytest.raises(ImportError, match=r"evaluate_sym_node.*takes \(self, node\).*install torch 2\.13"):
        runpy.run_path(internals.__file__)
    monkeypatch.delattr(value_ranges, "bound_sympy")
    with pytest.raises(ImportError, match=r"bound_sympy.*install torch 2\.13"):
        runpy.run_path(internals.__file__)
