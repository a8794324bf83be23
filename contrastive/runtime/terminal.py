"""What the user reads while work goes on. Only the first process speaks."""

import os
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console, RenderableType
from rich.progress import MofNCompleteColumn, Progress

T = TypeVar("T")

SECONDS_BEFORE_BAR, SECONDS_BETWEEN_UPDATES, SECONDS_BETWEEN_LINES = 1, 0.1, 15

console = Console(markup=False, highlight=False, emoji=False)


def say(message: RenderableType, style: str | None = None) -> None:
    """Print a line or a table. Lines are not folded, so paths and commands can be copied."""
    if _is_first_process():
        console.print(message, style=style, soft_wrap=isinstance(message, str))


def warn(message: str) -> None:
    """Print something that needs attention but does not stop the work."""
    say(f"Warning: {message}", style="yellow")


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Such as "1 pair" or "1,200 pairs"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


class Bar:
    """A progress bar on a terminal, and an occasional line in a log file."""

    def __init__(self, description: str, total: int, done: int = 0) -> None:
        self.description, self.total = description, total
        self._last_line = time.monotonic()
        self._progress = Progress(
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            "{task.fields[note]}",
            console=console,
            transient=True,
            refresh_per_second=4,
            disable=not (console.is_terminal and _is_first_process()),
        )
        self._task = self._progress.add_task(description, total=total, completed=done, note="")
        self._progress.start()

    def update(self, done: int, note: str = "") -> None:
        self._progress.update(self._task, completed=done, note=note)
        if self._progress.disable and time.monotonic() - self._last_line > SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            say(f"{self.description} {done}/{self.total} {note}".rstrip())

    def close(self) -> None:
        if not self._progress.disable:
            self._progress.stop()


def track(items: Iterable[T], description: str, total: int) -> Iterator[T]:
    """Yield `items`, under a progress bar once that has taken a second. Cheap enough for rows."""
    bar, due = None, time.monotonic() + SECONDS_BEFORE_BAR
    try:
        for done, item in enumerate(items, 1):
            yield item
            if (now := time.monotonic()) >= due:
                bar, due = bar or Bar(description, total, done), now + SECONDS_BETWEEN_UPDATES
                bar.update(done)
    finally:
        if bar:
            bar.close()


def _is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"
