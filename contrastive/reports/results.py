"""The measures in a summary, and their table for the terminal."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rich import box
from rich.table import Table

from contrastive.reports.style import is_number, number, percent
from contrastive.reports.uncertainty import margin

Rows = dict[str, dict[str, float]]  # features -> measure -> value


class Measure(NamedTuple):
    title: str
    meaning: str
    higher_is_better: bool = True


ACCURACIES = {
    "finetuned_top1": Measure("Fine-tuned", "A classifier trained together with the encoder"),
    "linear_top1": Measure("Linear probe", "A linear classifier on frozen features"),
    "knn_top1": Measure("kNN", "A vote among the nearest training items"),
    "five_shot_top1": Measure("5 labels a class", "When labels are scarce"),
}
LABEL_FREE = {
    "alignment": Measure("Alignment", "Distance between positives; lower is better", False),
    "uniformity": Measure("Uniformity", "How evenly embeddings spread; lower is better", False),
    "effective_rank": Measure("Effective rank", "Directions in use; near 1 is collapse"),
}
BALANCED = {"balanced_top1": Measure("Balanced", "The classifier, with every class weighted alike")}
TEST_ACCURACIES = ACCURACIES | BALANCED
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
    "spearman": Measure("Spearman", "How well cosines follow the order of the pairs' scores"),
}
SHARES = ACCURACIES | PAIR_RETRIEVAL  # what runs are compared by, as percentages
BASELINES = {
    "untrained": "Untrained encoder",
    "pixels": "Raw pixels",
    "raw": "Raw values",
    "frozen": "Frozen encoder",
}
ERROR_TITLE = "Sampling error, 95%"
TRAINED, PRETRAINED = "Trained encoder", "Pretrained encoder"


def section(values: Mapping[str, Any], key: str) -> dict[str, Any]:
    """A nested mapping, which is empty if it is missing or is something else."""
    return found if isinstance(found := values.get(key), dict) else {}


def known(values: Mapping[str, Any], measures: Mapping[str, Measure]) -> dict[str, float]:
    """Those of the measures that have a number."""
    return {key: values[key] for key in measures if is_number(values.get(key))}


def sample_size(summary: Mapping[str, Any], scored: str) -> int:
    """How many items or queries are behind a result; 0 if the run did not record that.

    Args:
        scored: "validation", a test accuracy, or a direction of retrieval on the test split.
    """
    count = section(summary, "sample_sizes").get(scored)
    return count if isinstance(count, int) and count > 0 else 0


def sampling_error(scores: Mapping[str, float], sizes: Mapping[str, Any]) -> dict[str, str]:
    """Such as "±2.1", in points, for each score whose sample size is known."""
    counts = {key: sizes[key] for key in scores if type(sizes.get(key)) is int and sizes[key] > 0}
    counts.pop("spearman", None)  # which is no mean of scores
    return {key: f"±{percent(margin(scores[key], count))}" for key, count in counts.items()}


def accuracies(summary: Mapping[str, Any]) -> Rows:
    """Test accuracies by the features' name, baselines last. Empty without labels."""
    return _rows(summary, lambda scores: known(scores, TEST_ACCURACIES))


def item_retrieval(summary: Mapping[str, Any]) -> Rows:
    """The same for retrieval among the test items."""
    return _rows(summary, _retrieval)


def start_name(summary: Mapping[str, Any]) -> str:
    """What to call the encoder as it was before the first step."""
    if "frozen" in section(summary, "baselines"):
        return BASELINES["frozen"]
    return PRETRAINED if summary.get("pretrained") else BASELINES["untrained"]


def shown_top5(summary: Mapping[str, Any]) -> float | None:
    """The top-5 accuracy, unless there are so few classes that it must be 100%."""
    top5, classes = summary.get("linear_top5"), summary.get("classes")
    is_trivial = isinstance(classes, list) and len(classes) <= 5
    return top5 if is_number(top5) and not is_trivial else None


def _rows(
    summary: Mapping[str, Any], pick: Callable[[Mapping[str, Any]], dict[str, float]]
) -> Rows:
    if not (trained := pick(summary)):
        return {}
    names = BASELINES | {"untrained": start_name(summary)}
    rows = {name: pick(section(section(summary, "baselines"), key)) for key, name in names.items()}
    return {TRAINED: trained} | {name: row for name, row in rows.items() if row}


def _retrieval(scores: Mapping[str, Any]) -> dict[str, float]:
    return known(section(section(scores, "retrieval"), "item_to_item"), RETRIEVAL)


def _fill(
    table: Table, title: str, measures: Mapping[str, Measure], rows: Rows, sizes: Mapping[str, Any]
) -> None:
    shown = {key: measure for key, measure in measures.items() if key in rows[TRAINED]}
    table.add_column(title)
    for measure in shown.values():
        table.add_column(measure.title, justify="right")
    for name, row in rows.items():
        cells = (percent(row.get(key)) for key in shown)
        table.add_row(name, *cells, style="bold" if name == TRAINED else None)
    if errors := sampling_error(rows[TRAINED], sizes):
        table.add_row(ERROR_TITLE, *(errors.get(key, "") for key in shown), style="dim")


def results_table(summary: Mapping[str, Any]) -> Table:
    """Accuracies against the baselines; failing those retrieval, and else label-free measures."""
    table = Table(box=box.SIMPLE_HEAD, caption_justify="left")
    retrieved = item_retrieval(summary)
    if rows := accuracies(summary):
        _fill(table, "Test accuracy, %", TEST_ACCURACIES, rows, section(summary, "sample_sizes"))
        lines = []
        if (top5 := shown_top5(summary)) is not None:
            lines.append(f"  Linear probe, top-5: {percent(top5)}%")
        if retrieved:
            for name, row in list(retrieved.items())[:2]:
                hit, gain, precision = (
                    percent(row.get(k)) for k in ("hit_at_1", "ndcg_at_10", "map")
                )
                title = "Retrieval among test items" if name == TRAINED else name
                lines.append(f"  {title}: hit@1 {hit}%, nDCG@10 {gain}%, mAP {precision}%")
        table.caption = "\n".join(lines) or None
    elif retrieved:
        _fill(
            table,
            "Test retrieval, %",
            RETRIEVAL,
            retrieved,
            dict.fromkeys(RETRIEVAL, sample_size(summary, "item_to_item")),
        )
    else:
        table.add_column("Without labels")
        table.add_column("Value", justify="right", style="bold")
        table.add_column("Meaning", style="dim")
        values = section(summary, "label_free")
        for key, measure in LABEL_FREE.items():
            table.add_row(measure.title, number(values.get(key)), measure.meaning)
    return table
