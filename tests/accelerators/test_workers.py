"""`data.workers` holds for every pass over the images, not only for training."""

import pytest
from pytorch_lightning import Trainer

from contrastive import ContrastiveModule, ImageDataModule
from contrastive.data import loader
from contrastive.encoders import small_cnn
from contrastive.training.callbacks import FinalEvaluation
from contrastive.training.quiet import quiet_lightning
from tests import runs
from tests.pairs import tables
from tests.tiny_models import tiny_model

STREAMED = "data.cache=none", "data.workers=0"


@pytest.fixture
def workers(monkeypatch):
    """The number of workers that each pass asks for."""
    asked, fetch = [], loader.fetch

    def spy(items, keys, workers, **_):
        asked.append(workers)
        return fetch(items, keys, 0)

    monkeypatch.setattr(loader, "fetch", spy)
    return asked


def test_train_and_probe(tmp_path, workers):
    data, run = [*runs.photo_folder(tmp_path / "photos"), *STREAMED], tmp_path / "run"
    assert runs.train(run, *data, "method=moco", "epochs=1", "monitor.pictures=true") == 0
    probe = "probe", f"checkpoint={run}", "logger=none", f"run_dir={tmp_path / 'probe'}"
    assert runs.main([*probe, *data, "monitor.pictures=false"]) == 0
    assert len(workers) > 5 and set(workers) == {0}


def test_pairs(tmp_path, workers):
    text = "key_encoder=transformers", f"key_encoder.name={tiny_model('bert', tmp_path)}"
    settings = *tables.caption_table(tmp_path), *text, *STREAMED, "trainer.max_steps=1"
    assert tables.train(tmp_path / "run", *settings, "trainer.precision=bf16-mixed") == 0
    assert len(workers) > 2 and set(workers) == {0}


def test_from_python(tmp_path, workers):
    runs.photo_folder(tmp_path)
    flags = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    with quiet_lightning():
        trainer = Trainer(accelerator="cpu", max_steps=1, callbacks=[FinalEvaluation()], **flags)
        data = ImageDataModule(tmp_path, batch_size=4, workers=3, cache="none")
        trainer.fit(ContrastiveModule(small_cnn(8, channels=[4], strides=[2])), data)
    assert len(workers) > 2 and set(workers) == {3}
