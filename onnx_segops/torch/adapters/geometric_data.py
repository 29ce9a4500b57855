"""PyTorch Geometric's Data, HeteroData and Batch as inputs. Each of their tensors is an input."""

import functools
import sys
from typing import Any

import torch

from onnx_segops.errors import InvalidInputError
from onnx_segops.torch import internals
from onnx_segops.torch.registry import meets_input


@meets_input
def _take_apart(leaf: Any) -> None:
    package = sys.modules.get("torch_geometric.data")
    if package and isinstance(leaf, package.Data | package.HeteroData):
        internals.register_mapping(type(leaf), _contents, functools.partial(_rebuilt, package, type(leaf)))


def _contents(data: Any) -> dict[Any, Any]:
    if not hasattr(data, "node_types"):
        return _without_count(data.to_dict())
    return {key: _without_count(store) for key, store in data.to_dict().items() if store}


def _without_count(store: dict[str, Any]) -> dict[str, Any]:
    """As a number, ``num_nodes`` would be a constant of the model. Without it, a store counts rows."""
    counted = (store.get(key) for key in ("x", "pos", "batch", "n_id", "node_id", "node_type"))
    if "num_nodes" in store and not any(isinstance(value, torch.Tensor) for value in counted):
        raise InvalidInputError(
            "num_nodes would be fixed in the export: also give the graph a tensor with a row for each node, "
            "such as x or n_id"
        )
    return {key: value for key, value in store.items() if key != "num_nodes"}


def _rebuilt(package: Any, kind: type, contents: dict[Any, Any]) -> Any:
    is_batch = issubclass(kind, package.Batch)
    data = package.Batch(_base_cls=kind.__bases__[1]) if is_batch else kind()
    for key, value in contents.items():
        if isinstance(data, package.HeteroData):
            (data.stores[0] if key == "_global_store" else data[key]).update(value)
        else:
            data[key] = value
    return data
