"""What images get with nothing set: the network, its mirror images, the run's size and baseline."""

import pytest
import pytorch_lightning as pl
import torch
import yaml
from torch.nn.functional import unfold
from torch.utils.data import TensorDataset

from contrastive import ContrastiveModule, ImageDataModule, load_encoder
from contrastive.augment import Flip, ResizedCrop
from contrastive.cli.config.configure import Configurator
from contrastive.cli.main import main
from contrastive.data import load_data
from contrastive.encoders import Encoder, plain_cnn, small_cnn
from contrastive.modalities.image.patches import random_patches
from contrastive.modalities.image.pixels import as_pixels
from tests.runs import QUIET, photo_folder, with_dropout

FLAGS = {"logger": False, "enable_checkpointing": False, "limit_val_batches": 0}
IMAGES = torch.randint(256, (8, 3, 8, 8), generator=torch.Generator().manual_seed(0)).byte()


def is_mirror_blind(encoder):
    return torch.equal(encoder.eval()(IMAGES), encoder(IMAGES.flip(3)))


def test_a_folder_gets_a_run_that_suits_its_size_in_python_too(tmp_path):
    words = *photo_folder(tmp_path / "photos"), "trainer.accelerator=cpu", "trainer.max_steps=1"
    assert main(["train", *words, *QUIET, f"run_dir={tmp_path / 'run'}"]) == 0
    config = yaml.safe_load((tmp_path / "run" / "config.yaml").read_text())
    assert (config["epochs"], config["data"]["image_size"]) == (50, 20)
    assert config["optimizer"]["_target_"].endswith("Muon")
    encoder = load_encoder(tmp_path / "run")
    assert encoder(IMAGES).shape == (8, 1024)
    images = torch.randint(256, (2, 3, 20, 20), dtype=torch.uint8)
    assert torch.equal(encoder(images), encoder(images.flip(3)))

    (data := ImageDataModule(tmp_path / "photos", 20)).load()
    recipe = ContrastiveModule(small_cnn(20)).recipe_of(data.data.table)
    views = config["augment"]
    assert (recipe.epochs, recipe.shrink) == (50, views["shrink"])
    assert list(recipe.mild_crop) == views["steps"]["crop"]["scale"]


def test_the_epochs_follow_the_images_that_are_trained_on():
    images = torch.randint(256, (1300, 1, 8, 8), dtype=torch.uint8)
    module = ContrastiveModule(small_cnn(8, [2], [2]))
    for subset, epochs in {None: 10, 256: 25}.items():
        module.attach(load_data(TensorDataset(images), image_size=8, subset=subset))
        assert module.recipe.epochs == epochs


@pytest.mark.parametrize(
    ("words", "encoder", "optimizer", "epochs"),
    [
        ("trainer.accelerator=cpu", "small_cnn", "Muon", "auto"),
        ("trainer.accelerator=cuda", "from_torchvision", "LARS", 200),
        ("trainer.accelerator=cuda encoder=small_cnn", "small_cnn", "Muon", "auto"),
        ("trainer.accelerator=cuda encoder=resnet18", "from_torchvision", "AdamW", 50),
        ("trainer.accelerator=cuda data=digits", "plain_cnn", "AdamW", 50),
        ("trainer.accelerator=cpu encoder.weights=a.pth", "small_cnn", "AdamW", 10),
    ],
)
def test_the_device_and_the_start_choose_the_recipe(words, encoder, optimizer, epochs):
    settings = Configurator("train", []).job(["data=npz", *words.split()]).settings()
    chosen = [settings[part]["_target_"].rpartition(".")[2] for part in ("encoder", "optimizer")]
    assert [*chosen, settings["epochs"]] == [encoder, optimizer, epochs]


def test_a_backbone_of_the_users_gets_none_of_small_cnns_recipe():
    recipe = ContrastiveModule(Encoder(with_dropout(), 64)).recipe
    assert (recipe.optimizer, recipe.shrink, recipe.batch_size) == ("adamw", 1, 256)


