"""The measures in a summary, set against their baselines, and their tables for the terminal."""

import json
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

from rich import box
from rich.table import Table
from rich.text import Text

from contrastive.reports.style import is_number, number, percent
from contrastive.reports.uncertainty import margin, paired_margin
from contrastive.runs.run_folder import RunFolder

Summary = Mapping[str, Any]  # the content of summary.json, or a section of it


class Measure(NamedTuple):
    title: str
    meaning: str
    higher_is_better: bool = True
    is_share: bool = True  # shown in per cent

    def shown(self, value: object) -> str:
        return percent(value) if self.is_share else number(value)


PROBES = {
    "finetuned_top1": Measure("Fine-tuned", "A classifier trained together with the encoder"),
    "finetuned_r2": Measure(
        "Fine-tuned R²", "The share of the variance that is explained", is_share=False
    ),
    "finetuned_mae": Measure(
        "Fine-tuned MAE", "Mean absolute error; lower is better", False, False
    ),
    "finetuned_map": Measure("Fine-tuned mAP", "Average precision, as a mean over the labels"),
    "finetuned_f1": Measure("Fine-tuned F1", "Precision and recall of the predicted labels"),
    "linear_top1": Measure("Linear probe", "A linear classifier on frozen features"),
    "knn_top1": Measure("kNN", "A vote among the nearest training items"),
    "five_shot_top1": Measure("5 labels a class", "When labels are scarce"),
    "linear_r2": Measure(
        "Linear R²", "The share of the variance that is explained", is_share=False
    ),
    "linear_mae": Measure("Linear MAE", "Mean absolute error; lower is better", False, False),
    "linear_map": Measure("Linear mAP", "Average precision, as a mean over the labels"),
    "linear_f1": Measure("Linear F1", "Precision and recall of the predicted labels"),
    "knn_r2": Measure("kNN R²", "The mean of the nearest training items", is_share=False),
    "knn_map": Measure("kNN mAP", "A vote among the nearest training items"),
    "estimator_top1": Measure("Your probe", "The estimator in evaluation.probe"),
    "estimator_r2": Measure("Your probe's R²", "The estimator in evaluation.probe", is_share=False),
    "estimator_map": Measure("Your probe's mAP", "The estimator in evaluation.probe"),
}
LABEL_FREE = {
    "alignment": Measure("Alignment", "Distance between positives; lower is better", False, False),
    "uniformity": Measure(
        "Uniformity", "How evenly embeddings spread; lower is better", False, False
    ),
    "effective_rank": Measure(
        "Effective rank", "Directions in use; near 1 is collapse", is_share=False
    ),
}
BALANCED = {"balanced_top1": Measure("Balanced", "The classifier, with every class weighted alike")}
RETRIEVAL = {
    "hit_at_1": Measure("Hit@1", "The nearest item is right"),
    "hit_at_5": Measure("Hit@5", "One of the five nearest is"),
    "hit_at_10": Measure("Hit@10", "One of the ten nearest is"),
    "ndcg_at_10": Measure("nDCG@10", "The top ten, weighted by rank"),
    "map": Measure("mAP", "Mean average precision over the whole ranking"),
}
PAIR_RETRIEVAL = {
    "ndcg_at_10": Measure("nDCG@10", "The top ten, weighted by rank"),
    "mrr": Measure("MRR", "1 / rank of the first right result"),
    "hit_at_1": Measure("Hit@1", "The top result is right"),
    "hit_at_5": Measure("Hit@5", "One of the top five is right"),
    "hit_at_10": Measure("Hit@10", "One of the top ten is right"),
    "recall_at_1": Measure("Recall@1", "The share of the right results that comes first"),
    "recall_at_5": Measure("Recall@5", "The share of the right results in the top five"),
    "recall_at_10": Measure("Recall@10", "The share of the right results in the top ten"),
    "recall_at_100": Measure("Recall@100", "The share of the right results in the top hundred"),
    "spearman": Measure("Spearman", "How well cosines follow the order of the pairs' scores"),
}
SCORES = PROBES | PAIR_RETRIEVAL  # what runs are compared by
MEASURES = SCORES | LABEL_FREE
HEADLINES = ("hit_at_1", "hit_at_10", "mrr", "ndcg_at_10", "spearman")  # of pairs
NO_MEANS = ("spearman",)  # shares, but no means of the items' scores
DIRECTIONS = ("query_to_key", "key_to_query")
BASELINES = {
    "pixels": "Raw pixels",
    "patches": "Random patches",
    "raw": "Raw values",
    "frozen": "Frozen encoder",
    "constant": "Without features",
    "bm25": "BM25",
    "boosting": "Gradient boosting",
    "tfidf": "TF-IDF",
    "random_kernels": "Random kernels",
    "mfcc": "MFCC statistics",
}
ERROR_TITLE = "Sampling error, 95%"
PER_ITEM = "per_item"  # beside an evaluation's measures: each one's (N,) scores, and any "groups"
EXAMPLES, SUSPECTS = "examples.json", "suspects.json"  # in the pictures' folder


