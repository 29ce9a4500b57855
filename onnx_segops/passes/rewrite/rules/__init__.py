"""The rewrites of ``optimize``. Each module defines one ``FUSION``."""

import importlib
import pkgutil

from onnx_segops.passes.rewrite.site import Fusion

FUSIONS: list[Fusion] = sorted(
    (
        importlib.import_module(f"{__name__}.{module.name}").FUSION
        for module in pkgutil.iter_modules(__path__)
        if not module.name.startswith("_")
    ),
    key=lambda fusion: fusion.stage,
)
