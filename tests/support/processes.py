"""Checks that might end a process, or that change its limits, run in a forked one."""

import contextlib
import ctypes
import faulthandler
import multiprocessing
import resource
import sys

import numpy as np

_PATIENCE_SECONDS = 900
_PR_SET_THP_DISABLE = 41


def in_a_child(function, *args):
    """Fails if the function raises, crashes or hangs. The cause is on stderr."""
    child = multiprocessing.get_context("fork").Process(target=_run, args=(function, args))
    child.start()
    child.join(_PATIENCE_SECONDS)
    status = child.exitcode
    child.kill()
    assert status == 0, f"{function.__name__} {'hung' if status is None else f'ended with status {status}'}"


def _run(function, args):
    faulthandler.enable(sys.__stderr__)
    # Or Linux may fill in a 2 MB page around a few bytes at any time, which looks like a leak.
    ctypes.CDLL(None).prctl(_PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    function(*args)


def _pages(field):
    with open("/proc/self/statm") as file:
        return int(file.read().split()[field])


def resident_megabytes():
    """Without the pages of files, which a forked process maps again as it first runs their code."""
    return (_pages(1) - _pages(2)) * resource.getpagesize() / 2**20


@contextlib.contextmanager
def spare_megabytes(count):
    """Caps the address space at that much more than is in use, and fills the large holes in the heap."""
    before, ballast = resource.getrlimit(resource.RLIMIT_AS), []
    used = _pages(0) * resource.getpagesize()
    try:
        resource.setrlimit(resource.RLIMIT_AS, (used + (8 << 20), before[1]))
        with contextlib.suppress(MemoryError):
            while True:
                ballast.append(np.empty(16 << 20, np.uint8))
        resource.setrlimit(resource.RLIMIT_AS, (used + (count << 20), before[1]))
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