class Gain(NamedTuple):
    """Our score less the strongest baseline's."""

    baseline: str  # its title
    difference: float
    margin: float | None  # half the 95% interval, if there is one
    is_paired: bool

    @property
    def is_clear(self) -> bool:
        return self.margin is not None and abs(self.difference) > self.margin


@dataclass
class Scoreboard:
    """Test results of the model, beside those of its baselines."""

    title: str
    measures: Mapping[str, Measure]
    rows: dict[str, dict[str, float]]  # name -> measure -> value, with the model first
    baselines: list[str]  # names among the rows
    sizes: dict[str, int]  # measure -> the number of items behind it, or 0
    gains: Summary  # measure -> what `with_gains` recorded
    margins: Summary  # measure -> half the 95% interval of ours, where the run recorded it

    @property
    def ours(self) -> dict[str, float]:
        return next(iter(self.rows.values()))

    def error(self, key: str, row: Mapping[str, float] | None = None) -> float | None:
        """Half the 95% interval of a score, where its sample size gives one."""
        if key in self.margins:
            return self.margins[key] if is_number(self.margins[key]) else None
        if not self.sizes[key] or key in NO_MEANS or not self.measures[key].is_share:
            return None
        return margin((row or self.ours)[key], self.sizes[key])

    def gain(self, key: str) -> Gain | None:
        rivals = {name: self.rows[name][key] for name in self.baselines if key in self.rows[name]}
        if not rivals:
            return None
        name = _strongest(rivals, self.measures[key])
        difference = self.ours[key] - rivals[name]
        if is_number(paired := section(self.gains, key).get("margin")):
            return Gain(name, difference, paired, True)
        ours, theirs = self.error(key), self.error(key, self.rows[name])
        return Gain(name, difference, math.hypot(ours, theirs) if ours and theirs else None, False)


def section(values: Summary, *keys: str) -> dict[str, Any]:
    """A nested mapping, which is empty if it is missing or is something else."""
    found: Any = values
    for key in keys:
        found = found.get(key) if isinstance(found, Mapping) else None
    return found if isinstance(found, dict) else {}


def known(values: Summary, measures: Mapping[str, Measure]) -> dict[str, float]:
    """Those of the measures that have a number."""
    return {key: values[key] for key in measures if is_number(values.get(key))}


def sample_size(summary: Summary, scored: str) -> int:
    """How many items or queries are behind a result; 0 if the run did not record that.

    Args:
        scored: "validation", a test accuracy, or a direction of retrieval on the test split.
    """
    count = section(summary, "sample_sizes").get(scored)
    return count if isinstance(count, int) and count > 0 else 0


def baseline_title(summary: Summary, name: str) -> str:
    if name != "untrained":
        return BASELINES.get(name, name.replace("_", " ").capitalize())
    if section(summary, "columns"):
        return "Pretrained towers" if summary.get("pretrained") else "Starting towers"
    return "Pretrained encoder" if summary.get("pretrained") else "Untrained encoder"


