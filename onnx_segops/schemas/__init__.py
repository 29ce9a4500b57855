"""The operators' signatures and shape rules, from which every other layer derives."""

import importlib
import pkgutil

from onnx_segops.schemas import ops
from onnx_segops.schemas.registration import register
from onnx_segops.schemas.signature import DOMAIN, Signature

SIGNATURES: dict[str, Signature] = {
    signature.name: signature
    for signature in (
        importlib.import_module(f"{ops.__name__}.{module.name}").SIGNATURE
        for module in pkgutil.iter_modules(ops.__path__)
    )
}
DOMAIN_VERSION = max(signature.versions[-1] for signature in SIGNATURES.values())

register(SIGNATURES.values())

__all__ = ["DOMAIN", "DOMAIN_VERSION", "SIGNATURES", "Signature"]
