"""The known faults of exports, one in each module. They are found by listing this folder."""

import importlib
import pkgutil

from onnx_segops.passes.rewrite.hazard import Hazard

HAZARDS: list[type[Hazard]] = [
    member
    for module in pkgutil.iter_modules(__path__)
    for member in vars(importlib.import_module(f"{__name__}.{module.name}")).values()
    if member in Hazard.__subclasses__()
]
