"""What the labels are: classes, numbers to predict, or sets of tags.

A source numbers the distinct spellings of its labels, and so needs to know nothing of this.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import torch

from contrastive.data.notices import some
from contrastive.data.table import Table
from contrastive.data.tables.cells import BadCell, as_text
from contrastive.data.tables.lists import parse_list
from contrastive.data.tables.quantities import as_numbers
from contrastive.errors import UserError

TASKS = ("classification", "regression", "multilabel")
FEW_VALUES = 20  # so many distinct numbers are classes
SEPARATORS = "|;,"
FRACTION = re.compile(r"-?\d+\.\d+(e-?\d+)?")
NAMES_CLASSES = re.compile(r"class|categor|code|(^|[^a-z])id$|(?-i:I[dD])$", re.IGNORECASE)
NAMES_LABELS = re.compile(r"label|target|intent|type|^y$", re.IGNORECASE)


def with_task(table: Table, task: str = "auto") -> Table:
    """The table with `targets` for numbers or tags. Its `labels` then say only which are known."""
    if task not in ("auto", *TASKS):
        raise UserError(f"data.task is {task!r}. Use auto, {', '.join(TASKS)}.")
    if table.amounts is not None and task in ("auto", "regression"):
        is_known = ~table.amounts.isnan()
        values = table.amounts[is_known, None].float()
        labels = (is_known.cumsum(0) - 1).where(is_known, -1)
        return _with_targets(
            table.changed(labels=labels), "regression", [table.label_heading], values
        )
    if task != "auto" and task != "classification" and (table.has_pairs or not table.classes):
        raise UserError(
            f"data.task={task} needs single items with labels. Name their column in "
            "data.columns.label."
        )
    if table.has_pairs or not table.classes or task == "classification":
        return table
    if (is_auto := task == "auto") and (task := _likely_task(table)) == "classification":
        return table
    if task == "regression":
        table = _with_minus_ones(table)
        return _with_targets(table, task, [table.label_heading], _values(table))
    sets = _tag_sets(table.classes, _separator(table.classes) or _any_separator(table.classes))
    names = sorted({tag for tags in sets for tag in tags})
    if is_auto and len(names) == len(sets) and all(len(tags) == 1 for tags in sets):
        return table.changed(classes=[min(tags) for tags in sets])  # one-hot rows
    if (
        is_auto
        and 2 * sum(bool(FRACTION.fullmatch(name)) for name in names) > len(names) > FEW_VALUES
    ):
        raise UserError(
            f"The labels under {table.label_heading} are lists of numbers, and regression "
            "predicts one. Name a column with one, or for tags set data.task=multilabel."
        )
    columns = {name: column for column, name in enumerate(names)}
    cells = [(row, columns[tag]) for row, tags in enumerate(sets) for tag in tags]
    flags = torch.zeros(len(sets), len(names), dtype=torch.bool)
    flags[torch.tensor(cells, dtype=torch.int64).view(-1, 2).unbind(1)] = True
    return _with_targets(table, task, names, flags)


def _with_targets(table: Table, task: str, names: list[str], values: torch.Tensor) -> Table:
    """`values` (K, C) has a row for each label's number."""
    note = f"The labels are sets of {len(names):,} tags: {some(names)}."
    if task == "regression":
        note = f"The labels are numbers to predict, from {values.min():g} to {values.max():g}."
    unknown = values.new_zeros(1, len(names))
    return table.changed(
        task=task,
        targets=torch.cat([values, unknown])[table.labels],
        target_names=names,
        labels=table.labels.clamp(max=0),
        classes=[],
        notes=[*table.notes, note],
    )


def _with_minus_ones(table: Table) -> Table:
    """In arrays and shards -1 marks an item without a class. Among numbers it is one more."""
    if table.minus_ones is None or not (count := int(table.minus_ones.sum())):
        return table
    warnings = list(table.warnings)
    if all(number is None or number >= 0 for number in _numbers(table)):
        warnings.append(
            f"The only negative label is -1, in {count:,} of the rows, and it is read as a number. "
            "If it stands for no label, save NaN in its place."
        )
    labels = table.labels.masked_fill(table.minus_ones, len(table.classes))
    return table.changed(labels=labels, classes=[*table.classes, "-1"], warnings=warnings)


