"""Telling the user which items could not be read, and what the readers said of the others."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from threading import Lock

from contrastive.errors import UserError
from contrastive.runtime.terminal import warn

KINDS_SHOWN = 5
ALWAYS_SKIPPED = 3  # so many bad files never stop a run, however small the folder
SKIPPED_SHOWN = 20
_LOCK = Lock()  # files are decoded in threads


@dataclass
class Notices:
    """For each text, how many items it is about, and the position of the first."""

    counts: dict[str, tuple[int, int]] = field(default_factory=dict)

    def add(self, text: str, position: int, times: int = 1) -> None:
        """Count each line of `text`."""
        for line in text.splitlines():
            with _LOCK:
                count, first = self.counts.get(line, (0, position))
                self.counts[line] = count + times, min(first, position)

    def report(self, name: Callable[[int], str]) -> None:
        """Print the commonest. `name` says what to call the item at a position."""
        kinds = sorted(self.counts.items(), key=lambda item: (-item[1][0], item[1][1]))
        for text, (count, first) in kinds[:KINDS_SHOWN]:
            others = f" and {count - 1:,} more" if count > 1 else ""
            warn(f"{printable(name(first))}{others}: {text}.")
        if rest := sum(count for _, (count, _) in kinds[KINDS_SHOWN:]):
            warn(f"There are similar notices for {rest:,} more files.")


def report_skipped(skipped: Mapping[str, str], total: int, noun: str, most: float) -> None:
    """Name the unreadable items, and stop if they are more than the share `most`."""
    if not skipped:
        return
    lines = [f"{len(skipped):,} of {total:,} {noun} cannot be read:"]
    lines += [f"  {name}: {cause}" for name, cause in list(skipped.items())[:SKIPPED_SHOWN]]
    if len(skipped) > SKIPPED_SHOWN:
        lines.append(f"  and {len(skipped) - SKIPPED_SHOWN:,} more")
    listing = printable("\n".join(lines))
    if len(skipped) > max(most * total, ALWAYS_SKIPPED if most else 0):
        raise UserError(f"{listing}\nFix or remove them, or raise data.max_unreadable from {most}.")
    warn(f"{listing}\nThey are skipped.")


def some(names: Sequence[str], most: int = 12) -> str:
    """The first few of `names`, for a message."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def printable(text: str) -> str:
    """A file's name need not be valid Unicode."""
    return text.encode(errors="backslashreplace").decode()


def literal(text: str) -> str:
    """`text` as a part of a message that is still to be formatted."""
    return text.replace("{", "{{").replace("}", "}}")
