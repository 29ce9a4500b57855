"""The rewrites of ``optimize``, one in each module. They are found by listing this folder."""

import importlib
import pkgutil

from onnx_segops.passes.rewrite.rule import Rewrite

REWRITES: list[type[Rewrite]] = [
    member
    for module in pkgutil.iter_modules(__path__)
    for member in vars(importlib.import_module(f"{__name__}.{module.name}")).values()
    if isinstance(member, type)
    and issubclass(member, Rewrite)
    and member.__module__.endswith(f".{module.name}")
]
