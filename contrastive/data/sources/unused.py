"""What the columns without a role say: who a row is of, when it was, or whether it is a match."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from contrastive.data.columns import checksums_of
from contrastive.data.notices import some
from contrastive.data.splits.rules import determines, first_copies
from contrastive.data.splits.splitter import FEWEST_GROUPS
from contrastive.data.table import SPLIT_NAMES, Table
from contrastive.data.tables.cells import FLAGS, BadCell, group_numbers
from contrastive.data.tables.quantities import GAP, as_numbers, as_seconds, as_times
from contrastive.data.tables.sheet import heading_key
from contrastive.data.targets import may_be_amounts

Cells = Mapping[str, list[str]]  # heading -> a text for each row

ID = "(id|uid|instanceuid|no|nr|num|number|name|code|key)"
SOMEONE = "patient|subject|participant|person|individual|donor|animal|speaker|lesion|specimen|slide"
OCCASION = "session|video|recording|study|case|series|sequence|scene|visit|group"
SURE_GROUP = re.compile(f"({SOMEONE}|session|video){ID}?|({OCCASION}){ID}")
GROUP = re.compile(f"({OCCASION}|user|author|customer|device|machine){ID}?|.*id")
CLASS = re.compile(r".*(label|class|category|species|intent|target|topic|type).*")
CLOCK = re.compile(r"time|timestamp|ts|t|date|datetime|day|step")
MOMENT = re.compile(r".*(time|date|timestamp)(ms|s|utc)?|.+edat|when")
SCORE = re.compile(
    r".*(score|similarity|relevance|relatedness|rating)s?|sim|rel|quality|stars|grade"
    r"|(is)?(dup|duplicate|match|relevant|click|clicked|liked)"
)
LABEL = re.compile("(gold)?labels?|target")
VERDICT = re.compile(r"true|false|yes|no|entailment|neutral|contradiction", re.IGNORECASE)
FEWEST_IDS = 10  # with fewer values, a column may well hold categories
MOST_GRADES = 6  # as from 0 to 5
SIGNIFICANT = 4  # standard deviations
EARLIEST = 1e7  # a number below this is neither seconds since 1970 nor a date such as 20240131
WORDS_IN_A_CAPTION = 4


@dataclass
class Implied:
    """What `load_data` makes of them, unless it is told to keep leaks."""

    attributes: dict[str, Any] = field(default_factory=dict)  # of the `Table`
    notes: list[str] = field(default_factory=list)
    refusals: list[str] = field(default_factory=list)
    headings: list[str] = field(default_factory=list)  # those that are put to use

    def use(self, role: str, candidates: Mapping[str, Tensor], meaning: str) -> None:
        """Take the only candidate for `data.columns.ROLE`, or refuse to choose among several."""
        key = f"data.columns.{role}"
        if len(candidates) > 1:
            self.refusals.append(
                f"The unused columns {some([*candidates])} may each say {meaning}, and ignoring "
                f"that makes scores too high. Name the right one, as in "
                f"{override(key, [*candidates][:1])}, or set {key}=none."
            )
            return
        for heading, values in candidates.items():
            self.attributes[f"{role}s"] = values
            self.headings.append(heading)
            self.notes.append(
                f"The column {heading} is taken to say {meaning}. If it does not, set {key}=none."
            )


def implied_by(unused: Cells, table: Table, declined: Collection[str]) -> Implied:
    """`declined` are the roles that were set to none."""
    implied = Implied()
    is_log = table.has_pairs and table.column.modality.is_identifier
    is_scored = table.has_pairs or table.classes or table.positives is not None
    # A user's rows are in every split, by design.
    if is_scored and not is_log and table.groups is None and "group" not in declined:
        implied.use("group", _groups(unused, table), "which rows belong together")
    if is_log and table.numbers and table.times is None and "time" not in declined:
        imply_times(implied, unused, *table.numbers)
    has_times = implied.headings or implied.refusals or "time" in declined
    if table.history_modality and table.times is None and not has_times and _is_sorted(table):
        implied.refusals.append(
            f"The rows of each {table.column.heading} are sorted by "
            f"{table.columns[1].heading}, so their order is not that of time. Name the times "
            "in data.columns.time. If it is, set data.columns.time=none."
        )
    if table.has_pairs and table.scores is None and "score" not in declined:
        implied.refusals += [
            f"The column {heading} seems to say how well a pair matches, but is not used, so the "
            f"worst pairs would count as matches. Set {override('data.columns.score', [heading])}, "
            "with data.min_score for the least that is a match. If all rows are matches, set "
            "data.columns.score=none."
            for heading, cells in unused.items()
            if _holds_scores(heading, cells, table)
        ]
    return implied


def may_matter(heading: str, roles: Collection[str]) -> bool:
    """Whether a column is named as one for any of these roles is."""
    patterns = {"group": [SURE_GROUP], "time": [CLOCK, MOMENT], "score": [SCORE, LABEL]}
    return any(pattern.fullmatch(_key(heading)) for role in roles for pattern in patterns[role])


def imply_times(implied: Implied, unused: Cells, users: Tensor, items: Tensor) -> None:
    """Use the column that says when each of a log's rows happened."""
    found = {}
    for heading, cells in unused.items():
        is_clock, filled = (
            CLOCK.fullmatch(_key(heading)),
            [c for c in cells if not GAP.fullmatch(c)],
        )
        if len(set(filled)) < 2:
            continue
        if not is_clock:
            if not _is_moment(heading, filled[0]):
                continue
            values = torch.from_numpy(checksums_of(cells).copy())
            if any(_repeats(ids) and determines(ids, values) for ids in (users, items)):
                continue  # such as a film's release, or the day on which a user joined
        try:
            found[heading] = torch.tensor(as_times(cells), dtype=torch.float64)
        except BadCell as error:
            implied.refusals.append(
                f"The column {heading} seems to say when each row happened, but "
                f"{cells[error.row]!r} {error}. Set {override('data.columns.time', [heading])}, or "
                "data.columns.time=none."
            )
    implied.use("time", found, "when each row happened")


