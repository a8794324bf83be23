"""An image model sees the pixels that its own library would give it, and pools as it does."""

import pytest
import timm
import torch
import transformers
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from torchvision.transforms.v2.functional import to_pil_image

from contrastive import load_encoder
from contrastive.encoders import from_timm, from_transformers
from contrastive.errors import UserError
from contrastive.modalities.image.encoders.backbones import rebuild
from contrastive.modalities.image.encoders.resizing import CROP
from contrastive.models.export import export_tower
from tests.tiny_models import edit_json, tiny_model

NOISE = torch.Generator().manual_seed(0)
PHOTOS = [torch.randint(256, (3, *shape), generator=NOISE).byte() for shape in [(40, 61), (51, 30)]]
SQUARE, SHORTER = {"height": 16, "width": 16}, {"shortest_edge": 19}
PROCESSORS = {
    "Siglip": {"size": SQUARE},
    "CLIP": {"size": {"shortest_edge": 16}, "crop_size": SQUARE},
    "Bit": {"size": SHORTER, "crop_size": SQUARE},
    "DeiT": {"size": {"height": 19, "width": 19}, "crop_size": SQUARE},
    "ConvNext": {"size": {"shortest_edge": 16}},
    "Levit": {"size": {"shortest_edge": 16}, "crop_size": SQUARE},
    "PoolFormer": {"size": {"shortest_edge": 16}, "crop_size": SQUARE},
    "MobileViT": {"size": SHORTER, "crop_size": SQUARE},
    "EfficientNet": {"size": SQUARE, "resample": 0},
}


def outputs(folder, **options):
    pictures = list(map(to_pil_image, PHOTOS))
    pixels = transformers.AutoImageProcessor.from_pretrained(folder)(pictures, return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(folder)
    return getattr(model, "vision_model", model)(pixels.pixel_values, **options)


def exported(encoder, folder):
    export_tower(encoder, folder / "encoder.safetensors")
    return load_encoder(folder / "encoder.safetensors")


@pytest.mark.parametrize("kind", PROCESSORS)
def test_size_resizing_and_colours_are_the_processors(kind, tmp_path):
    folder = tiny_model("dinov2", tmp_path)
    getattr(transformers, f"{kind}ImageProcessor")(**PROCESSORS[kind]).save_pretrained(folder)
    encoder = exported(from_transformers("auto", folder), tmp_path)
    assert_close(encoder(PHOTOS), outputs(folder).pooler_output, atol=1e-4, rtol=0)


def test_another_size_has_no_margin_and_crop_is_the_plain_way(tmp_path):
    folder = tiny_model("dinov2", tmp_path)
    transformers.DeiTImageProcessor(**PROCESSORS["DeiT"]).save_pretrained(folder)
    resizing = from_transformers(32, folder).resizing
    assert (resizing.squash, resizing.zoom) == (True, 1)
    assert from_transformers(16, folder, resize="crop").resizing == CROP


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"resample": 1}, "resample=lanczos"),
        ({"size": {"shortest_edge": 16}}, "the rules of ViTImageProcessor"),  # and no crop
    ],
)
def test_another_resizing_is_refused_by_name(settings, message, tmp_path):
    folder = tiny_model("vit", tmp_path)
    edit_json(folder / "preprocessor_config.json", **settings)
    with pytest.raises(UserError, match=f"{message}.* resize=crop"):
        from_transformers(16, folder)
    assert from_transformers(16, folder, resize="crop")(PHOTOS).shape == (2, 16)


@pytest.mark.parametrize(("kind", "first_patch"), [("ijepa", 0), ("siglip", 0), ("deit", 2)])
def test_only_a_class_token_is_taken_for_one(kind, first_patch, tmp_path):
    folder = tiny_model(kind, tmp_path)
    output = outputs(folder)
    mean = output.last_hidden_state[:, first_patch:].mean(1)
    own = {"ijepa": mean, "siglip": output.pooler_output, "deit": output.last_hidden_state[:, 0]}
    poolings = {"auto": own[kind], "cls": own[kind], "cls_mean": torch.cat([own[kind], mean], 1)}
    for pooling, expected in poolings.items():
        encoder = exported(from_transformers(16, folder, pooling=pooling), tmp_path)
        assert_close(encoder(PHOTOS), expected, atol=1e-4, rtol=0)


def test_an_older_file_pools_as_it_did(tmp_path):
    described = from_transformers(16, tiny_model("ijepa", tmp_path)).architecture
    old = rebuild({key: described[key] for key in ("family", "name", "pooling", "config")}, 16)
    images = torch.randn(2, 3, 16, 16)
    assert_close(old.backbone(images), old.backbone.model(images).last_hidden_state[:, 0])
    assert old.resizing == CROP


@pytest.mark.parametrize("name", ["test_vit.r160_in1k", "test_resnet.r160_in1k"])
def test_a_timm_model_has_its_own_transform_through_either_library(name, tmp_path):
    model = timm.create_model(name).eval()
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    edit_json(tmp_path / "config.json", model_args=None)  # as on the Hub
    save_file(model.state_dict(), tmp_path / "weights.safetensors")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    pixels = torch.stack([transform(to_pil_image(photo)) for photo in PHOTOS])
    expected = model.forward_head(model.forward_features(pixels), pre_logits=True)
    through_timm = from_timm("auto", name, weights=tmp_path / "weights.safetensors")
    for encoder in (through_timm, from_transformers("auto", tmp_path)):
        assert_close(exported(encoder, tmp_path)(PHOTOS), expected, atol=2e-3, rtol=0)
    assert from_timm("auto", name).resizing == CROP  # random weights expect nothing


@pytest.mark.parametrize("kind", ["vit", "dinov2"])
def test_weights_load_under_the_names_of_an_older_transformers(tmp_path, kind):
    encoder = from_transformers(16, tiny_model(kind, tmp_path)).eval()
    export_tower(encoder, file := tmp_path / "old.safetensors")
    encoder.backbone.model.save_pretrained(tmp_path / "saved")  # under the first names
    old = load_file(tmp_path / "saved" / "model.safetensors")
    assert "encoder.layer.0.attention.attention.query.weight" in old
    with safe_open(file, "pt") as export:
        metadata = export.metadata()
    save_file({f"model.{key}": weight for key, weight in old.items()}, file, metadata)
    images = torch.randint(256, (2, 3, 16, 16), dtype=torch.uint8)
    torch.testing.assert_close(load_encoder(file)(images), encoder(images))
