"""Every kind of run records its gain over the strongest baseline, with a paired interval."""

import json

import numpy as np
import pytest
import torch
from scipy import stats

from contrastive.cli.main import main
from contrastive.data.split import Relatives
from contrastive.evaluation.scores import FeatureSplits, score_features
from contrastive.reports.results import section, with_gains
from tests.runs import QUIET, npz_data, summary

PAIRS = "train data=pairs data.query=a data.key=b epochs=1"
ROWS = "train data=table data.input=a epochs=1"


def test_the_interval_is_that_of_the_groups_differences():
    y, relatives = torch.arange(1200) // 10 % 2, [Relatives(), Relatives(torch.arange(600) // 10)]

    def scores(signal):
        x = torch.randn(120, 4).repeat_interleave(10, dim=0)  # a group's rows are copies
        splits = FeatureSplits.of(x + y[:, None] * signal, y, [500, 100, 600], refit=True)
        return score_features(splits._replace(relatives=relatives), ["a", "b"], x.device)[0]

    ours, raw = scores(1.0), scores(0.3)
    gains = with_gains(ours | {"baselines": {"raw": raw}})["gains"]
    for key in "linear_top1", "knn_top1", "balanced_top1":
        first_rows = (one["per_item"][key][::10].numpy() for one in (ours, raw))
        low, high = stats.ttest_rel(*first_rows).confidence_interval()
        assert gains[key]["difference"] == pytest.approx((low + high) / 2)
        assert gains[key]["margin"] == pytest.approx((high - low) / 2, rel=0.05)


@pytest.mark.parametrize(
    ("words", "path", "key"),
    [
        ("probe encoder=small_cnn data.image_size=8", [], "linear_top1"),
        ("finetune encoder=small_cnn data.image_size=8 epochs=1", [], "finetuned_top1"),
        (PAIRS, ["retrieval", "query_to_key"], "ndcg_at_10"),
        (f"{ROWS} data.positives=p", ["retrieval", "item_to_item"], "mrr"),
        (f"{ROWS} data.columns.label=y", [], "linear_r2"),
    ],
    ids=["probe", "finetune", "pairs", "positives", "regression"],
)
def test_a_run_records_it(tmp_path, words, path, key):
    data = npz_data(tmp_path)
    if "data=" in words:
        vectors = np.random.default_rng(0).normal(size=(60, 2, 3)).tolist()
        rows = [{"a": a, "b": b, "y": b[0]} for a, b in vectors]
        rows = [row | {"p": i // 3} for i, row in enumerate(rows)] if "=p " in f"{words} " else rows
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
        data = [f"data.root={tmp_path}/rows.jsonl"]
    assert main([*words.split(), *data, *QUIET[:2], f"run_dir={tmp_path}/run"]) == 0
    found = summary(tmp_path / "run")
    rows = {name: section(found, "baselines", name, *path) for name in found["baselines"]}
    scores = {name: row[key] for name, row in rows.items() if key in row}
    gain = section(found, "gains", *path)[key]
    assert scores[gain["baseline"]] == max(scores.values())
    assert gain["difference"] == pytest.approx(section(found, *path)[key] - max(scores.values()))
    assert gain["margin"] > 0 and "per_item" not in str(found)
    assert "paired 95% interval" in (tmp_path / "run/report.html").read_text()
