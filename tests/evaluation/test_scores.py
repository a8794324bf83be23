import json

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import balanced_accuracy_score

from contrastive.data import Folder, load_data
from contrastive.encoders import plain_cnn
from contrastive.evaluation import linear, probes, scores
from contrastive.evaluation.linear import fit_discriminant
from contrastive.evaluation.scores import FeatureSplits, score_features
from contrastive.reports import figures
from contrastive.reports.report import write_report
from contrastive.reports.results import results_table, with_gains
from contrastive.runs.run_folder import RunFolder
from tests.runs import photo_folder

CPU = torch.device("cpu")


def clusters(labels, width=16, noise=0.05):
    random = torch.Generator().manual_seed(0)
    centres = torch.randn(int(labels.max()) + 1, width, generator=random)
    return centres[labels] + noise * torch.randn(len(labels), width, generator=random)


def score(x, y, sizes):
    classes = [str(number) for number in range(int(y.max()) + 1)]
    return score_features(FeatureSplits.of(x, y, sizes, refit=True), classes, CPU)


def test_rare_classes_with_nothing_to_learn_are_balanced_at_a_half():
    y = (torch.arange(600) % 20 == 0).long()
    found, _ = score(torch.ones(600, 4), y, [420, 60, 120])
    assert (found["linear_top1"], found["balanced_top1"]) == (pytest.approx(0.95), 0.5)


def test_balanced_accuracy_is_scikit_learns():
    y = torch.tensor([0, 0, 0, 1, 1, 2]).repeat(30)
    x = clusters(y, width=2, noise=1)
    found, probe = score(x, y, [90, 30, 60])
    expected = balanced_accuracy_score(y[120:], probe.model.rank(x[120:])[:, 0])
    assert found["balanced_top1"] == pytest.approx(expected) != found["linear_top1"]
    assert probe.held_out.accuracy(probe.validation) == found["validation"]["linear_top1"]


def test_new_classes_count_in_retrieval_and_not_in_accuracy():
    y = torch.tensor([0, 1] * 10 + [4, 5] * 2 + [0, 1, 2, 3] * 3)
    found, _ = score(clusters(y), y, [20, 4, 12])
    assert (found["linear_top1"], found["knn_top1"], found["classified_items"]) == (1, 1, 6)
    assert found["retrieval"]["item_to_item"]["map"] == pytest.approx(1)
    assert "retrieval" in found["validation"] and "linear_top1" not in found["validation"]


def test_test_identities_that_train_lacks(tmp_path, monkeypatch, capsys):
    names = "../train/ann", "../train/bob", "cy", "di", "ed"
    (tmp_path / "photos/test").mkdir(parents=True)
    photo_folder(tmp_path / "photos/test", names, each=3)
    data, encoder = load_data(Folder(tmp_path / "photos"), image_size=8), plain_cnn(8, [8], [1])
    assert "9 of the 9 test images have classes that no" in capsys.readouterr().out
    results = probes.evaluate(encoder, encoder, data)
    assert results["linear_top1"] is None
    assert results["baselines"]["pixels"]["retrieval"]["item_to_item"]["hit_at_1"] == 1
    assert results_table(results).columns[0].header == "Test retrieval, %"
    RunFolder(tmp_path / "run").write_summary(results)
    assert "mAP" in write_report(tmp_path / "run").read_text()

    monkeypatch.setattr("contrastive.modalities.image.kind.MOST_RAW", 10)
    assert "retrieval" not in probes.evaluate(encoder, encoder, data)["baselines"]["pixels"]


def test_the_discriminant_is_scikit_learns_where_rows_are_many():
    y = torch.tensor([0, 0, 1, 3]).repeat(2000)
    x = clusters(y, width=3, noise=1) @ torch.tensor([[1.0, 0.5, 0], [0, 2, 0], [0, 1, 1]]) + 9
    weight, bias = fit_discriminant(x, y, 4, CPU)
    expected = LinearDiscriminantAnalysis().fit(x.numpy(), y).predict_proba(x.numpy())
    np.testing.assert_allclose((x @ weight + bias).softmax(1)[:, [0, 1, 3]], expected, atol=0.005)


@pytest.mark.parametrize(("count", "each"), [(1_100, 1), (1_100, 2), (5_001, 2)])
def test_many_small_classes_are_solved_in_closed_form_and_written_compactly(
    tmp_path, monkeypatch, count, each
):
    monkeypatch.delattr(linear, "Regression")
    y = torch.arange(count).repeat(each + 1)
    found, _ = score(clusters(y), y, [each * count, 0, count])
    assert (found["linear_method"], found["linear_top1"], found["five_shot_top1"]) == ("lda", 1, 1)
    folder = RunFolder(tmp_path)
    folder.write_summary(with_gains(found))
    saved = json.loads(folder.summary.read_text())["confusion"]
    if count > 5_000:
        assert saved == {"size": count, "cells": [[i, i, 1] for i in range(count)]}
        assert figures.confusion(saved, []).startswith(b"\x89PNG")
    else:
        assert np.array_equal(saved, np.eye(count))
    assert folder.summary.stat().st_size < (60 * count if count > 5_000 else 2.1 * count**2)


def test_a_penalty_chosen_on_a_sample_does_as_well(monkeypatch):
    y = torch.arange(5_000) % 3
    x = clusters(y, width=8, noise=3)
    whole = score(x, y, [3_500, 500, 1_000])[0]["linear_top1"]
    monkeypatch.setattr(linear, "ROWS_FOR_TUNING", 500)
    assert score(x, y, [3_500, 500, 1_000])[0]["linear_top1"] == pytest.approx(whole, abs=0.01)


def test_knn_scores_a_sample_of_a_large_test_split(monkeypatch):
    monkeypatch.setattr(scores, "MAX_CPU_QUERIES", 7)
    monkeypatch.setattr(
        scores, "knn_hits", lambda _, asked, *__, **___: torch.tensor([1.0 * len(asked.y)])
    )
    y = torch.arange(40) % 2
    assert score(clusters(y), y, [20, 0, 20])[0]["knn_top1"] == 7