def with_gains(results: Summary) -> dict[str, Any]:
    """An evaluation's results with `gains` in place of the items' scores.

    `gains` has the test results' shape. For each measure it holds the strongest `baseline`, our
    `difference` from it, and the `margin` of that difference's paired 95% interval.
    """
    gains: dict[str, Any] = {}
    for path in ((), *(("retrieval", way) for way in section(results, "retrieval"))):
        ours = section(results, *path)
        others = {n: section(results, "baselines", n, *path) for n in section(results, "baselines")}
        for key, measure in (MEASURES | BALANCED | RETRIEVAL).items():
            rivals = {name: row[key] for name, row in others.items() if is_number(row.get(key))}
            if not (rivals and is_number(ours.get(key))):
                continue
            name = _strongest(rivals, measure)
            gain = {"baseline": name, "difference": ours[key] - rivals[name]}
            items, theirs = _per_item(ours), _per_item(others[name])
            if len(items.get(key, ())) == len(theirs.get(key, ())) > 1:
                groups = section(items, "groups").get(key)
                gain["margin"] = paired_margin(items[key], theirs[key], groups, measure.is_share)
            reduce(lambda part, step: part.setdefault(step, {}), path, gains)[key] = gain
    return _without_items(results) | ({"gains": gains} if gains else {})


def probes(summary: Summary) -> Scoreboard | None:
    """None without labels."""
    layers = {
        f"Layer {name}": section(summary, "layers", name) for name in section(summary, "layers")
    }
    return _scoreboard(summary, "", PROBES | BALANCED, {"Trained encoder": summary} | layers)


def item_retrieval(summary: Summary) -> Scoreboard | None:
    """Retrieval among the test items."""
    return _scoreboard(summary, "", RETRIEVAL, {"Trained encoder": summary}, "item_to_item")


def directions(summary: Summary) -> list[Scoreboard]:
    """The test results of pairs, both ways. Empty for single items, or without a test split."""
    models = {"The model" if summary.get("kind") == "evaluate" else "Trained towers": summary}
    models |= {f"At width {w}": section(summary, "widths", w) for w in section(summary, "widths")}
    titles = {way: _title(summary, way) + _sampling(summary, way) for way in DIRECTIONS}
    found = (_scoreboard(summary, titles[way], PAIR_RETRIEVAL, models, way) for way in DIRECTIONS)
    return [board for board in found if board]


def sets(summary: Summary) -> dict[str, Summary]:
    """By name, the results of each of several sets of pairs, in the form of a summary."""
    found = section(summary, "sets")
    return {name: {"kind": summary.get("kind")} | section(found, name) for name in found}


def match_probabilities(summary: Summary) -> list[tuple[str, dict[str, Any]]]:
    """Each direction's title and fit."""
    fits = section(summary, "match_probability")
    return [(_title(summary, way), fits[way]) for way in fits if section(fits, way).get("bins")]


def shown_top5(summary: Summary) -> float | None:
    """The top-5 accuracy, unless there are so few classes that it must be 100%."""
    top5, classes = summary.get("linear_top5"), summary.get("classes")
    is_trivial = isinstance(classes, list) and len(classes) <= 5
    return top5 if is_number(top5) and not is_trivial else None


def read_examples(folder: RunFolder, name: str = EXAMPLES) -> list[Any]:
    """Queries with their top results, or other items to show, if the run wrote any."""
    with suppress(OSError, ValueError):
        examples = json.loads((folder.pictures / name).read_bytes())
        return examples if isinstance(examples, list) else []
    return []


def results_table(summary: Summary) -> Table:
    """Probes against the baselines; failing those retrieval, and else label-free measures."""
    if found := directions(summary):
        if each := sets(summary):  # one way is enough here, and the report has both
            boards = {"Mean of the sets": found} | {n: directions(one) for n, one in each.items()}
            found = [replace(ways[0], title=name) for name, ways in boards.items() if ways]
        return _table("Test retrieval, %", found, [k for k in HEADLINES if k in found[0].ours])
    probed, retrieved = probes(summary), item_retrieval(summary)
    if probed:
        is_accuracy = any(key.endswith("_top1") for key in probed.ours)
        table = _table("Test accuracy, %" if is_accuracy else "Test results", [probed], probed.ours)
        table.caption = "\n".join(_footnotes(summary, retrieved)) or None
        return table
    if retrieved:
        return _table("Test retrieval, %", [retrieved], retrieved.ours)
    table = Table("Without labels", box=box.SIMPLE_HEAD)
    table.add_column("Value", justify="right", style="bold")
    table.add_column("Meaning", style="dim")
    values = section(summary, "label_free")
    for key, measure in LABEL_FREE.items():
        table.add_row(measure.title, number(values.get(key)), measure.meaning)
    return table