def may_be_amounts(table: Table) -> bool:
    """Whether the labels, as a source has them, are numbers that need not name classes."""
    numbers = [number for number in _numbers(table) if number is not None]
    if not numbers or len(numbers) < 0.9 * len(table.classes):
        return False
    if NAMES_CLASSES.search(table.label_heading) or table.positives is table.labels:
        return False
    if not all(number.is_integer() for number in numbers):
        return len(numbers) > min(FEW_VALUES, int((table.labels >= 0).sum()) / 2)
    are_numbered = min(numbers) in (0, 1) and max(numbers) < 1.25 * len(numbers)
    is_usual = are_numbered and NAMES_LABELS.search(table.label_heading)
    return len(numbers) > FEW_VALUES and not is_usual


def _likely_task(table: Table) -> str:
    spellings, numbers = table.classes, [n for n in _numbers(table) if n is not None]
    if len(numbers) < 0.9 * len(spellings):
        has_lists = 2 * sum(_listed(name) is not None for name in spellings) > len(spellings)
        return "multilabel" if has_lists or _separator(spellings) else "classification"
    if not may_be_amounts(table):
        return "classification"
    if not all(number.is_integer() for number in numbers):
        return "regression"
    raise UserError(
        f"The labels under {table.label_heading} are {len(numbers):,} different whole numbers, "
        f"from {min(numbers):g} to {max(numbers):g}. If they are amounts, set "
        "data.task=regression. If they name classes, set data.task=classification."
    )


def _numbers(table: Table) -> list[float | None]:
    """Of each spelling; None where it is none."""
    with suppress(BadCell):
        numbers = as_numbers(table.classes, table.decimal_mark)
        return [None if n is None or math.isnan(n) else n for n in numbers]
    return [None] * len(table.classes)


def _values(table: Table) -> torch.Tensor:
    """(K, 1) the number that each spelling is."""
    numbers = _numbers(table)
    if odd := [name for name, n in zip(table.classes, numbers, strict=True) if n is None]:
        raise UserError(
            f"For regression the labels under {table.label_heading} must be numbers, and these are "
            f"not: {some(odd, 5)}. Fix them, list them in data.unknown_labels, or set "
            "data.task=classification."
        )
    if len(set(numbers)) < 2:
        raise UserError(f"All labels under {table.label_heading} are equal. Name another column.")
    return torch.tensor(numbers, dtype=torch.float32)[:, None]


def _listed(spelling: str) -> list[str] | None:
    """The members of a list such as ["a", "b"] or [a, b]."""
    with suppress(ValueError):
        if (members := parse_list(spelling)) is not None:
            return list(map(as_text, members))
    is_bracketed = spelling.startswith("[") and spelling.endswith("]")
    return [part.strip() for part in spelling[1:-1].split(",")] if is_bracketed else None


def _tag_sets(spellings: Sequence[str], separator: str | None) -> list[set[str]]:
    """Lists of one length that hold only 0 and 1 are flags for the tags 0, 1, 2 and so on."""
    lists = [
        members if (members := _listed(name)) is not None else name.split(separator)
        for name in spellings
    ]
    flags = {"0": False, "1": True, "False": False, "True": True}
    are_flags = all(len(one) == len(lists[0]) > 1 and {*one} <= flags.keys() for one in lists)
    if are_flags:
        return [{str(place) for place, flag in enumerate(one) if flags[flag]} for one in lists]
    return [{tag.strip() for tag in one} - {""} for one in lists]


def _separator(spellings: Sequence[str]) -> str | None:
    """The sign between tags, if the parts recur as tags do, unlike those of "Doe, Jane"."""
    for sign in (sign for sign in SEPARATORS if any(sign in name for name in spellings)):
        sets = [frozenset(map(str.strip, name.split(sign))) for name in spellings]
        counts = Counter(tag for tags in set(sets) for tag in tags)
        recur = 2 * sum(count > 1 for count in counts.values()) >= len(counts)
        is_reordered = len(set(sets)) < len(sets)
        if is_reordered or (recur and (sign == "|" or len(set(map(len, sets))) > 1)):
            return sign
    return None


def _any_separator(spellings: Sequence[str]) -> str | None:
    """Where the user says that there are tags. None stands for spaces."""
    return next((sign for sign in SEPARATORS if any(sign in name for name in spellings)), None)
