"""LoRA: what trains, and that a merged model computes what the adapted one does."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from contrastive import load_encoder
from contrastive.encoders import (
    Tower,
    from_timm,
    from_transformers,
    small_cnn,
    text_encoder,
)
from contrastive.errors import UserError
from contrastive.models.export import export_tower
from contrastive.models.lora import is_adapter, merged
from tests.tiny_models import tiny_model

TEXTS = ["a red cat sits on the mat", "dog", "blue bird"]
IMAGES = torch.randint(256, (3, 3, 16, 16), generator=torch.Generator().manual_seed(0)).byte()


def built(kind, folder, **options):
    """An encoder, and items for it."""
    if kind == "timm":
        return from_timm(16, "test_vit", **options), IMAGES
    if kind == "siglip":  # its pooling head reads a layer's weight without calling the layer
        return from_transformers(16, tiny_model(kind, folder), **options), IMAGES
    return text_encoder(tiny_model(kind, folder), **options), TEXTS


def step(encoder, items):
    vectors = encoder(items)
    (vectors * torch.randn_like(vectors)).sum().backward()
    torch.optim.Adam(encoder.parameters(), lr=0.05).step()


@pytest.mark.parametrize("kind", ["bert", "gpt2", "siglip", "timm"])
def test_only_adapters_train_and_merging_keeps_the_vectors(kind, tmp_path):
    encoder, items = built(kind, tmp_path)
    start, keys = encoder.eval()(items), encoder.state_dict().keys()
    assert_close(encoder.tune(lora=2)(items), start)
    step(encoder, items)
    for name, parameter in encoder.named_parameters():
        assert parameter.requires_grad == (parameter.grad is not None) == is_adapter(name)
    tuned, plain = encoder(items), merged(encoder)
    assert not torch.allclose(tuned, start, atol=1e-3)
    assert plain.state_dict().keys() == keys
    assert_close(plain(items), tuned, atol=1e-4, rtol=0)


def test_exports_hold_plain_models(tmp_path):
    texts, images = (built(kind, tmp_path, lora=2)[0].eval() for kind in ("bert", "timm"))
    step(texts, TEXTS)
    step(images, IMAGES)
    tower = Tower(texts, nn.Identity())
    export_tower(tower, tmp_path / "folder")
    export_tower(tower, tmp_path / "text.safetensors")
    export_tower(images, tmp_path / "image.safetensors")
    assert_close(text_encoder(tmp_path / "folder").eval()(TEXTS), tower(TEXTS))
    assert_close(load_encoder(tmp_path / "text.safetensors")(TEXTS), tower(TEXTS))
    assert_close(load_encoder(tmp_path / "image.safetensors")(IMAGES), images(IMAGES))


def test_frozen_blocks_keep_their_adapters_still_and_the_rate_is_higher(tmp_path):
    encoder, _ = built("bert", tmp_path, lora=2, freeze=1)
    trained = [name for name, parameter in encoder.named_parameters() if parameter.requires_grad]
    assert len(trained) == 2 * 6 and all(".layer.1." in name for name in trained)
    assert encoder.lr_scale == 10 * encoder.pretrained_lr_scale()


def test_bad_settings_are_refused(tmp_path):
    for options, message in [
        ({"lora": 0.5}, "lora must"),
        ({"lora": 2, "freeze": "all"}, "nothing"),
    ]:
        with pytest.raises(UserError, match=message):
            built("bert", tmp_path, **options)
    with pytest.raises(UserError, match="no linear layers"):
        small_cnn(16).tune(lora=2)
