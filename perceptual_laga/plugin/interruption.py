"""Ctrl-C, SIGTERM and a closed terminal, put off while leaving would lose work."""

import contextlib
import os
import signal
import stat
import sys
import threading
from collections.abc import Iterator


class Interruption:
    """Inside `watch`, any of these signals raises `KeyboardInterrupt`: at once, or at the end of a `defer` block."""

    def __init__(self) -> None:
        self.signal = 0
        """The signal that has arrived, or zero."""
        self._deferring = False

    @contextlib.contextmanager
    def watch(self) -> Iterator[None]:
        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = [signal.SIGINT, signal.SIGTERM]
        if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
            numbers.append(signal.SIGHUP)
        with contextlib.ExitStack() as stack:
            for number in numbers if on_main_thread else ():
                stack.callback(signal.signal, number, signal.signal(number, self._receive))
            yield

    @contextlib.contextmanager
    def defer(self) -> Iterator[None]:
        """A second signal waits too: `timeout` and batch schedulers send theirs twice."""
        self._deferring = True
        try:
            yield
        finally:
            self._deferring = False
        if self.signal:
            raise KeyboardInterrupt

    def _receive(self, number: int, frame: object) -> None:
        if number not in (signal.SIGINT, signal.SIGTERM):
            _drop_output()
        first, self.signal = not self.signal, number
        if first and not self._deferring:
            raise KeyboardInterrupt


def _drop_output() -> None:
    """The terminal is gone, and so is any `tee` in it. Writing to either would raise before the save."""
    for descriptor in (1, 2):
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
