"""A machine that runs out of disk, memory or patience."""

import contextlib
import resource
import signal

import psutil
import pytest


@contextlib.contextmanager
def _limited(kind, most):
    before = resource.getrlimit(kind)
    resource.setrlimit(kind, (most, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(kind, before)


def full_disk(room):
    """A write fails once its file holds this many bytes."""
    return _limited(resource.RLIMIT_FSIZE, room)


@contextlib.contextmanager
def capped():
    """Two more gigabytes of address space, and a minute of processor time, which only a hang would use."""
    before = signal.signal(signal.SIGPROF, lambda *_: pytest.fail("It hangs."))
    signal.setitimer(signal.ITIMER_PROF, 60)
    try:
        with _limited(resource.RLIMIT_AS, psutil.Process().memory_info().vms + 2 * 10**9):
            yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)
