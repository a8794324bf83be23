"""Each operation against torchvision's, given the same parameters image by image."""

import math

import numpy as np
import pytest
import torch
import torchvision.transforms.v2.functional as tv
from torchvision.transforms import InterpolationMode, RandomResizedCrop

from contrastive import augment
from contrastive.modalities.image.augment.geometry import Boxes, crop_one_by_one, crop_together

N = 24
both_depths = pytest.mark.parametrize("channels", [1, 3])


def compare(operation, theirs, channels=3, side=20, atol=1e-5):
    """`theirs(image, its uniform numbers)` must match where chosen, and the rest be untouched."""
    images, u = torch.rand(N, channels, side, side), torch.rand(N, 1 + operation.draws)
    images[0, :, :2] = 0.5  # grey and black have no hue
    images[0, :, 2:4] = 0
    u[0, 0] = 0
    expected = [
        theirs(image, numbers[1:].tolist()) if numbers[0] < operation.p else image
        for image, numbers in zip(images, u, strict=True)
    ]
    expected = torch.stack(expected)
    torch.testing.assert_close(operation(images.clone(), u), expected, rtol=0, atol=atol)


@pytest.mark.parametrize("size", [7, 16, 50])
@pytest.mark.parametrize(("crop", "atol"), [(crop_together, 1e-5), (crop_one_by_one, 1.01 / 255)])
def test_resized_crop(size, crop, atol):
    pixels = torch.randint(256, (N, 3, 30, 44), dtype=torch.uint8)
    boxes = augment.ResizedCrop().boxes(
        torch.rand(N, Boxes.draws), torch.full([N], 44 / 30), 30, 44
    )
    expected = [
        tv.resized_crop(image / 255, *box, [size, size], antialias=True)
        for image, box in zip(pixels, boxes.tolist(), strict=True)
    ]
    mirror = torch.arange(N) % 3 == 0
    expected = torch.stack(expected)
    expected[mirror] = tv.horizontal_flip(expected[mirror])
    torch.testing.assert_close(crop(pixels, boxes, size, mirror), expected, rtol=0, atol=atol)


def test_crop_boxes_are_distributed_as_torchvisions():
    from scipy.stats import ks_2samp

    image, scale, ratio = torch.empty(3, 60, 80), (0.08, 1.0), (3 / 4, 4 / 3)
    theirs = torch.tensor([RandomResizedCrop.get_params(image, scale, ratio) for _ in range(2000)])
    ours = Boxes(scale, ratio)(torch.rand(2000, Boxes.draws), torch.full([2000], 80 / 60), 60, 80)
    assert min(ks_2samp(ours, theirs).pvalue) > 0.01


@pytest.mark.parametrize("aspect", [0.5, 1.5, 10.0])
def test_crops_of_stretched_pictures_keep_the_true_proportions(aspect):
    crop = augment.ResizedCrop(scale=(0.3, 1.0), ratio=(1, 1))
    top, left, height, width = crop.boxes(
        torch.rand(N, crop.draws), torch.full([N], aspect), 400, 400
    ).T
    torch.testing.assert_close(width * aspect / height, torch.ones(N), rtol=0.02, atol=0)
    assert max(*(top + height), *(left + width)) <= 400
    assert len((top * 400 + left).unique()) > N // 2


def test_flip():
    compare(augment.Flip(), lambda image, u: tv.horizontal_flip(image))


@both_depths
def test_affine(channels):
    def theirs(image, u):
        turn, right, down, _, shear = (2 * x - 1 for x in u)
        shift, zoom = [20 * 0.2 * right, 20 * 0.2 * down], 0.7 + 0.6 * u[3]
        return tv.affine(image, 30 * turn, shift, zoom, [15 * shear, 0], InterpolationMode.BILINEAR)

    compare(augment.Affine(30, 0.2, (0.7, 1.3), 15), theirs, channels, atol=1e-4)


@both_depths
@pytest.mark.parametrize("hue", [0.0, 0.5])
def test_colour_jitter(channels, hue):
    changes = [tv.adjust_brightness, tv.adjust_contrast, tv.adjust_saturation, tv.adjust_hue]

    def theirs(image, u):
        amounts = [0.2 + 1.6 * u[0], 0.4 + 1.2 * u[1], 0.6 + 0.8 * u[2], hue * (2 * u[3] - 1)]
        for i in sorted(range(4), key=u[4:].__getitem__):
            image = changes[i](image, amounts[i])
        return image

    compare(augment.ColorJitter(0.8, 0.6, 0.4, hue), theirs, channels)


@both_depths
def test_grayscale(channels):
    compare(augment.Grayscale(0.5), lambda image, u: tv.rgb_to_grayscale(image, channels), channels)


def test_solarize():
    compare(augment.Solarize(0.4, p=0.5), lambda image, u: tv.solarize(image, 0.4))


@both_depths
@pytest.mark.parametrize("side", [20, 100])
def test_blur(channels, side):
    def theirs(image, u):
        return tv.gaussian_blur(image, 13, 0.1 + 1.9 * u[0])

    compare(augment.GaussianBlur((0.1, 2.0)), theirs, channels, side)


@pytest.mark.parametrize("side", [33, 101])
@pytest.mark.parametrize("sigma", [0.8, 2.0, 3.5])
def test_a_blurred_impulse_has_the_sigma_asked_for(side, sigma):
    impulse = torch.zeros(1, 1, side, side)
    impulse[..., side // 2, side // 2] = 1
    blurred = augment.GaussianBlur((sigma, sigma), p=1)(impulse, torch.rand(1, 2))[0, 0]
    for profile in (blurred.sum(0), blurred.sum(1)):
        variance = (profile * (torch.arange(side) - side // 2) ** 2).sum()
        assert math.sqrt(variance) == pytest.approx(sigma, rel=0.01)


def test_noise_is_distributed_as_torchvisions_and_differs_between_images():
    from scipy.stats import ks_2samp

    images = torch.full((N, 3, 20, 20), 0.9)
    ours = augment.GaussianNoise(0.1)(images.clone(), torch.rand(N, 2))
    assert ks_2samp(ours.flatten(), tv.gaussian_noise(images, sigma=0.1).flatten()).pvalue > 0.01
    assert (torch.corrcoef(ours.flatten(1)) - torch.eye(N)).abs().max() < 0.15


def test_erase():
    erase = augment.Erase(value=0.25)

    def theirs(image, u):
        box = erase.boxes(torch.tensor([u]), torch.ones(1), 20, 20)[0].tolist()
        assert 0.01 < box[2] * box[3] / 400 < 0.4
        return tv.erase(image, *box, torch.tensor(0.25))

    compare(erase, theirs)


@pytest.mark.parametrize(("width", "turns"), [(4, [0, 1, 2, 3]), (6, [0, 2])])
def test_quarter_turns_are_equally_likely_and_keep_the_shape(width, turns):
    image = torch.rand(3, 4, width)
    turned = augment.QuarterTurn()(image.repeat(2000, 1, 1, 1), torch.rand(2000, 3))
    expected = (torch.from_numpy(np.rot90(image.numpy(), k, (1, 2)).copy()) for k in turns)
    counts = [int((turned == each).flatten(1).all(1).sum()) for each in expected]
    assert sum(counts) == 2000
    assert counts == pytest.approx([2000 / len(turns)] * len(turns), rel=0.15)
