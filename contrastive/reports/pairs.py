"""The retrieval results of a run on pairs, and its examples."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from rich import box
from rich.table import Table

from contrastive.reports.results import (
    ERROR_TITLE,
    PAIR_RETRIEVAL,
    Rows,
    known,
    sample_size,
    sampling_error,
    section,
)
from contrastive.reports.style import percent
from contrastive.runs.run_folder import RunFolder

HEADLINES = ("hit_at_1", "hit_at_10", "mrr", "ndcg_at_10", "spearman")
BASELINES = {"untrained": "Starting towers", "most_popular": "Most popular", "chance": "Chance"}
TRAINED, PRETRAINED, SCORED = "Trained towers", "Pretrained towers", "The model"
EXAMPLES, SUSPECTS = "examples.json", "suspects.json"  # in the pictures' folder


class Direction(NamedTuple):
    title: str  # such as "caption to image"
    rows: Rows  # the trained towers, then the baselines
    queries: int = 0  # 0 if the run did not record how many

    @property
    def headlines(self) -> Rows:
        return {name: {k: row[k] for k in HEADLINES if k in row} for name, row in self.rows.items()}


def directions(summary: Mapping[str, Any]) -> list[Direction]:
    """The test results both ways. Empty for a run on images, or one without a test split."""
    baselines = section(summary, "baselines")
    names = BASELINES | ({"untrained": PRETRAINED} if summary.get("pretrained") else {})
    ours, widths = (
        SCORED if summary.get("kind") == "evaluate" else TRAINED,
        section(summary, "widths"),
    )
    sources = {ours: summary} | {f"At width {width}": section(widths, width) for width in widths}
    sources |= {name: section(baselines, key) for key, name in names.items()}
    found = []
    for way in ("query_to_key", "key_to_query"):
        rows = {
            name: row
            for name, source in sources.items()
            if (row := known(section(section(source, "retrieval"), way), PAIR_RETRIEVAL))
        }
        if ours in rows:
            title = _title(summary, way) + _sampling(summary, way)
            found.append(Direction(title, rows, sample_size(summary, way)))
    return found


def match_probabilities(summary: Mapping[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Each direction's title and fit."""
    fits = section(summary, "match_probability")
    return [(_title(summary, way), fits[way]) for way in fits if section(fits, way).get("bins")]


def _title(summary: Mapping[str, Any], way: str) -> str:
    columns = section(summary, "columns")
    return " to ".join(str(section(columns, r).get("heading", r)) for r in way.split("_to_"))


def _sampling(summary: Mapping[str, Any], way: str) -> str:
    counts = section(section(summary, "sampled"), f"test/{way}")
    error = section(section(summary, "retrieval"), way).get("ndcg_at_10_error")
    if not counts or error is None:
        return ""
    return f" (a sample of {counts['scored']:,} of {counts['of']:,}; nDCG@10 ± {percent(error)})"


def retrieval_table(found: list[Direction]) -> Table:
    table = Table("Test retrieval, %", box=box.SIMPLE_HEAD)
    shown = [key for key in HEADLINES if any(key in r for d in found for r in d.rows.values())]
    for key in shown:
        table.add_column(PAIR_RETRIEVAL[key].title, justify="right")
    for direction in found:
        table.add_row(direction.title, style="dim")
        for name, row in direction.rows.items():
            cells = (percent(row.get(key)) for key in shown)
            table.add_row(f"  {name}", *cells, style="bold" if name in (TRAINED, SCORED) else None)
        ours = next(iter(direction.rows.values()))
        if errors := sampling_error(ours, dict.fromkeys(shown, direction.queries)):
            table.add_row(f"  {ERROR_TITLE}", *(errors.get(key, "") for key in shown), style="dim")
    return table


def read_examples(folder: RunFolder, name: str = EXAMPLES) -> list[Any]:
    """Queries with their top results, or other items to show, if the run wrote any."""
    with suppress(OSError, ValueError):
        examples = json.loads((folder.pictures / name).read_bytes())
        return examples if isinstance(examples, list) else []
    return []