def _is_sorted(log: Table) -> bool:
    """Whether each user's items are listed by their numeric ids, which is no order in time."""
    if not log.numbers or not all(map(str.isdecimal, names := log.columns[1].names)):
        return False
    users, items = log.numbers
    order = users.argsort(stable=True)
    ids = torch.tensor(list(map(float, names)), dtype=torch.float64)[items[order]]
    steps = ids.diff()[users[order].diff() == 0]
    # The episodes of a series are watched in order too, but without such jumps.
    return len(steps.unique()) > 2 * FEWEST_IDS and bool((steps >= 0).all())


def advice(unused: Cells, items: str) -> str:
    """The unused columns, and the keys that would use them. `items` is the heading of the items."""
    flags = [name for name, cells in unused.items() if set(map(str.lower, cells)) <= {*FLAGS}]
    uses = {}
    if len(flags) > 1:
        uses[some(flags)] = override("data.columns.label", flags)
    for name, cells in unused.items():
        if name in flags and len(flags) > 1:
            continue
        if sum(len(cell.split()) for cell in cells) >= WORDS_IN_A_CAPTION * len(cells):
            sides = override("data.query", [items]), override("data.key", [name])
            uses[name] = " ".join(["data=pairs", *sides])
        elif set(map(str.lower, cells)) <= {"", *SPLIT_NAMES}:
            uses[name] = override("data.columns.split", [name])
        elif len(set(cells) - {""}) == len(cells) >= FEWEST_IDS:  # such as paths, and no classes
            uses[name] = override("data.columns.id", [name])
        else:
            role = "group" if SURE_GROUP.fullmatch(_key(name)) else "label"
            uses[name] = override(f"data.columns.{role}", [name])
    listing = some([f"{name} ({key})" for name, key in uses.items()])
    return f"Unused columns, each with the setting that would use it: {listing}."


def override(key: str, headings: Sequence[str]) -> str:
    """The setting as it must be typed in a shell."""
    names = [name if name.isidentifier() and name.isascii() else f'"{name}"' for name in headings]
    return shlex.quote(f"{key}={names[0] if len(names) == 1 else '[' + ','.join(names) + ']'}")


