"""The whitening first layer, and the projector's pooled input."""

import math
from itertools import product

import pytest
import torch
from torch.nn.functional import unfold

from contrastive.encoders import MLP, small_cnn
from contrastive.encoders.backbones import rebuild
from contrastive.encoders.stem import adapt_stem
from contrastive.errors import UserError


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


def test_a_whitened_encoder_is_rebuilt_from_its_description():
    encoder = small_cnn(8, [4, 4], [2, 2], whiten=True).eval()
    twin = rebuild(encoder.description()["architecture"], 8).eval()
    twin.load_state_dict(encoder.state_dict())
    images = torch.randint(256, (2, 3, 8, 8), dtype=torch.uint8)
    assert torch.equal(twin(images), encoder(images))


def test_a_projector_can_average_the_map():
    maps = torch.randn(5, 6, 2, 2)
    pooled, plain = MLP(24, [], 3, pool_grid=2), MLP(6, [], 3)
    plain[0].load_state_dict(pooled[1].state_dict())
    torch.testing.assert_close(pooled(maps.flatten(1)), plain(maps.mean((2, 3))))
    with pytest.raises(UserError, match=r"projector\.pool_grid"):
        MLP(24, pool_grid=3)
