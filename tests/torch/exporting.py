"""Exports a torch function or module, and compares the file with eager."""

import collections
import warnings

import numpy as np
import onnx
import torch
from torch.utils import _pytree as pytree

import onnx_segops as segops
import onnx_segops.torch as st
from tests.support.case import BFLOAT16
from tests.support.runners import BACKENDS, session


class Function(torch.nn.Module):
    """A function as a module. It is given the ``layers`` before the inputs."""

    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, torch.nn.ModuleList(layers)
        self.eval()

    def forward(self, *inputs):
        return self.function(*self.layers, *inputs)


def to_array(tensor):
    if tensor.dtype == torch.bfloat16:
        return to_array(tensor.view(torch.int16)).view(BFLOAT16)
    return tensor.detach().numpy()


def to_tensor(array):
    if array.dtype == BFLOAT16:
        return to_tensor(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(np.array(array, order="C"))


def count_ops(model):
    """By type, with ``segops.`` before the domain's."""
    return collections.Counter(("segops." if n.domain else "") + n.op_type for n in model.graph.node)


def assert_matches(model, module, *batches):
    """On both backends, for each batch of inputs."""
    onnx.checker.check_model(model, full_check=True)
    segops.check_model(model)
    for backend in BACKENDS:
        running = session(model, backend, threads=2)
        names = [value.name for value in running.get_inputs()]
        for batch in batches:
            feeds = dict(zip(names, map(to_array, pytree.tree_leaves(batch)), strict=True))
            found = [to_tensor(result) for result in running.run(None, feeds)]
            with torch.no_grad():
                expected = pytree.tree_leaves(module(*pytree.tree_map(torch.clone, batch)))
            for k, pair in enumerate(zip(found, expected, strict=True)):
                tolerance = 0 if not pair[1].is_floating_point() else 1e-4 if pair[1].itemsize > 2 else 4e-2
                where = f"output {k} on {backend}, for {[array.shape for array in feeds.values()]}: "
                torch.testing.assert_close(
                    *pair, rtol=tolerance, atol=tolerance, equal_nan=True, msg=where.__add__
                )


def check_export(module, example, *others, **options):
    """Exports on one batch, runs on all, and returns the counts of the model's operators."""
    module = module.eval() if isinstance(module, torch.nn.Module) else Function(module)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "the export holds only|the exported model does not reproduce")
        model = st.export(module, example, verbose=False, **options).model_proto
    assert_matches(model, module, example, *others)
    return count_ops(model)
