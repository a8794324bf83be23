"""The baselines that a kind names."""

import json

import numpy as np
import pytest
import torch
from sklearn.dummy import DummyClassifier
from sklearn.preprocessing import FunctionTransformer

from contrastive import TableDataModule
from contrastive.evaluation.estimators import score_estimator
from contrastive.evaluation.probes import evaluate
from contrastive.modalities.vector.boosting import boosting
from contrastive.modalities.vector.kind import Vectors
from contrastive.modality import Estimator, Problem
from contrastive.reports.results import probes


def loaded(tmp_path, rows, columns):
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    module = TableDataModule(tmp_path / "rows.jsonl", input=columns)
    module.training_items()
    return module, module.data


def quadrants(task, count=300):
    """Labels that depend on the product of two signs, which no linear model can tell."""
    rows = []
    for a, b in np.random.default_rng(0).normal(size=(count, 2)).tolist():
        tags = ["same" if a * b > 0 else "mixed"]
        label = {"top1": tags[0], "r2": (a * b > 0) + a / 100, "map": [*tags, "all"]}[task]
        side = "left" if b < 0 else "right"
        rows.append({"a": a, "side": side, "never": None, "vector": [a, b], "label": label})
    return rows


def evaluated(tmp_path, rows, columns):
    module, data = loaded(tmp_path, rows, columns)
    encoder = data.column.modality.encoder(module.training_items())
    return evaluate(encoder, encoder, data), data


@pytest.mark.parametrize(
    ("measure", "columns"), [("top1", ["a", "side", "never"]), ("r2", "vector"), ("map", "vector")]
)
def test_boosting_finds_what_a_linear_model_of_the_values_cannot(tmp_path, measure, columns):
    results, _ = evaluated(tmp_path, quadrants(measure), columns)
    key, baselines = f"linear_{measure}", results["baselines"]
    assert baselines["boosting"][key] > baselines["raw"][key] + 0.15
    assert baselines["boosting"]["validation"][key] > baselines["raw"]["validation"][key]
    assert probes(results).rows["Gradient boosting"][key] == baselines["boosting"][key]
    assert results["gains"][key]["margin"] > 0


@pytest.mark.parametrize("words", [("red", "blue"), ("红色", "蓝天")])
def test_tfidf_reads_words_with_or_without_spaces(tmp_path, words):
    gap = " " if words[0].isascii() else ""
    rows = [{"text": f"{n}{gap}{words[n % 2]}{gap}x{n}", "label": "ab"[n % 2]} for n in range(60)]
    _, data = loaded(tmp_path, rows, "text")
    baseline = data.column.modality.baselines(None, None, len(rows))["tfidf"]
    assert score_estimator(baseline, data)["linear_top1"] == 1


def test_a_kind_fits_its_baselines_on_training_items_only(tmp_path, monkeypatch):
    seen = []

    def baselines(self, encoder, sample, count):
        seen.append(sample(10_000))
        majority = Estimator(FunctionTransformer(), lambda problem: DummyClassifier())
        return {"product": lambda x: x.prod(1, keepdim=True).sign(), "majority": majority}

    monkeypatch.setattr(Vectors, "baselines", baselines)
    results, data = evaluated(tmp_path, quadrants("top1"), "vector")
    fit = data.fit[torch.arange(len(data.fit))].items
    assert sorted(seen[0].tolist()) == sorted(fit.tolist())
    assert results["baselines"]["product"]["knn_top1"] == 1
    majority = results["baselines"]["majority"]
    share = (data.test.labels == data.train.labels.mode().values).double().mean().item()
    assert (majority["linear_top1"], majority["balanced_top1"]) == pytest.approx((share, 0.5))


def test_boosting_is_shortened_and_then_dropped_as_its_cost_grows():
    def model(columns, classes):
        return boosting(torch.as_tensor).model(Problem("classification", 10_000, columns, classes))

    assert model(14, 2).max_iter == 100 > model(64, 10).max_iter
    assert model(768, 77) is None