@pytest.mark.parametrize(("p", "average_flips"), [(0.5, "auto"), (0, "auto"), (0.5, False)])
def test_mirror_images_are_averaged_only_in_place_of_the_views_flips(p, average_flips):
    encoder = small_cnn(8, [4], [2], average_flips=average_flips)
    module = ContrastiveModule(encoder, views=[ResizedCrop(), Flip(p)])
    takes_over = bool(p and average_flips)
    assert is_mirror_blind(encoder) == takes_over
    assert module.learner.views.pipelines[0].flip.p == (0 if takes_over else p)
    ContrastiveModule(encoder, views=[ResizedCrop(), Flip(0.5 - p)])
    assert is_mirror_blind(encoder) == takes_over  # its features keep their meaning


@pytest.mark.parametrize("average_flips", ["auto", True])
def test_a_momentum_encoder_averages_mirror_images_only_if_asked(average_flips):
    module = ContrastiveModule(small_cnn(8, [4], [2], average_flips=average_flips), momentum=0.9)
    assert is_mirror_blind(module.encoder)
    assert is_mirror_blind(module.learner.momentum.network.encoder) == (average_flips is True)


def test_a_tower_that_sees_no_flips_tells_left_from_right():
    query, key = small_cnn(8, [4], [2]), small_cnn(8, [4], [2])
    ContrastiveModule(query, key_encoder=key)
    assert not (is_mirror_blind(query) or is_mirror_blind(key))


@pytest.mark.parametrize("has_parts", [True, False])
def test_a_checkpoint_from_python_keeps_the_network_of_its_time(has_parts, tmp_path):
    photo_folder(tmp_path / "photos")

    def fit(encoder, steps, **more):
        trainer = pl.Trainer(accelerator="cpu", max_epochs=2, max_steps=steps, **FLAGS)
        data = ImageDataModule(tmp_path / "photos", batch_size=4)
        trainer.fit(ContrastiveModule(encoder, seed=0), data, **more)
        return trainer

    def earlier():
        torch.manual_seed(0)
        return plain_cnn(28, [4, 4], [2, 2])

    whole = fit(earlier(), 4).lightning_module
    fit(earlier(), 2).save_checkpoint(path := tmp_path / "part.ckpt")
    if not has_parts:
        torch.save({k: v for k, v in torch.load(path).items() if k != "parts"}, path)
    resumed = fit(small_cnn(28, [4, 4], [2, 2]), 4, ckpt_path=path).lightning_module
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    loaded = ContrastiveModule.load_from_checkpoint(path, encoder=small_cnn(28, [4, 4], [2, 2]))
    assert loaded.encoder.description() == whole.encoder.description()


def test_random_patches_match_whitened_patches_of_the_sample():
    images = torch.randint(256, (100, 1, 6, 6), generator=torch.Generator().manual_seed(0)).byte()
    found = random_patches(as_pixels(images), 32, 100)(as_pixels(images)).view(100, 100, 4)
    patches = unfold(images.double() / 255, 5).mT  # (image, quarter, value)
    centred = patches - patches[:, 0].mean(0)  # each image gives its first patch
    covariance = centred[:, 0].T.cov(correction=0)
    inverse = (covariance + 1e-3 * covariance.diagonal().mean() * torch.eye(25)).inverse()
    outputs = torch.einsum("nqa,ab,fb->nfq", centred, inverse, centred[:, 0])
    outputs /= outputs[:, :, 0].diagonal().sqrt()[:, None]
    expected = (outputs - 0.5 * outputs[:, :, :1].std(0, correction=0)).relu()
    order = torch.cdist(
        found.square().double().movedim(1, 0).flatten(1), expected.movedim(1, 0).flatten(1)
    ).argmin(1)
    assert len(order.unique()) == 100
    torch.testing.assert_close(found.square(), expected[:, order].float(), rtol=0, atol=1e-4)


@pytest.mark.parametrize("shape", [(1, 13, 2, 2), (3, 3, 40, 90)])
def test_random_patches_take_any_images_even_blank_ones(shape):
    batch = as_pixels(torch.zeros(shape, dtype=torch.uint8))
    assert random_patches(batch, (16, 48), len(batch))(batch).isfinite().all()
