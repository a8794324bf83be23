"""Finding wrong labels."""

import torch

from contrastive.evaluation import suspects
from contrastive.evaluation.linear import Labelled
from contrastive.evaluation.suspects import suspect_labels

CPU = torch.device("cpu")


def clusters(rows, width, classes=4):
    y = torch.arange(rows) % classes
    return 6 * torch.eye(classes, width)[y] + torch.randn(rows, width), y


def test_flipped_labels_come_first_with_their_true_class(monkeypatch):
    monkeypatch.setattr(suspects, "MAX_LOGITS", 200)  # several blocks
    monkeypatch.setattr(suspects, "MAX_VOTERS", 150)
    x, true = clusters(300, 8)
    y, flipped = true.clone(), torch.randperm(300)[:12]
    y[flipped] = (y[flipped] + 1) % 4
    found = suspect_labels(Labelled(x, y), 4, CPU)
    assert set(found.rows[:12].tolist()) == set(flipped.tolist())
    assert found.predicted[:12].equal(true[found.rows[:12]])
    assert len(found.rows) < 16
    assert (found.confidence.diff() <= 0).all()
    assert found.confidence[11] > 0.9


def test_no_probe_sees_the_label_that_it_judges():
    """With more features than rows, one that did would agree with every random label."""
    found = suspect_labels(Labelled(torch.randn(80, 200), torch.arange(80) % 4), 4, CPU)
    assert len(found.rows) > 45


def test_a_class_of_one_row_is_not_a_mistake():
    x, y = clusters(41, 8)
    y[0] = 5
    assert 0 not in suspect_labels(Labelled(x, y), 6, CPU).rows
    assert not len(suspect_labels(Labelled(x[:2], y[:2]), 6, CPU).rows)
