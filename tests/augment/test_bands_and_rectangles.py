import pytest
import torch
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as tv

from contrastive import augment
from contrastive.augment import Views
from contrastive.errors import UserError
from contrastive.modalities.image.augment import operation

EVERYTHING = {
    "crop": augment.ResizedCrop(),
    "flip": augment.Flip(),
    "jitter": augment.ColorJitter(),
    "grey": augment.Grayscale(0.5),
    "blur": augment.GaussianBlur(),
    "warp": augment.Affine(),
    "solarize": augment.Solarize(),
    "noise": augment.GaussianNoise(),
    "erase": augment.Erase(),
    "own": v2.RandomVerticalFlip(),
}


def seeded():
    return torch.Generator().manual_seed(0)


def noise(*shape):
    return torch.randint(256, shape, generator=seeded(), dtype=torch.uint8)


@pytest.mark.parametrize("bands", [2, 3, 4, 13])
def test_every_operation_takes_any_bands_and_rectangles(bands):
    views = Views([8, 20], EVERYTHING, small_count=1)(noise(6, bands, 12, 30), seeded())
    assert [view.shape[1:] for view in views] == [(bands, 8, 20)] * 2 + [(bands, 4, 10)]
    assert all(view.min() >= 0 and view.max() <= 1 + 1e-6 for view in views)


def test_many_equal_bands_get_what_a_grey_picture_gets():
    grey, views = noise(6, 1, 12, 12), Views(8)
    for one, many in zip(
        *(views(x, seeded()) for x in (grey, grey.repeat(1, 7, 1, 1))), strict=True
    ):
        torch.testing.assert_close(many, one.expand_as(many))


@pytest.mark.parametrize("side", [12, 200])
def test_floats_give_the_views_of_uint8(side):
    images, views = noise(2, 3, side, side), Views(8, {"crop": augment.ResizedCrop()})
    for a, b in zip(views(images, seeded()), views(images / 255, seeded()), strict=True):
        torch.testing.assert_close(a, b, atol=1.01 / 255, rtol=0)


def test_one_image_and_the_global_generator():
    torch.manual_seed(0)
    first, second = Views(8)(image := noise(3, 12, 12))
    assert first.shape == (3, 8, 8) and not torch.equal(first, second)
    assert torch.equal(first, Views(8)(image[None], seeded())[0][0])


@pytest.mark.parametrize(
    "images", [torch.randn(2, 3, 8, 8), torch.zeros(8, 8), noise(2, 3, 8, 8).int()]
)
def test_other_tensors_are_refused(images):
    with pytest.raises(UserError, match="from 0 to 1"):
        Views(8)(images)


def test_a_strip_is_seen_whole_and_a_square_is_cut_to_the_strip():
    strips, squares, views = noise(2, 3, 8, 40), noise(2, 3, 40, 40), Views([8, 40], {}, count=1)
    torch.testing.assert_close(views(strips)[0], strips / 255)
    torch.testing.assert_close(views(squares)[0], squares[:, :, 16:24] / 255)
    whole = Views([8, 40], {"crop": augment.ResizedCrop((1, 1), (1, 1))})
    torch.testing.assert_close(whole(strips)[0], strips / 255)


def test_a_rectangle_turns_without_shearing():
    images, turn = noise(1, 3, 16, 40) / 255, augment.Affine(30, 0, (1, 1))
    expected = tv.affine(images, 30, [0, 0], 1, [0], tv.InterpolationMode.BILINEAR)
    torch.testing.assert_close(turn.apply(images, torch.ones(1, 5)), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("bands", [1, 3, 5])
@pytest.mark.parametrize("name", ["jitter", "grey", "blur"])
def test_large_images_get_the_same_changes_one_by_one(monkeypatch, name, bands):
    step, images = EVERYTHING[name], noise(24, bands, 20, 24) / 255
    u = torch.rand(24, 1 + step.draws, generator=seeded())
    together = step(images.clone(), u)
    monkeypatch.setattr(operation, "LARGEST_TOGETHER", 0)
    torch.testing.assert_close(step(images, u), together, atol=1e-5, rtol=0)