def result_rows(summary: Summary) -> list[list[Any]]:
    """The test results for a dashboard: a header, the model and its baselines. Empty if none."""
    rows: dict[str, dict[str, float]] = {}
    for board in filter(None, (probes(summary), item_retrieval(summary), *directions(summary)[:1])):
        for name, row in board.rows.items():
            rows[name] = rows.get(name, {}) | row
    keys = list(dict.fromkeys(key for row in rows.values() for key in row))
    lines = [[name, *map(row.get, keys)] for name, row in rows.items()]
    return [["model", *keys], *lines] if rows else []


def _scoreboard(
    summary: Summary,
    title: str,
    measures: Mapping[str, Measure],
    models: Mapping[str, Summary],
    way: str | None = None,
) -> Scoreboard | None:
    path = ("retrieval", way) if way else ()
    if not known(section(summary, *path), measures):
        return None
    names = section(summary, "baselines")
    baselines = {baseline_title(summary, name): section(names, name) for name in names}
    rows = {k: known(section(v, *path), measures) for k, v in {**models, **baselines}.items()}
    rows = {name: row for name, row in rows.items() if row}
    sizes = {key: sample_size(summary, way or key) for key in measures}
    rivals = [name for name in baselines if name in rows]
    return Scoreboard(
        title,
        measures,
        rows,
        rivals,
        sizes,
        section(summary, "gains", *path),
        section(summary, *path, "margins"),
    )


def _strongest(scores: Mapping[str, float], measure: Measure) -> str:
    return (max if measure.higher_is_better else min)(scores, key=scores.__getitem__)


def _per_item(scores: Summary) -> Summary:
    """What stands under `PER_ITEM`, or the same from the attributes of retrieval's `Measures`."""
    if (items := getattr(scores, "per_item", None)) is None:
        return section(scores, PER_ITEM)
    groups = getattr(scores, "groups", None)
    return items | {"groups": dict.fromkeys(items, groups)}


def _without_items(results: Summary) -> dict[str, Any]:
    return {
        key: _without_items(value) if isinstance(value, Mapping) else value
        for key, value in results.items()
        if not (key == PER_ITEM and isinstance(value, Mapping))  # a class may have that name
    }


def _title(summary: Summary, way: str) -> str:
    roles = way.split("_to_")
    return " to ".join(str(section(summary, "columns", r).get("heading", r)) for r in roles)


def _sampling(summary: Summary, way: str) -> str:
    counts = section(summary, "sampled", f"test/{way}")
    error = section(summary, "retrieval", way).get("ndcg_at_10_error")
    if not counts or error is None:
        return ""
    return f" (a sample of {counts['scored']:,} of {counts['of']:,}; nDCG@10 ± {percent(error)})"


def _footnotes(summary: Summary, retrieved: Scoreboard | None) -> Iterator[str]:
    if (top5 := shown_top5(summary)) is not None:
        yield f"  Linear probe, top-5: {percent(top5)}%"
    if shots := section(summary, "shots"):
        yield "  By labels a class: " + ", ".join(f"{n}: {percent(shots[n])}%" for n in shots)
    for place, (name, row) in enumerate(retrieved.rows.items() if retrieved else ()):
        hit, ndcg, precision = (percent(row.get(key)) for key in ("hit_at_1", "ndcg_at_10", "map"))
        title = name if place else "Retrieval among test items"
        yield f"  {title}: hit@1 {hit}%, nDCG@10 {ndcg}%, mAP {precision}%"


def _table(title: str, boards: Sequence[Scoreboard], keys: Collection[str]) -> Table:
    table, measures = Table(title, box=box.SIMPLE_HEAD, caption_justify="left"), boards[0].measures
    for key in keys:
        table.add_column(measures[key].title, justify="right")
    for board in boards:
        indent = "  " if board.title else ""
        if board.title:
            table.add_row(Text(board.title), style="dim")
        for name, row in board.rows.items():
            cells = (measures[key].shown(row.get(key)) for key in keys)
            table.add_row(indent + name, *cells, style="bold" if row is board.ours else None)
        if any(errors := [board.error(key) if key in board.ours else None for key in keys]):
            pairs = zip(keys, errors, strict=True)
            cells = (f"±{measures[key].shown(error)}" if error else "" for key, error in pairs)
            table.add_row(indent + ERROR_TITLE, *cells, style="dim")
    return table
