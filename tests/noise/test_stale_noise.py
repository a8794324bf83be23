"""Stored noise without a momentum encoder, through the command and from Python."""

import pytest
import torch

from contrastive import ContrastiveModule
from contrastive.cli.main import main
from contrastive.data import Batch
from contrastive.encoders import plain_cnn
from contrastive.heads import InfoNCE, NegativeSampling
from contrastive.methods import OwnBankRow, QueryKey
from contrastive.modalities.image.pixels import Pixels
from contrastive.noise import Bank, Queue
from tests.runs import summary


@pytest.mark.parametrize(
    ("parts", "noise_rows"),
    [
        ({"noise": Bank(20), "head": InfoNCE()}, 16 + 20),
        ({"noise": Queue(8)}, 16 + 8),
        ({"noise": Bank(20), "head": NegativeSampling()}, 16 + 4),
        ({"noise": Bank(20, with_batch=False)}, 20),
        ({"noise": Bank(20), "pairing": QueryKey(), "momentum": 0.9}, 20),
        ({"noise": Bank(20), "pairing": OwnBankRow()}, 20),
    ],
)
def test_which_negatives_a_module_uses(parts, noise_rows):
    learner = ContrastiveModule(plain_cnn(8, [4], [2]), **parts).learner
    learner.allocate(8)
    ids, generator = torch.arange(8), torch.Generator()
    batch = Batch(Pixels.of(torch.randint(256, (8, 3, 8, 8), dtype=torch.uint8)), ids, ids)
    views = learner.plan(batch, generator)
    learner.fill(batch, views)
    (problem,) = learner(batch, views, generator).problems
    assert len(problem.noise) == noise_rows


@pytest.mark.usefixtures("every_draw")
def test_a_bank_under_simclr_learns_the_digits(tmp_path):
    small = ["data.image_size=8", "encoder.channels=[16,32]", "encoder.strides=[1,2]", "epochs=16"]
    quiet = ["logger=none", "monitor.pictures=false", "monitor.every_n_steps=0"]
    alone = ["noise.with_batch=false", "evaluation.baselines=false"]
    for run, overrides in {"default": [], "stale": alone}.items():
        place = f"run_dir={tmp_path / run}"
        assert main(["train", "noise=bank", *small, *quiet, *overrides, place]) == 0
    default, stale = summary(tmp_path / "default"), summary(tmp_path / "stale")
    assert default["five_shot_top1"] > default["baselines"]["untrained"]["five_shot_top1"]
    assert default["five_shot_top1"] > stale["five_shot_top1"] + 0.03
