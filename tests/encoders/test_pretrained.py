"""Hugging Face image models, weights from files, freezing and the backbone's rate."""

import pytest
import timm
import torch
import transformers
from safetensors.torch import save_file
from torch import nn
from torchvision import models

from contrastive.encoders import from_timm, from_torchvision, from_transformers, plain_cnn
from contrastive.errors import UserError
from contrastive.modalities.image.pixel_format import PixelFormat
from contrastive.models.freezing import blocks
from contrastive.training.optimizers import parameter_groups
from tests.runs import ROOT
from tests.tiny_models import tiny_model

IMAGES = torch.randint(256, (3, 3, 16, 16), generator=torch.Generator().manual_seed(0)).byte()
TINY = {"channels": [4, 4, 4], "strides": [2, 1, 1]}


@pytest.mark.parametrize("kind", ["vit", "dinov2", "resnet", "clip", "siglip"])
def test_an_image_model_has_its_own_preprocessing_and_pooling(kind, tmp_path):
    folder = tiny_model(kind, tmp_path)
    pixels = transformers.ViTImageProcessor.from_pretrained(folder)(IMAGES, return_tensors="pt")
    model = transformers.AutoModel.from_pretrained(folder)
    output = getattr(model, "get_image_features", model)(**pixels)
    # The pooler of a ViT that was trained to classify has random weights.
    expected = output.last_hidden_state[:, 0] if kind == "vit" else output.pooler_output.flatten(1)
    encoder = from_transformers(16, folder)
    torch.testing.assert_close(encoder(IMAGES), expected, atol=1e-4, rtol=0)

    encoder.adapt(PixelFormat(bands=5))
    encoder.features(encoder.blank(2, (24, 40))).sum().backward()
    assert all(p.grad is not None for p in encoder.parameters() if p.requires_grad)


def test_pooling_can_join_the_class_token_and_the_mean_patch(tmp_path):
    encoder = from_transformers(16, tiny_model("dinov2", tmp_path), pooling="cls_mean")
    tokens = encoder.backbone.model((IMAGES / 255 - encoder.mean) / encoder.std).last_hidden_state
    torch.testing.assert_close(encoder(IMAGES), torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1))


def classifier_and_factory(family, folder):
    if family == "torchvision":
        return models.shufflenet_v2_x0_5(), lambda **k: from_torchvision(
            16, "shufflenet_v2_x0_5", **k
        )
    if family == "timm":
        return timm.create_model("test_resnet"), lambda **k: from_timm(16, "test_resnet", **k)
    name = tiny_model("resnet", folder)
    model = transformers.ResNetForImageClassification(transformers.AutoConfig.from_pretrained(name))
    return model, lambda **k: from_transformers(16, name, **k)


@pytest.mark.parametrize("family", ["torchvision", "timm", "transformers"])
def test_weights_come_from_a_file_or_are_refused_by_name(family, tmp_path):
    model, factory = classifier_and_factory(family, tmp_path)
    state = model.state_dict()
    save_file(state, tmp_path / "plain.safetensors")
    torch.save({"state_dict": {f"module.{k}": v for k, v in state.items()}}, tmp_path / "ddp.pth")
    for file in ("plain.safetensors", "ddp.pth"):
        encoder = factory(weights=tmp_path / file)
        pairs = zip(encoder.parameters(), model.parameters(), strict=False)  # less the classifier
        assert all(torch.equal(ours, theirs) for ours, theirs in pairs)
        assert (encoder.pretrained, encoder.freeze) == (True, "norms")

    first = next(iter(state))
    name = first.removeprefix("resnet.")
    for misfit, message in [
        ({key: value for key, value in state.items() if key != first}, f"1 missing \\({name}"),
        (state | {first: torch.zeros(1, 2)}, f"1 misshapen \\({name}"),
        (state | {"extra.weight": torch.zeros(1)}, r"1 unexpected \(extra.weight"),
    ]:
        torch.save(misfit, tmp_path / "misfit.pth")
        with pytest.raises(UserError, match=message):
            factory(weights=tmp_path / "misfit.pth")


