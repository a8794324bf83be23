"""SIGTERM and Ctrl-C as a clean stop."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(SystemExit):
    """A signal has ended the work. Uncaught, it exits with the shell's status for that signal."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)
        self.signal, self.exit_code = signal.Signals(number), 128 + number

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Stopped, (self.signal,)


@contextmanager
def on_stop_signal(handler: Callable[[int], None]) -> Iterator[None]:
    """Call `handler` with the number of each stop signal. A second Ctrl-C exits at once."""
    interrupts = 0

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal interrupts
        interrupts += number == signal.SIGINT
        if interrupts > 1:
            os._exit(128 + signal.SIGINT)
        handler(number)

    may_handle = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handle) for number in STOP_SIGNALS if may_handle}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def stop_now(number: int) -> None:
    raise Stopped(number)


@contextmanager
def stop_before_requeue() -> Iterator[None]:
    """Under submitit, treat SIGUSR2 as SIGTERM, and let submitit see it once the work has stopped.

    SIGUSR2 announces the time limit. submitit's own handler would requeue and exit in mid-step.
    """
    requeue = signal.getsignal(signal.SIGUSR2) if hasattr(signal, "SIGUSR2") else None
    if not callable(requeue) or threading.current_thread() is not threading.main_thread():
        yield
        return
    was_warned = False

    def stop(number: int, frame: FrameType | None) -> None:
        nonlocal was_warned
        was_warned = True
        signal.raise_signal(signal.SIGTERM)

    try:
        with on_stop_signal(stop_now):
            signal.signal(signal.SIGUSR2, stop)
            yield
    except Stopped:
        if was_warned:
            requeue(signal.SIGUSR2, None)
        raise
    finally:
        signal.signal(signal.SIGUSR2, requeue)
