"""The whitening first layer, features from several layers, and the projector's pooled input."""

import math
from itertools import product

import pytest
import torch
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d, unfold

from contrastive.augment import Views
from contrastive.encoders import small_cnn
from contrastive.errors import UserError
from contrastive.modalities.image.encoders.backbones import rebuild
from contrastive.modalities.image.encoders.resizing import adapt_stem
from contrastive.modalities.image.encoders.small_cnn import SmallMapConv2d, pool_cells
from contrastive.models.tower import make_tower


@pytest.mark.parametrize(("bands", "kernel"), [(3, 3), (3, 4), (5, 3)])
def test_the_first_layer_acts_on_whitened_patches(bands, kernel):
    backbone = small_cnn(8, [6], [2], kernels=[kernel], whiten=True).backbone
    adapt_stem(backbone.to(memory_format=torch.channels_last), bands)
    layer, images = backbone[0], torch.randn(2, bands, 8, 8)
    values = list(product(range(bands), range(kernel), range(kernel)))
    covariance = torch.tensor(
        [
            [0.9 ** math.dist(p[1:], q[1:]) * (1 if p[0] == q[0] else 0.85) for q in values]
            for p in values
        ],
        dtype=torch.float64,
    )
    variance, axes = torch.linalg.eigh(covariance)
    whitening = (axes / variance.sqrt() @ axes.T).float()
    expected = layer.weight.flatten(1) @ whitening @ unfold(images, kernel, padding=1, stride=2)
    torch.testing.assert_close(layer(images).flatten(2), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("layers", [1, 2])
def test_flips_are_averaged_except_in_training(layers):
    plain = small_cnn(8, [4, 4], [2, 2], feature_layers=layers, average_flips=False).backbone
    averaged = small_cnn(8, [4, 4], [2, 2], feature_layers=layers, average_flips=True).backbone
    averaged.load_state_dict(plain.state_dict())
    images = torch.randn(5, 3, 8, 8)
    assert torch.equal(averaged(images), plain(images))
    both = plain.eval()(torch.cat([images, images[..., torch.arange(7, -1, -1)]]))
    torch.testing.assert_close(averaged.eval()(images), both.unflatten(0, (2, 5)).mean(0))


@pytest.mark.parametrize(
    "options", [{"whiten": True, "feature_layers": 2}, {"average_flips": True}]
)
def test_an_encoder_with_options_is_rebuilt_from_its_description(options):
    encoder = small_cnn(8, [4, 4], [2, 2], **options).eval()
    twin = rebuild(encoder.description()["architecture"], 8).eval()
    twin.load_state_dict(encoder.state_dict())
    images = torch.randint(256, (2, 3, 8, 8), dtype=torch.uint8)
    assert torch.equal(twin(images), encoder(images))


def test_features_come_from_several_layers_and_the_projector_sees_the_last_ones_mean():
    encoder = small_cnn(8, [3, 4, 5], [2, 1, 2], 2, feature_layers=2, average_flips=False).eval()
    network, feature_width, width = make_tower(encoder, torch.nn.Identity, Views(8).pipelines)
    assert (feature_width, width) == ((4 + 5) * (1 + 2 * 2), 5)

    views, layers = torch.rand(6, 3, 8, 8), list(encoder.backbone)
    middle = torch.nn.Sequential(*layers[:6])((views - encoder.mean) / encoder.std)
    last = torch.nn.Sequential(*layers[6:9])(middle)
    centres = middle[:, :, 1:3, 1:3].mean((2, 3)), last.mean((2, 3))  # of 4 x 4, and of 2 x 2
    features = torch.cat([*centres, avg_pool2d(middle, 2).flatten(1), last.flatten(1)], 1)
    torch.testing.assert_close(network.project(views), (features, last.mean((2, 3))))


@pytest.mark.parametrize("grid", [1, 3, 4])
def test_pooling_by_a_product_is_adaptive_pooling(grid):
    maps = torch.randn(2, 5, 3, 7)
    torch.testing.assert_close(pool_cells(maps, grid), adaptive_avg_pool2d(maps, grid).flatten(2))


def test_pooling_a_large_map_in_float16_does_not_overflow():
    assert pool_cells(torch.full((1, 2, 64, 64), 20.0).half(), 1).tolist() == [[[20], [20]]]


def test_features_need_a_layer():
    with pytest.raises(UserError, match="feature_layers must be 1 or more"):
        small_cnn(8, feature_layers=0)


@pytest.mark.parametrize("size", [(6, 6), (2, 4), (1, 1)])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 2), (3, 1), (2, 2), (1, 1), (1, 2)])
def test_a_small_map_gets_the_convolution_s_values_and_gradients(size, kernel, stride):
    layer = SmallMapConv2d(4, 7, kernel, stride, kernel // 2)
    maps = torch.randn(3, 4, *size).bfloat16().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        ours = layer(maps)
    exact = torch.conv2d(maps.double(), layer.weight.double(), None, stride, kernel // 2)
    weights = torch.randn_like(exact)
    found, expected = (
        [y, *torch.autograd.grad((y * weights).sum(), [maps, layer.weight])] for y in (ours, exact)
    )
    for got, wanted in zip(found, expected, strict=True):
        assert got.shape == wanted.shape and (got - wanted).norm() < 0.02 * wanted.norm()
