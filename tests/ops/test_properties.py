"""The compiled kernels against numpy, on seeded random calls."""

import functools

import pytest

from tests.support.random_cases import MAKERS, random_case
from tests.support.runners import INSTRUCTION_SETS, run_session

each_maker = pytest.mark.parametrize("maker", MAKERS, ids=lambda maker: maker.__name__)
slow = functools.partial(pytest.param, marks=pytest.mark.slow)
exhaustive = functools.partial(pytest.param, marks=pytest.mark.exhaustive)


@each_maker
@pytest.mark.parametrize("seeds", [range(25), slow(range(25, 80)), exhaustive(range(80, 150))], ids=str)
def test_small_calls(maker, seeds):
    for seed in seeds:
        case = random_case(maker, seed)
        for name in INSTRUCTION_SETS:
            case.check(run_session(case, instruction_set=name))
        if seed < 25:
            case.check(run_session(case, "python"))


@each_maker
@pytest.mark.parametrize("seeds", [slow(range(16)), exhaustive(range(16, 40))], ids=str)
def test_large_calls_give_the_same_bits_at_any_thread_count(maker, seeds):
    for seed in seeds:
        case = random_case(maker, seed, scale=400_000)
        for name in INSTRUCTION_SETS:
            alone = run_session(case, instruction_set=name)
            case.check(alone)
            for threads in (2, 7):
                shared = run_session(case, threads=threads, instruction_set=name)
                assert [a.tobytes() for a in alone] == [a.tobytes() for a in shared], case
