"""A run as a report sees it, at whatever stage it has reached."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, islice
from statistics import fmean
from typing import Any, NamedTuple

from contrastive.reports.results import (
    HEADLINES,
    LABEL_FREE,
    PROBES,
    SCORES,
    baseline_title,
    known,
    section,
)
from contrastive.runs.run_folder import RunFolder, iterate_rows

Column = tuple[str, str]  # a split, or a baseline on the test split; and a measure
Points = Sequence[tuple[float, float]]  # (step, value)

ROWS_AT_ONCE, MAX_POINTS = 10_000, 150
LARGEST = 1e100  # beyond this a curve has diverged, and arithmetic on it may overflow
# With the same rows, these still change what a validation score measures.
QUESTION_KEYS = re.compile(r"data\.(corpus|max_queries|task|(columns\.)?label)")


class ValidationSet(NamedTuple):
    """Hashes of a run's validation rows, and of what was asked about them."""

    places: int | None  # of their source, and their names or positions in it
    contents: int | None  # of their checksums, which outlast a move
    question: int

    def matches(self, other: "ValidationSet") -> bool:
        is_copy = self.contents is not None and self.contents == other.contents
        return self.question == other.question and (is_copy or self.places == other.places)


class Record:
    def __init__(self, folder: RunFolder, name: str) -> None:
        self.folder, self.name = folder, name
        self.summary = summary = folder.read_summary()
        self.settings = _leaves(folder.read_config())
        self.kind = str(summary.get("kind", "train"))
        self.status = str(summary.get("status", "running"))
        self.choices = {k: str(v) for k, v in section(summary, "choices").items() if v is not None}
        self.warnings = found if isinstance(found := summary.get("warnings"), list) else []
        objective = section(summary, "objective").get("name")
        self.objective = re.split("[./]", objective)[-1] if isinstance(objective, str) else None
        shown = {key: SCORES[key] for key in (*PROBES, *HEADLINES, self.objective) if key in SCORES}
        self.results = {
            "validation": known(section(summary, "validation"), shown),
            "test": known(_tested(summary), shown),
            "label_free": known(section(summary, "label_free"), LABEL_FREE),
        }
        baselines = section(summary, "baselines")
        tested = {name: known(_tested(section(baselines, name)), shown) for name in baselines}
        self.baselines = {name: scores for name, scores in tested.items() if scores}
        self.has_ended = self.status == "finished" or any(self.results.values())
        self.validation_set = self._validation_set()
        summary.pop("confusion", None)  # the largest part by far, and drawn already
        self.curves = _read_curves(folder)
        # While a run goes on, its metrics are newer than its summary.
        is_ahead = self.curves and (self.status == "running" or not summary.get("steps"))
        self.steps = self.curves["step"][-1][0] if is_ahead else summary.get("steps")

    def score(self, column: Column) -> float | None:
        source, key = column
        return (self.results | self.baselines).get(source, {}).get(key)

    def baseline_title(self, name: str) -> str:
        return baseline_title(self.summary, name)

    def _validation_set(self) -> ValidationSet:
        asked = {(k, v) for k, v in self.settings.items() if QUESTION_KEYS.fullmatch(k)}
        asked = {(key, value) for key, value in asked if value not in ("null", "auto")}
        question = hash((frozenset(asked), str(self.summary.get("classes") or "")))
        try:
            record = json.loads(self.folder.splits.read_bytes())
            split = record["splits"]["validation"]
            checksums = sorted(split.pop("checksums", None) or ())
        except (OSError, ValueError, KeyError, TypeError):  # as with a loader of the user's
            return ValidationSet(None, None, question)
        # A huge split lists no members, and then its size and seed stand for them.
        members = split.get("members") or [split, self.settings.get("data.split_seed")]
        places = json.dumps([*map(record.get, ("source", "root", "rows")), members])
        return ValidationSet(hash(places), hash(tuple(checksums)) if checksums else None, question)


def thin(points: Points) -> Points:
    """A long series as the means of equal stretches, between its true first and last points."""
    if len(points) <= MAX_POINTS + 2:
        return points
    size = -(-len(points) // MAX_POINTS)
    stretches = (points[start : start + size] for start in range(0, len(points), size))
    means = [(fmean(x for x, _ in part), fmean(y for _, y in part)) for part in stretches]
    return [points[0], *means, points[-1]]


def _tested(scores: Mapping[str, Any]) -> dict[str, Any]:
    retrieval = section(scores, "retrieval")
    return {**scores, **section(retrieval, "item_to_item"), **section(retrieval, "query_to_key")}


def _read_curves(folder: RunFolder) -> dict[str, list[tuple[float, float]]]:
    """Each column's points. A long file is thinned as it is read, and never held whole."""
    curves: dict[str, list[tuple[float, float]]] = defaultdict(list)
    rows = iterate_rows(folder.metrics)
    while block := list(islice(rows, ROWS_AT_ONCE)):
        for column in dict.fromkeys(chain.from_iterable(block)):
            points = [
                (row["step"], row[column])
                for row in block
                if abs(row.get(column, LARGEST)) < LARGEST
            ]
            if points:
                curves[column] += thin(points)
    return curves


def _leaves(config: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Nested settings by dotted name, with values as the command line would give them."""
    leaves: dict[str, str] = {}
    for key, value in config.items():
        if isinstance(value, Mapping):
            leaves |= _leaves(value, f"{prefix}{key}.")
        elif value is None or isinstance(value, bool):
            leaves[f"{prefix}{key}"] = {None: "null", True: "true", False: "false"}[value]
        else:
            leaves[f"{prefix}{key}"] = str(value)
    return leaves
