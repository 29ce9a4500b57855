"""Runs the corpus and random calls on the cuda backend:

    python -m tests.support.cuda_corpus [SEEDS [STRIDE [SHARD SHARDS]]]

It needs no pytest, so that it runs under sanitizers, and on GPU machines with little installed.
"""

import itertools
import os
import sys

import onnx_segops as segops
from onnx_segops.runtime.backends.cuda.providers import CUDA_PROVIDER, OUR_PROVIDER, builtin_provider_works
from tests.support.corpus import CASES, without_memory_size
from tests.support.random_cases import MAKERS, random_case
from tests.support.runners import run_session


def refusal(case, backend):
    try:
        run_session(case, backend)
    except segops.InvalidInputError as error:
        return without_memory_size(str(error))
    raise AssertionError(f"{backend} accepts it")


def check(case):
    if case.error is None:
        results = run_session(case, "cuda")
        case.check(results)
        if not case.is_exact and case.name.startswith("seed"):
            assert [a.tobytes() for a in results] == [a.tobytes() for a in run_session(case, "cuda")], (
                "bits differ"
            )
    else:
        found, expected = refusal(case, "cuda"), refusal(case, "cpu")
        assert found == expected, f"{found!r} is not {expected!r}"


def cases(seeds, stride):
    yield from CASES[::stride]
    for maker in MAKERS:
        yield from (random_case(maker, seed) for seed in range(seeds))
        yield from (random_case(maker, seed, scale=60_000) for seed in range(seeds // 4))


def main(seeds=40, stride=1, shard=0, shards=1):
    assert builtin_provider_works() or "SEGOPS_EMULATOR_STAND_INS" not in os.environ, (
        "the stand-ins do not load"
    )
    passed = failed = 0
    for case in itertools.islice(cases(seeds, stride), shard, None, shards):
        try:
            check(case)
            passed += 1
        except Exception as error:
            failed += 1
            print(f"FAILED {case}: {str(error)[:500]}", flush=True)
    route = CUDA_PROVIDER if builtin_provider_works() else OUR_PROVIDER
    print(f"{passed} passed, {failed} failed, through {route}")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
