"""SIGTERM and Ctrl-C as a stop between two steps."""

from contextlib import ExitStack
from typing import Any

from pytorch_lightning import Callback, Trainer

from contrastive.runtime import distributed
from contrastive.runtime.signals import Stopped, on_stop_signal


class StopOnSignal(Callback):
    """Lets the step in progress finish on every process, and then exits with status 130 or 143.

    A `PeriodicCheckpoint` saves on the way out. A second Ctrl-C exits at once.
    """

    def __init__(self) -> None:
        self._signal, self._step = 0, -1
        self._handlers: ExitStack | None = None

    def on_train_batch_start(self, trainer: Trainer, *_: Any) -> None:
        if self._handlers is None:  # before the first step there is nothing to save
            self._handlers, self._signal = ExitStack(), 0
            self._handlers.enter_context(on_stop_signal(self._note))
        elif trainer.global_step != self._step:
            self._stop_if_asked()
        self._step = trainer.global_step

    def on_train_end(self, *_: Any) -> None:
        self._release()
        self._stop_if_asked()

    def on_exception(self, *_: Any) -> None:
        self._release()

    def _note(self, number: int) -> None:
        self._signal = number

    def _release(self) -> None:
        if self._handlers is not None:
            self._handlers.close()
        self._handlers = None

    def _stop_if_asked(self) -> None:
        if number := distributed.largest(self._signal):  # a signal may reach one rank only
            raise Stopped(number)
