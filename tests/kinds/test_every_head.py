"""Each kind's default encoder, and the speech models, train under every head and every noise."""

import copy
from itertools import cycle

import pytest
import pytorch_lightning as pl
import torch

from contrastive import ContrastiveModule, TableDataModule
from contrastive import encoders as e
from contrastive.cli.building.build import build
from contrastive.cli.help import options_of
from tests.kinds.signals import write_signals
from tests.learners import compose
from tests.tiny_models import tiny_model

ENCODERS = {
    "small_cnn": ("image", lambda items, _: e.small_cnn(8, [8, 8, 8, 8])),
    "rows": (["a", "b", "c"], lambda items, _: e.RowEncoder.fitted(items)),
    "adapter": ("text", lambda _, home: e.text_encoder(home / "bert", freeze="adapter")),
    "series": ("series", lambda items, _: e.SeriesEncoder.fitted(items, 128, widths=[8])),
    "whisper": ("audio", lambda _, home: e.speech_encoder(home / "whisper", silence=0.1)),
    "wav2vec2": ("audio", lambda _, home: e.speech_encoder(home / "wav2vec2")),
}
OF_TWO_VIEWS, OF_SCORED_PAIRS = ["byol", "vicreg"], ["cosent"]
WITH_NOISE = [head for head in options_of("head") if head not in OF_TWO_VIEWS + OF_SCORED_PAIRS]
CASES = [*zip(WITH_NOISE, cycle(options_of("noise"))), *zip(OF_TWO_VIEWS, cycle(["in_batch"]))]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    write_signals(folder := tmp_path_factory.mktemp("every_head"))
    for name in ("bert", "whisper", "wav2vec2"):
        tiny_model(name, folder)
    return folder


@pytest.fixture(scope="module", params=ENCODERS)
def start(request, home, table):
    column, make = ENCODERS[request.param]
    root = home / "signals.csv" if column in ("series", "audio") else table
    data = TableDataModule(root, input=column, labels="none", batch_size=4, workers=0)
    return data, make(None if column == "image" else data.training_items(), home)


@pytest.mark.parametrize(("head", "noise"), CASES)
def test_two_steps_move_the_encoder(start, head, noise):
    data, untrained = start
    config = compose(f"head={head}", f"noise={noise}", "recipe.noise_size=6")
    encoder = copy.deepcopy(untrained)
    module = ContrastiveModule(encoder, head=build(config.head), noise=build(config.noise))
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    pl.Trainer(max_steps=2, limit_val_batches=0, accelerator="cpu", **quiet).fit(module, data)
    assert all(weight.isfinite().all() for weight in module.parameters())
    assert not all(map(torch.equal, untrained.parameters(), encoder.parameters()))
