"""The operators' signatures and shape rules, from which every other layer derives."""

import hashlib
import importlib
import json
import pkgutil
from dataclasses import astuple, replace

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


def table_hash() -> str:
    """Compiled into the library, so that one built from other signatures is recognised."""
    table = [
        (s.name, s.since_version, [astuple(replace(part, doc="")) for part in s.parts])
        for s in SIGNATURES.values()
    ]
    return hashlib.sha256(json.dumps(table).encode()).hexdigest()[:16]


__all__ = ["DOMAIN", "DOMAIN_VERSION", "SIGNATURES", "Signature", "table_hash"]
