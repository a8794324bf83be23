"""Counting what the readers had to say about images that they did read."""

from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Lock

from contrastive.runtime.terminal import warn

KINDS_SHOWN = 5
_LOCK = Lock()  # images are decoded in threads


@dataclass
class Notices:
    """For each text, how many images it is about, and the position of the first."""

    counts: dict[str, tuple[int, int]] = field(default_factory=dict)

    def add(self, text: str, position: int, times: int = 1) -> None:
        """Count each line of `text`."""
        for line in text.splitlines():
            with _LOCK:
                count, first = self.counts.get(line, (0, position))
                self.counts[line] = count + times, min(first, position)

    def report(self, name: Callable[[int], str]) -> None:
        """Print the commonest. `name` says what to call the image at a position."""
        kinds = sorted(self.counts.items(), key=lambda item: (-item[1][0], item[1][1]))
        for text, (count, first) in kinds[:KINDS_SHOWN]:
            others = f" and {count - 1:,} more" if count > 1 else ""
            warn(f"{name(first).encode(errors='backslashreplace').decode()}{others}: {text}.")
        if rest := sum(count for _, (count, _) in kinds[KINDS_SHOWN:]):
            warn(f"There are similar notices for {rest:,} more images.")
