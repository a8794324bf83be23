"""`samples_per_class` in whole runs."""

import signal
from collections import Counter

import numpy as np
import pytest
import torch

from contrastive import ImageDataModule
from contrastive.data.order import BalancedOrder
from contrastive.runs.migrate import migrate_settings
from tests.runs import assert_same_state, checkpoint, fault, noise_images, train

SUPCON = ["method=supcon", "batch_size=16", "data.test_fraction=0", "monitor.every_n_steps=0"]


@pytest.fixture
def identities(tmp_path):
    """Twenty classes of five images."""
    np.savez(tmp_path / "people.npz", images=noise_images(100), labels=np.arange(100) % 20)
    return tmp_path / "people.npz"


def test_supcon_chooses_balanced_batches_and_resumes_exactly(identities, tmp_path, capsys):
    settings = [*SUPCON, "data=npz", f"data.root={identities}"]
    assert train(tmp_path / "whole", *settings, "samples_per_class=4") == 0
    assert "samples_per_class" not in capsys.readouterr().out
    run = tmp_path / "broken"
    assert train(run, *settings, fault("Signal", 8, number=int(signal.SIGTERM))) != 0
    assert "are drawn with samples_per_class=4" in capsys.readouterr().out
    assert train(run, *settings, "resume=true") == 0
    assert_same_state(tmp_path / "whole", run)

    assert train(tmp_path / "plain", *settings, "samples_per_class=null") == 0
    with pytest.raises(AssertionError):
        assert_same_state(tmp_path / "whole", tmp_path / "plain")
    released = checkpoint(run)["run"]["settings"]
    del released["samples_per_class"]
    assert migrate_settings(released)["samples_per_class"] is None


def test_hidden_labels_do_not_shape_the_batches(identities):
    options = {"samples_per_class": 2, "test_fraction": 0, "validation_fraction": 0.2}
    module = ImageDataModule(identities, 8, 20, **options)
    module.setup()
    hidden = module.data.validation_ids
    assert isinstance(module.order, BalancedOrder) and len(hidden) == 20
    assert (module.order.labels[hidden] == -1).all()
    for batch in module.train_dataloader():
        assert (batch.labels[torch.isin(batch.ids, hidden)] == -1).all()
        counts = Counter(batch.labels.tolist())
        assert counts.pop(-1) == 4 and set(counts.values()) == {2}
