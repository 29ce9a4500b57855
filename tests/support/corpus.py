"""The case corpus: recorded cases, cases with known answers, and bad input."""

import json
import re
from pathlib import Path

import numpy as np

from tests.support import (
    geometry_cases,
    known_answers,
    message_answers,
    message_refusals,
    refusals,
    table_cases,
)
from tests.support.case import Case

DATA = Path(__file__).parents[1] / "data"


def _recorded():
    for path in sorted((DATA / "conformance").glob("*.json")):
        arrays = dict(np.load(path.with_suffix(".npz")))
        for entry in json.loads(path.read_text()):
            yield Case(
                entry["name"],
                path.stem,
                [key and arrays[key] for key in entry["inputs"]],
                entry["attrs"],
                [arrays[key] for key in entry["outputs"]],
                "" if entry.get("error") else None,
                entry["num_outputs"],
                tolerance=(1e-5, 2e-5),
            )


def without_memory_size(message):
    """The one part of a refusal that depends on the device."""
    return re.sub(r"\d+ \(this \w+'s memory\)", "the memory", message)


RECORDED = list(_recorded())
CASES = [*RECORDED, *known_answers.CASES, *refusals.CASES, *table_cases.CASES, *geometry_cases.CASES]
CASES += [*message_answers.CASES, *message_refusals.CASES]
VALID = [case for case in CASES if case.error is None]
INVALID = [case for case in CASES if case.error is not None]