def test_a_file_that_is_no_state_dict_is_refused(tmp_path):
    torch.save(nn.Linear(1, 1), tmp_path / "module.pth")
    torch.save([1, 2], tmp_path / "list.pth")
    (tmp_path / "cut.safetensors").write_bytes(b"123")
    for file, message in [
        (tmp_path / "module.pth", "could run code"),
        (tmp_path / "list.pth", "not a state dict"),
        (tmp_path / "cut.safetensors", "damaged"),
        (tmp_path / "absent.pth", "There is no file"),
        (ROOT / "tests/fixtures/run_v1/checkpoints/last.ckpt", "init_from="),
    ]:
        with pytest.raises(UserError, match=message):
            plain_cnn(16, weights=file)


@pytest.mark.parametrize(
    ("freeze", "pretrained", "weights", "statistics"),
    [
        ("auto", False, [0, 3, 6], [1, 4, 7]),
        ("auto", True, [0, 3, 6], []),
        ("None", True, [0, 3, 6], [1, 4, 7]),
        ("norms", False, [0, 3, 6], []),
        (2, False, [6], [7]),
        (2, True, [6], []),
        ("all", False, [], []),
    ],
)
def test_freeze_decides_what_a_step_moves(freeze, pretrained, weights, statistics):
    encoder = plain_cnn(16, **TINY, freeze="all")  # a later choice replaces this one
    encoder.pretrained = pretrained
    whole = nn.Sequential(encoder.tune(freeze), nn.Linear(16, 1)).eval().train()
    before = {key: value.clone() for key, value in encoder.backbone.state_dict().items()}
    whole(IMAGES).square().sum().backward()
    torch.optim.SGD(whole.parameters(), lr=0.1).step()
    moved = {k for k, v in encoder.backbone.state_dict().items() if not torch.equal(v, before[k])}
    assert [layer for layer in (0, 3, 6) if f"{layer}.weight" in moved] == weights
    assert [layer for layer in (1, 4, 7) if f"{layer}.running_mean" in moved] == statistics


@pytest.mark.parametrize(
    ("family", "name", "count"),
    [
        (models.get_model, "resnet18", 8),
        (models.get_model, "vit_b_32", 12),
        (models.get_model, "convnext_tiny", 18),
        (models.get_model, "efficientnet_b0", 16),
        (timm.create_model, "resnet50", 16),
        (timm.create_model, "convnext_atto", 12),
        (timm.create_model, "swin_tiny_patch4_window7_224", 12),
    ],
)
def test_blocks_are_those_that_the_papers_count(family, name, count):
    with torch.device("meta"):
        assert len(blocks(family(name))) == count


@pytest.mark.parametrize(("kind", "count"), [("dinov2", 2), ("resnet", 3)])
def test_leading_blocks_are_frozen_with_the_embeddings(kind, count, tmp_path):
    encoder = from_transformers(16, tiny_model(kind, tmp_path), freeze=count - 1)
    last = blocks(encoder.backbone)[-1]
    trained = {p for p in encoder.parameters() if p.requires_grad and p.ndim > 1}
    assert trained == {p for p in last.parameters() if p.ndim > 1}
    with pytest.raises(UserError, match=f"more blocks than the {count}"):
        encoder.tune(count + 1)


@pytest.mark.parametrize("options", [{"freeze": "most"}, {"freeze": -1}, {"lr_scale": -1}])
def test_bad_settings_are_refused(options):
    with pytest.raises(UserError, match=f"{next(iter(options))} must be"):
        plain_cnn(16, **options)


def test_only_a_scaled_backbone_has_groups_of_its_own():
    head, projector = nn.Linear(2, 2), nn.Linear(16, 2)
    encoder = plain_cnn(16, **TINY)
    model = nn.Sequential(encoder, projector, head)
    assert [len(group["params"]) for group in parameter_groups(model, head)] == [4, 9]
    encoder.tune(lr_scale=0.25)
    groups = parameter_groups(model, head)
    found = [(len(g["params"]), g.get("lr_scale"), g.get("weight_decay")) for g in groups]
    assert found == [(1, None, None), (3, None, 0), (3, 0.25, None), (6, 0.25, 0)]