def _groups(unused: Cells, table: Table) -> dict[str, Tensor]:
    """The columns that look like patients or videos, the coarsest first.

    A heading such as patient_id is enough. One such as store_id needs rows that share their label
    more than by chance, and any other needs rows that always do.
    """
    named, unnamed = dict[str, Tensor](), dict[str, Tensor]()
    is_known, labels = table.labels >= 0, table.labels[table.labels >= 0]
    kept_together = table.numbers[0] if table.has_pairs and table.numbers else table.positives
    if kept_together is table.labels or table.within is not None:
        kept_together = None
    for heading, cells in unused.items():
        is_sure = SURE_GROUP.fullmatch(key := _key(heading))
        if not is_sure and (table.has_pairs or not table.classes or CLASS.fullmatch(key)):
            continue
        count = len((groups := group_numbers(cells)).unique())
        if not (FEWEST_GROUPS if is_sure else FEWEST_IDS) <= count < len(groups):
            continue
        is_class = len(labels) and determines(labels, groups[is_known])  # or a wider one
        if is_class and not (is_sure and may_be_amounts(table)):  # each patient has their own age
            continue
        if kept_together is not None and determines(groups, kept_together):
            continue
        if is_sure or (GROUP.fullmatch(key) and _shares_labels(groups[is_known], labels)):
            named[heading] = groups
        elif (
            3 * len(table.classes) <= count <= len(groups) / 2
            and determines(groups[is_known], labels)
            and _shares_labels(groups[is_known], labels)
            and not _measures(cells, table.labels)
        ):
            unnamed[heading] = groups
    distinct: dict[str, Tensor] = {}  # a patient's id and their name are one candidate
    for heading, groups in sorted((named or unnamed).items(), key=lambda one: int(one[1].max())):
        if not any(torch.equal(groups, other) for other in distinct.values()):
            distinct[heading] = groups
    return distinct


def _shares_labels(groups: Tensor, labels: Tensor) -> bool:
    """Whether rows have the label of their group's first more often than chance would have it."""
    firsts = first_copies(groups)
    is_later = firsts != torch.arange(len(groups))
    chances = (labels.bincount() / len(labels))[labels[firsts[is_later]]]
    excess = (labels[firsts] == labels)[is_later].sum() - chances.sum()
    return bool(excess > SIGNIFICANT * (chances * (1 - chances)).sum().sqrt())


def _measures(cells: list[str], labels: Tensor) -> bool:
    """Whether these are numbers of which the labels are ranges, as "old" is of ages."""
    if None in (numbers := as_numbers(cells)):
        return False
    values = torch.tensor(numbers, dtype=torch.float64)
    is_known = (labels >= 0) & ~values.isnan()
    changes = labels[is_known][values[is_known].argsort()].diff().count_nonzero()
    return int(changes) < len(labels[is_known].unique())


def _holds_scores(heading: str, cells: list[str], table: Table) -> bool:
    """A label of two items of one kind may be a grade. Beside a picture, it is mostly a class."""
    is_label = LABEL.fullmatch(_key(heading))
    if not (is_label or SCORE.fullmatch(_key(heading))):
        return False
    values = [cell for cell in set(cells) if not GAP.fullmatch(cell) and cell != "-"]
    if len(values) < 2 or all(map(VERDICT.fullmatch, values)):
        return len(values) > 1
    if None in (numbers := as_numbers(values)):
        return False
    if not is_label or any(number and number % 1 for number in numbers):
        return True
    if table.column.kind == table.columns[1].kind:
        return len(values) <= MOST_GRADES
    queries = table.numbers[0] if table.numbers else None  # which have one class, but many grades
    return queries is not None and not determines(queries, group_numbers(cells))


def _is_moment(heading: str, cell: str) -> bool:
    """Whether this is a date, and no word or length of time."""
    if (number := as_numbers([cell])[0]) is not None:
        return number > EARLIEST and bool(MOMENT.fullmatch(_key(heading)))
    try:
        return (as_seconds([cell])[0] or 0) > EARLIEST
    except BadCell:  # a date whose day and month only the whole column tells apart
        return True


def _repeats(ids: Tensor) -> bool:
    return len(ids.unique()) < len(ids)


def _key(heading: str) -> str:
    return heading_key(heading.removeprefix("json."))
