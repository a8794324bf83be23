import pytest
import torch
import yaml
from torchvision import transforms as v1
from torchvision.transforms import v2

from contrastive.augment import Flip, ResizedCrop, Solarize, Views
from contrastive.cli.building.build import build
from contrastive.cli.help import CONF
from contrastive.errors import UserError
from contrastive.modalities.image.pixels import Pixels
from tests.learners import compose


def has_image_views(name):
    file = yaml.safe_load((CONF / "augment" / f"{name}.yaml").read_text()) or {}
    parents = [one for one in file.get("defaults", []) if isinstance(one, str) and one != "_self_"]
    return name == "_views" or any(map(has_image_views, parents))


PIPELINES = sorted(path.stem for path in (CONF / "augment").glob("[!_]*.yaml"))
PIPELINES = [name for name in filter(has_image_views, PIPELINES) if name != "none"]  # all alike


def copies(channels=3, count=6):
    pixels = torch.randint(256, (1, channels, 24, 24), dtype=torch.uint8).repeat(count, 1, 1, 1)
    return Pixels(pixels, torch.ones(count))


def generator(seed=0):
    return torch.Generator().manual_seed(seed)


def all_differ(views):
    return len(torch.cat(views).flatten(1).unique(dim=0)) == sum(map(len, views))


@pytest.mark.parametrize("name", PIPELINES)
@pytest.mark.parametrize("channels", [1, 3])
def test_shipped_pipelines(name, channels):
    views, batch = build(compose(f"augment={name}").augment), copies(channels)
    before = batch.pixels.clone()
    made = views(batch, generator())
    assert torch.equal(batch.pixels, before)
    assert made[0].shape == (6, channels, 16, 16)
    assert all(view.min() >= 0 and view.max() <= 1 + 1e-6 for view in made)
    assert all_differ(made[:2])
    torch.nn.Conv2d(channels, 1, 1)(made[0]).sum().backward()  # views suit a user's own loop
    torch.testing.assert_close(views(batch, generator()), made, rtol=0, atol=0)
    slices = [view(slice(2, 5)) for view in views.plan(batch, generator())]
    torch.testing.assert_close(slices, [view[2:5] for view in made])


@pytest.mark.parametrize("side", [24, 200])
@pytest.mark.parametrize("crop", [ResizedCrop(), v2.RandomResizedCrop(16), None])
def test_a_flip_done_with_the_crop_mirrors_the_same_view(crop, side):
    pixels = torch.randint(256, (6, 3, side, side), dtype=torch.uint8)
    plain, mirrored = (
        Views(16, {"crop": crop, "flip": Flip(p)})(Pixels(pixels, torch.ones(6)), generator())
        for p in (0, 1)
    )
    torch.testing.assert_close(mirrored, [view.flip(3) for view in plain])


def test_views_may_differ_from_one_another():
    views = Views(
        24, {"flip": Flip(1)}, per_view=[{"flip": None}, {"sun": Solarize(0, 1)}], small_count=1
    )
    batch = copies()
    plain, changed, small = views(batch, generator())
    torch.testing.assert_close(plain, batch.pixels / 255)
    torch.testing.assert_close(changed, 1 - plain.flip(3))
    assert small.shape == (6, 3, 12, 12)


@pytest.mark.parametrize(
    "steps",
    [
        {"all": v2.Compose([v2.RandomResizedCrop(16), v2.ColorJitter(0.5)]), "flip": Flip()},
        {"all": v1.Compose([v1.RandomRotation(90), v1.ColorJitter(0.5), v1.ToTensor()])},
        {"crop": ResizedCrop(), "turn": v2.RandomRotation(90)},
    ],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_per_image_transforms_get_their_own_repeatable_randomness(steps, channels):
    views, batch = Views(16, steps), copies(channels)
    state = torch.get_rng_state()
    made = views(batch, generator())
    assert torch.equal(torch.get_rng_state(), state)
    assert made[0].shape == (6, 3, 16, 16)
    assert 0.5 < made[0].max() <= 1
    assert all_differ(made)
    torch.testing.assert_close(views(batch, generator()), made, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Views(8, {"flip": Flip(), "crop": ResizedCrop()}), "first step"),
        (lambda: Views(8, {"flip": {"p": 1}}), "_target_"),
        (lambda: Flip(p=2), "between 0 and 1"),
        (lambda: ResizedCrop(scale=0.5), "low, high"),
    ],
)
def test_bad_settings(call, message):
    with pytest.raises(UserError, match=message):
        call()
